"""What chains and batches store."""

import json
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from artisan_py.model import records
from artisan_py.model.job import NewJob

_CATCH = ":catch"


def new_id() -> str:
    return str(uuid.uuid4())


def catch_id(chain_id: str) -> str:
    """The `chain_id` under which a chain's catch callbacks are kept."""
    return chain_id + _CATCH


def is_catch(job: NewJob) -> bool:
    return job.chain_id is not None and job.chain_id.endswith(_CATCH)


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

    batch_id: str | None = None
    caught: Caught | None = None

    def given_to(self, job: NewJob) -> NewJob:
        with suppress(*records.UNREADABLE):  # The callback then fails by itself, for its options.
            job = job.with_options(
                occasion={"batch_id": self.batch_id, "caught": self.caught and self.caught._asdict()}
            )
        return job._replace(batch_id=None, chain_id=None)

    @classmethod
    def load(cls, options: str | None) -> "Occasion":
        stored = json.loads(options or "{}").get("occasion", {})
        return cls(stored.get("batch_id"), stored.get("caught") and records.read(Caught, stored["caught"]))


@dataclass
class BatchOptions:
    allow_failures: bool = False
    queue: str | None = None
    callbacks: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """By "then", "catch" and "finally". Queueing them takes them out, so that none is queued twice."""
    halted: bool = False
    """Whether the batch was cancelled, so that it takes no jobs and only members that are retried since may start."""
    stragglers: list[int] | None = None
    """Once a member of a halted batch is retried: the few others that were not marked as skipped by then."""

    def dump(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def load(cls, text: str) -> "BatchOptions":
        """Fields that a newer release added stay on the instance, so `dump` carries them along."""
        options = cls()
        vars(options).update(json.loads(text))
        return options
