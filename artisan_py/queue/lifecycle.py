"""Events about jobs and workers. Listen to them like any other."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol
from weakref import WeakValueDictionary

from artisan_py.model.job import Claim, Queued
from artisan_py.model.steps import is_never
from artisan_py.payload import display_name
from artisan_py.storage.jobs.transitions import Transitions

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
    """Infinite for a suspension that has no timeout."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "delay", math.inf if is_never(self.delay) else self.delay or 0.0)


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
class JobCancelled(JobEvent):
    """The job was cancelled, and no longer runs."""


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


QUEUEING = (JobQueued, UniqueJobSkipped)

_about_watchers: WeakValueDictionary[int, object] = WeakValueDictionary()


class Announcer:
    """Turns the transitions of a dispatch, a retry or a cancellation into events."""

    def __init__(self, events: Events) -> None:
        self._events = events

    def wants_queued(self) -> bool:
        return self._events.has_listeners(JobQueued) or self._events.has_listeners(UniqueJobSkipped)

    def hear(self, transitions: Transitions) -> None:
        for claim in transitions.cancelled:
            announce_about(self._events, claim, JobCancelled)
        announce_queued(self._events, transitions.queued)


def is_about_a_job(arguments: Sequence[object]) -> bool:
    return bool(arguments) and any(isinstance(argument, JobEvent) for argument in arguments)


def is_about_a_watcher(arguments: Sequence[object]) -> bool:
    """Queued listeners do not hear of the jobs that such events have queued, or they would feed each other for ever."""
    return any(id(argument) in _about_watchers for argument in arguments)


def announce_queued(events: Events, queued: Sequence[Queued]) -> None:
    for job_id, job in queued:
        event = UniqueJobSkipped if job_id is None else JobQueued
        _announce_job(events, event(job_id, display_name(job.name), job.queue, 0), job.options)


def announce_about(events: Events, claim: Claim, event: Callable[..., JobEvent], *details: object) -> None:
    about = claim.id or None, display_name(claim.name), claim.queue, claim.attempts
    _announce_job(events, event(*about, *details), claim.options)


def _announce_job(events: Events, event: JobEvent, options: str | None) -> None:
    if options and '"watches_jobs"' in options:
        _about_watchers[id(event)] = event
    announce(events, event)


def announce(events: Events, event: object) -> None:
    """A listener that only watches must not change what happens to the job or the worker."""
    try:
        if events.has_listeners(type(event)):
            events.dispatch(event)
    except Exception:
        logger.exception("A listener of %s raised.", type(event).__name__)
