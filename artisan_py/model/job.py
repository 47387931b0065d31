"""A job as it goes into the queue, and as a worker gets it."""

import json
from typing import Any, NamedTuple

from artisan_py.model import records

ALL_QUEUES = "*"
LARGEST_ID = 2**63 - 1


def could_be_id(number: int) -> bool:
    """A driver would raise for a number that its column cannot hold."""
    return 0 < number <= LARGEST_ID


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
    parent_id: int | None = None
    """The job that queued it."""
    cause: str | None = None
    """An object that names the `event`, `task` or `batch` that it was queued for."""
    priority: int | None = None
    fair_group: str | None = None

    @classmethod
    def load(cls, text: str) -> "NewJob":
        """Never raises, since that would undo the end of the job before this one. A corrupt one fails by itself."""
        try:
            stored = json.loads(text)
            job = records.read(cls, stored)
            newer = {name: value for name, value in stored.items() if name not in cls._fields}
            return job.with_options(newer_fields=newer) if newer else job
        except records.UNREADABLE:
            return cls.corrupt(text)

    @classmethod
    def corrupt(cls, text: str) -> "NewJob":
        """A job that fails at once, and so shows what could not be read."""
        return cls("default", "CorruptJob", text)

    def with_options(self, **options: Any) -> "NewJob":
        return self._replace(options=json.dumps(json.loads(self.options or "{}") | options))

    def caused_by(self, **cause: str) -> "NewJob":
        return self._replace(cause=json.dumps(cause))


class Queued(NamedTuple):
    job_id: int | None
    """None for a duplicate, which was skipped."""
    job: NewJob


class Claim(NamedTuple):
    """A row as its worker got it. The first two fields are the order in which claims start."""

    available_at: float
    id: int
    queue: str
    name: str
    payload: str
    options: str | None = None
    context: str | None = None
    guards: str | None = None
    batch_id: str | None = None
    chain_id: str | None = None
    retry_until: float | None = None
    attempts: int = 1
    exceptions: int = 0
    crashes: int = 0
    verdict: str | None = None
    started_at: float = 0.0
    interruptions: int = 0
    refused_at: float | None = None
    """Since when only workers that do not know its code have claimed it."""

    @property
    def token(self) -> tuple[int, float]:
        """With the worker's id, it tells this claim from any other."""
        return self.id, self.started_at or 0

    @property
    def size(self) -> int:
        return len(self.payload) + len(self.context or "")
