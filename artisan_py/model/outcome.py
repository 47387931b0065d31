"""How an attempt ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from artisan_py.errors import JobCancelledError
from artisan_py.model import records
from artisan_py.model.flows import Link, batch_awaiting
from artisan_py.model.job import Claim
from artisan_py.model.parcel import Parcel
from artisan_py.model.states import JobState
from artisan_py.model.steps import Step, marks_of


class Verdict(NamedTuple):
    """A decision about a job by someone who runs no job code. The next worker to claim the job carries it out."""

    kind: str
    """One of "timeout", "crash", "cancel" and "skip"."""
    message: str
    stack: str = ""

    def dump(self) -> str:
        return records.dump(self)

    @classmethod
    def load(cls, text: str) -> "Verdict":
        return records.load(cls, text)


CANCELLED = Verdict("cancel", "The job was cancelled.")
BATCH_CANCELLED = Verdict("skip", "its batch was cancelled")
DUPLICATE = Verdict("skip", "a duplicate of a unique job")
REPLACED = "replaced by a later dispatch"
"""The reason of a debounced job that was skipped."""
CLEARED = "cleared"
"""The reason of a job that `queue:clear` removed."""
CANCELLATION = JobCancelledError.__name__
"""The exception that tells a cancelled job from a failed one."""
LARGEST_RESULT = 64 << 10
"""In history."""


class Failure(NamedTuple):
    exception: str
    message: str
    traceback: str


class Result(NamedTuple):
    """What `handle` returned, or why that is not kept, as stored JSON."""

    text: str
    for_history: str
    keep_for: float | None = None
    """The job's `keep_result`."""


class Outcome(Enum):
    DONE = "DONE"
    SKIPPED = "SKIPPED"
    RETRY = "RETRY"
    RELEASED = "RELEASED"
    FAIL = "FAIL"


@dataclass(slots=True)
class Settlement:
    """An outcome, with all that must be stored for it."""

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
    result: Result | None = None
    links: Sequence[Link] = ()
    """They count only if this attempt ends the job without failing it. Any other would add them again."""
    children: Sequence[Parcel] = ()
    """What the job has dispatched, and starts with this outcome."""
    ends_chain: bool = False
    """Whether the links behind this job are dropped with it."""
    interrupted: bool = False
    """Whether the queue's database cut the run short."""
    refused: bool = False
    """Whether the worker does not know the job's code. The job keeps its place in its keys' lines."""
    owes_hook: bool = False
    """Whether the worker is yet to call `failed`."""
    suspension: Step | None = None
    """The step at which a job that is released waits."""
    result_for_parent: str | None = None
    """Of a job that a step has gathered."""

    @property
    def goes_back(self) -> bool:
        return self.outcome is Outcome.RETRY or self.outcome is Outcome.RELEASED

    @property
    def is_cancelled(self) -> bool:
        return self.outcome is Outcome.FAIL and self.failure is not None and self.failure.exception == CANCELLATION

    @property
    def ending(self) -> JobState | None:
        """The state in which it leaves the job. None for one that goes back."""
        if self.outcome is Outcome.DONE:
            return "done"
        if self.outcome is Outcome.SKIPPED:
            return "cleared" if self.reason == CLEARED else "skipped"
        return None if self.goes_back else "cancelled" if self.is_cancelled else "failed"

    @property
    def is_in_flow(self) -> bool:
        """Whether a chain or batch has to hear of it."""
        return bool(self.claim.batch_id or self.claim.chain_id or self.links)

    @property
    def locks_a_batch(self) -> bool:
        return bool(self.claim.batch_id or batch_awaiting(self.claim.chain_id))

    @property
    def is_halted(self) -> bool:
        """Whether it is skipped only because its batch is cancelled, and so is kept for a retry."""
        is_skipped = self.outcome is Outcome.SKIPPED and not self.ends_chain
        return is_skipped and self.claim.verdict == BATCH_CANCELLED.dump()

    def is_plain(self) -> bool:
        """Whether moving the row into history is all there is to do."""
        claim = self.claim
        if claim.guards or claim.batch_id or claim.chain_id or self.links or self.children:
            return False
        if claim.options and marks_of(claim.options):
            return False
        return not (self.has_status or self.result) and self.outcome is Outcome.DONE and claim.attempts == 1
