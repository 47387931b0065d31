"""Events about jobs and workers. Listen to them like any other."""

import logging
from dataclasses import dataclass
from typing import Any, Protocol

logger = logging.getLogger("artisan_py.worker")


class Events(Protocol):
    """The part of the dispatcher, a layer above, that the queue uses."""

    version: int

    def has_listeners(self, event: Any) -> bool: ...
    def dispatch(self, event: object, /, *payload: Any) -> list[Any]: ...


@dataclass(frozen=True)
class JobEvent:
    job_id: int | None
    name: str
    queue: str
    attempts: int


@dataclass(frozen=True)
class JobQueued(JobEvent):
    """The job was inserted. Its transaction may not be committed yet."""


@dataclass(frozen=True)
class UniqueJobSkipped(JobEvent):
    pass


@dataclass(frozen=True)
class JobProcessing(JobEvent):
    pass


@dataclass(frozen=True)
class JobProcessed(JobEvent):
    """The job is done or was skipped, and that is committed."""


@dataclass(frozen=True)
class JobReleased(JobEvent):
    delay: float


@dataclass(frozen=True)
class JobExceptionOccurred(JobEvent):
    exception: BaseException


@dataclass(frozen=True)
class JobTimedOut(JobEvent):
    exception: BaseException


@dataclass(frozen=True)
class JobReleasedAfterException(JobEvent):
    delay: float


@dataclass(frozen=True)
class JobFailed(JobEvent):
    """The job is in `failed_jobs`."""

    exception: BaseException


@dataclass(frozen=True)
class WorkerStarting:
    name: str
    queues: tuple[str, ...]


@dataclass(frozen=True)
class WorkerStopping:
    name: str
    reason: str
    jobs: int


@dataclass(frozen=True)
class QueueBusy:
    queue: str
    size: int


RUN_EVENTS = (
    JobProcessing,
    JobProcessed,
    JobReleased,
    JobExceptionOccurred,
    JobTimedOut,
    JobReleasedAfterException,
    JobFailed,
)


def announce(events: Events, event: object) -> None:
    """A listener that only watches must not change what happens to the job or the worker."""
    try:
        if events.has_listeners(type(event)):
            events.dispatch(event)
    except Exception:
        logger.exception("A listener of %s raised.", type(event).__name__)
