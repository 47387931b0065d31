"""What chains and batches store."""

import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from artisan_py.model import records
from artisan_py.model.job import Claim, NewJob

BATCH_BEGINS, BATCH_ENDS = "batch", "end of batch"
"""The names of the rows between which a chain keeps the members of a batch. No class has such a name."""

_CATCH, _BEFORE, _SPARED = ":catch", ":before:", "spared_from"


def new_id() -> str:
    return str(uuid.uuid4())


def catch_id(chain_id: str) -> str:
    """The `chain_id` under which a chain's catch callbacks are kept."""
    return chain_id + _CATCH


def is_catch(job: NewJob) -> bool:
    return job.chain_id is not None and job.chain_id.endswith(_CATCH)


def before_id(batch_id: str) -> str:
    """A `chain_id` for a `before` callback, through which its end reaches the batch."""
    return new_id() + _BEFORE + batch_id


def batch_awaiting(chain_id: str | None) -> str | None:
    return chain_id and chain_id.partition(_BEFORE)[2]


def members_id(batch_id: str) -> str:
    """The `chain_id` under which a batch's members wait for its `before` callbacks."""
    return batch_id + ":members"


def spared(job: NewJob, cancellation: str | None) -> NewJob:
    """The member, as one that this cancellation of its batch does not stop."""
    if cancellation:
        with suppress(*records.UNREADABLE):
            return job.with_options(**{_SPARED: cancellation})
    return job


def spared_from(claim: Claim) -> str | None:
    if claim.options and _SPARED in claim.options:
        with suppress(*records.UNREADABLE):
            return str(json.loads(claim.options)[_SPARED])
    return None


class LinkedBatch(NamedTuple):
    """A batch that has no row yet."""

    id: str
    name: str
    options: str

    def around(self, members: Iterable[NewJob], delay: float) -> Iterator[NewJob]:
        """The rows that stand for it in a chain. The first needs the chain's id."""
        yield NewJob("default", BATCH_BEGINS, records.dump(self), delay=delay)
        yield from members
        yield NewJob("default", BATCH_ENDS, "")

    @classmethod
    def of(cls, link: NewJob) -> "LinkedBatch | None":
        if link.name == BATCH_BEGINS:
            with suppress(*records.UNREADABLE):  # It is then queued as a job, fails, and stops its chain.
                batch = records.load(cls, link.payload)
                BatchOptions.load(batch.options)
                return batch
        return None


class Addition(NamedTuple):
    """What was added to a batch, until a settle takes it over."""

    total: int
    pending: int


class Link(NamedTuple):
    """A row that a running job adds to its chain."""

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

    batch_id: str | None = None
    caught: Caught | None = None

    def given_to(self, job: NewJob) -> NewJob:
        with suppress(*records.UNREADABLE):  # The callback then fails by itself, for its options.
            job = job.with_options(
                occasion={"batch_id": self.batch_id, "caught": self.caught and self.caught._asdict()}
            )
        job = job.caused_by(batch=self.batch_id) if self.batch_id else job
        parent_id = self.caught.job_id if self.caught else job.parent_id
        return job._replace(batch_id=None, chain_id=None, parent_id=parent_id)

    @classmethod
    def load(cls, options: str | None) -> "Occasion":
        stored = json.loads(options or "{}").get("occasion", {})
        return cls(stored.get("batch_id"), stored.get("caught") and records.read(Caught, stored["caught"]))


@dataclass
class BatchOptions:
    allow_failures: bool = False
    queue: str | None = None
    callbacks: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """By "before", "progress", "failure", "catch", "then" and "finally"."""
    fallback_queue: str | None = None
    """That of the chain in which the batch is a link, for the members that name none."""
    waits_for: list[int] = field(default_factory=list)
    """The `before` callbacks that have not ended."""
    has_lost_jobs: bool = False
    """Whether members were thrown away, so that no retry can make it a success."""
    cancelled_because: str | None = None
    cancelled_by: int | None = None
    """The job whose failure cancelled it, the last time that it was."""

    def give(self, moment: str, occasion: Occasion) -> list[NewJob]:
        return [occasion.given_to(NewJob.load(json.dumps(job))) for job in self.callbacks.get(moment, ())]

    def take(self, moment: str, occasion: Occasion) -> list[NewJob]:
        """`give`, for callbacks that are queued only once."""
        jobs = self.give(moment, occasion)
        self.callbacks.pop(moment, None)
        return jobs

    def dump(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def load(cls, text: str) -> "BatchOptions":
        """Fields that a newer release added stay on the instance, so `dump` carries them along."""
        options = cls()
        vars(options).update(json.loads(text).items())
        lists = options.waits_for, *options.callbacks.values()
        if not all(isinstance(one, list) for one in lists) or not isinstance(options.has_lost_jobs, bool):
            raise TypeError("The batch's options are corrupt.")
        return options
