"""What goes into the jobs table, what a claim brings back, and how a run ends."""

import functools
import hashlib
import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Literal, NamedTuple, TypeVar

ALL_QUEUES = "*"


def key_number(text: str) -> int:
    """A key of any length as the 64-bit number that the tables index and Postgres locks."""
    digest = hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def storable(text: str, limit: int) -> str:
    """Text that both databases accept, with its middle cut out if it is longer than `limit`."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-(limit // 2) :]}"
    return text.encode("utf-8", "backslashreplace").decode().replace("\x00", "\\x00")


class Key(NamedTuple):
    number: int
    label: str
    limit: int = 1
    release_after: float | None = None
    expires_after: float | None = None
    drop: bool = False

    @property
    def waits(self) -> bool:
        return self.release_after is None and not self.drop


class Unique(NamedTuple):
    number: int
    until_processing: bool
    seconds: float | None


Record = TypeVar("Record", Key, Unique)


class Guards(NamedTuple):
    """What a worker must settle with other jobs before it starts this one."""

    keys: tuple[Key, ...] = ()
    unique: Unique | None = None

    def dump(self) -> str | None:
        return json.dumps(self) if self.keys or self.unique else None

    @classmethod
    @functools.lru_cache(maxsize=256)
    def load(cls, text: str | None) -> "Guards":
        """A column that is beyond reading guards nothing. `Guards.parse` then fails the job before it runs."""
        try:
            return cls.parse(text) if text else cls()
        except (ValueError, TypeError, RecursionError):
            return cls()

    @classmethod
    def parse(cls, text: str) -> "Guards":
        keys, unique = json.loads(text)
        return cls(tuple(_checked(Key(*key)) for key in keys), unique and _checked(Unique(*unique)))

    def is_one_line(self) -> bool:
        """Whether all that the job must do is wait its turn for one key."""
        return len(self.keys) == 1 and self.keys[0].waits and not self.unique

    def numbers(self) -> list[int]:
        return [key.number for key in self.keys] + ([self.unique.number] if self.unique else [])


def _checked(record: Record) -> Record:
    for name, kind in type(record).__annotations__.items():
        if not isinstance(getattr(record, name), kind):
            raise TypeError(f"{name} is {getattr(record, name)!r}")
    return record


class NewJob(NamedTuple):
    """A job ready to be inserted. All its fields fit JSON, so that a chain or batch can keep it for later."""

    queue: str
    name: str
    payload: str
    options: str | None = None
    context: str | None = None
    guards: str | None = None
    delay: float = 0.0
    retry_for: float | None = None
    batch_id: str | None = None
    chain_id: str | None = None


class Link(NamedTuple):
    """A job that a running one adds to its chain."""

    job: NewJob
    in_front: bool


class Caught(NamedTuple):
    """The failure that a catch callback was queued for."""

    job_id: int | None
    name: str
    exception: str
    message: str


class Occasion(NamedTuple):
    """What a callback is about. It travels in the options: a job with `batch_id` would count as a member."""

    batch_id: str | None
    caught: Caught | None

    def given_to(self, job: NewJob) -> NewJob:
        options = json.loads(job.options or "{}") | {"occasion": self}
        return job._replace(options=json.dumps(options), batch_id=None, chain_id=None)

    @classmethod
    def load(cls, options: str | None) -> "Occasion | None":
        stored = json.loads(options or "{}").get("occasion")
        return cls(stored[0], stored[1] and Caught(*stored[1])) if stored else None


class Claim(NamedTuple):
    """A row as its worker got it. The first two fields are the order in which claims start."""

    available_at: float
    id: int
    queue: str
    name: str
    payload: str
    options: str | None
    context: str | None
    guards: str | None
    batch_id: str | None
    chain_id: str | None
    retry_until: float | None
    attempts: int
    exceptions: int
    crashes: int
    verdict: str | None
    started_at: float


class Verdict(NamedTuple):
    """A decision about a job by someone who runs no job code. The next worker to claim the job carries it out."""

    kind: Literal["timeout", "crash", "cancel", "skip"]
    message: str
    stack: str = ""

    def dump(self) -> str:
        return json.dumps(self)

    @classmethod
    def load(cls, text: str) -> "Verdict":
        return cls(*json.loads(text))


CANCELLED = Verdict("cancel", "The job was cancelled.").dump()
CLEARED = "cleared"
"""The reason of a job that `queue:clear` removed."""


class Failure(NamedTuple):
    exception: str
    message: str
    traceback: str


class Outcome(Enum):
    DONE = "DONE"
    SKIPPED = "SKIPPED"
    RETRY = "RETRY"
    RELEASED = "RELEASED"
    FAIL = "FAIL"


@dataclass(slots=True)
class Settlement:
    claim: Claim
    outcome: Outcome
    entered: bool = True
    """Whether `handle` was entered. A claim counts an attempt in advance, which is otherwise taken back."""
    delay: float | None = None
    """How long a job that goes back waits, at the end of its queue. None gives it its old place."""
    reason: str | None = None
    failure: Failure | None = None
    crashed: bool = False
    verdict: str | None = None
    has_status: bool = False
    result: tuple[str, float] | None = None
    """The encoded return value, and for how long to keep it."""
    links: Sequence[Link] = ()
    """They count only if this run ends the job without failing it. Any other run would add them again."""
    ends_chain: bool = False
    """Whether the links behind this job are dropped with it."""

    woken: Sequence[Callable[[], list[int]]] = ()
    """For each key, the jobs that storing this outcome took out of their wait."""
    may_have_missed_waiters: bool = False
    """Whether it was stored under an old snapshot, which hides the jobs that began to wait during the run."""

    def may_have_readied(self, other_than: Collection[int]) -> bool:
        """Whether storing this outcome left work that other workers should hear of."""
        claim = self.claim
        goes_on = claim.batch_id or claim.chain_id or self.links or self.outcome in (Outcome.RETRY, Outcome.RELEASED)
        return bool(goes_on) or any(job_id not in other_than for jobs in self.woken for job_id in jobs())

    def is_plain(self) -> bool:
        """Whether deleting the row is all there is to do."""
        claim = self.claim
        tied = claim.guards or claim.batch_id or claim.chain_id or self.links
        return self.outcome is Outcome.DONE and not (tied or self.has_status or self.result) and claim.attempts == 1
