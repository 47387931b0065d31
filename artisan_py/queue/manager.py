"""What the `Queue` facade offers."""

import inspect
import json
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

from sqlalchemy import Connection

from artisan_py import bridge
from artisan_py.container import Container
from artisan_py.durations import Delay
from artisan_py.errors import DispatchError
from artisan_py.model.job import ALL_QUEUES, NewJob, storable
from artisan_py.orm.models import References
from artisan_py.orm.sessions import Sessions
from artisan_py.payload import display_name
from artisan_py.queue import lifecycle, observer
from artisan_py.queue.dispatch.rows import Preparer
from artisan_py.queue.dispatch.spool import Spool
from artisan_py.queue.encryption import Cipher
from artisan_py.queue.job import Job, ShouldQueue
from artisan_py.queue.options import queue_name
from artisan_py.queue.run.handler import Performer
from artisan_py.queue.run.run import Run
from artisan_py.queue.run.sync import InlineRunner
from artisan_py.queue.status import JobStatus, find_status, queued_status
from artisan_py.settings import Settings
from artisan_py.storage.jobs.control import Operations
from artisan_py.storage.jobs.enqueue import JobStore
from artisan_py.storage.jobs.settle import Settler

if TYPE_CHECKING:
    from artisan_py.orm.joining import AnySession
    from artisan_py.orm.source import SessionSource
    from artisan_py.testing.fakes.queue import QueueFake
    from artisan_py.testing.fakes.recorder import Recorded, Recorder

T = TypeVar("T")

_MOST_PROGRESS = 1e30
_PROGRESS_INTERVAL = 0.1

active_fakes: list["Recorder"] = []
"""For the whole process, since a test client serves its requests in other threads."""


class QueueManager:
    def __init__(
        self, settings: Settings, container: Container, store: JobStore, sessions: Sessions, events: lifecycle.Events
    ) -> None:
        self.store = store
        self.sessions = sessions
        self.events = events
        self.is_sync = settings.queue_connection == "sync"
        self.cipher = Cipher(settings)
        self.preparer = Preparer(container, self.cipher)
        self.performer = Performer(container, self.preparer, self.cipher)
        self.inline = InlineRunner(self.performer, store, sessions.source, events)

    @cached_property
    def settler(self) -> Settler:
        return Settler(self.store)

    @cached_property
    def operations(self) -> Operations:
        return Operations(self.settler)

    def push(
        self, job: Job, queue: str | None = None, *, delay: Delay | None = None, session: "AnySession | None" = None
    ) -> int | None:
        """Queue a job and return its id, or None for a skipped duplicate."""
        if active_fakes and (fakes := _fakes_for(job)):
            return self._record(fakes, job, self.preparer.prepare(job, self.fake_references(), queue, delay))
        references = References(self.sessions.source)
        return self._push(self.preparer.prepare(job, references, queue, delay), session, references)

    def later(
        self, delay: Delay, job: Job, queue: str | None = None, *, session: "AnySession | None" = None
    ) -> int | None:
        return self.push(job, queue, delay=delay, session=session)

    def bulk(self, jobs: Iterable[Job], queue: str | None = None, *, session: "AnySession | None" = None) -> int:
        """Queue all of the jobs or, if one is refused, none. Returns how many were queued."""
        if self.is_sync:
            return sum(self.push(job, queue, session=session) is not None for job in jobs)
        if not active_fakes:
            return self._bulk(jobs, queue, session)
        jobs = list(jobs)
        faked = [(job, self.preparer.prepare(job, self.fake_references(), queue)) for job in jobs if _fakes_for(job)]
        real = [job for job in jobs if not _fakes_for(job)]
        stored = self._bulk(real, queue, session) if real else 0
        return stored + sum(self._record(_fakes_for(job), job, row) is not None for job, row in faked)

    def _bulk(self, jobs: Iterable[Job], queue: str | None, session: "AnySession | None") -> int:
        references = References(self.sessions.source)
        with Spool(self.preparer.prepare(job, references, queue) for job in jobs) as spool:
            return self.within_transaction(
                lambda connection: self.store.insert_many(connection, spool), "a bulk of jobs", session, references
            )

    def within_transaction(
        self, operation: Callable[[Connection], T], what: str, session: Any, references: References
    ) -> T:
        """Insert jobs, all or none: in the transaction that a dispatch would join, or else in one of our own."""
        if caller := self.sessions.caller(session, references.sessions):
            return operation(self.store.join(caller, what))
        result = self.store.database.write(operation)
        self.store.bell.ring()
        return result

    def push_listener(self, listener: type[ShouldQueue], method: str, arguments: Sequence[object]) -> None:
        if arguments and isinstance(arguments[0], lifecycle.JobEvent) and arguments[0].name == listener.__name__:
            return  # Hearing of its own jobs, a queued listener would queue itself for ever.
        instance = self.performer.container.make(listener)
        stored = arguments
        if isinstance(instance, observer.Observer):
            arguments, stored = arguments[:1], observer.to_stored(method, arguments)
        wanted: object = instance.should_queue(*arguments)
        if inspect.iscoroutine(wanted):
            wanted = bridge.wait_for(wanted)
        if wanted:
            fakes = active_fakes and _fakes_for(instance)
            references = self.fake_references() if fakes else References(self.sessions.source)
            row = self.preparer.prepare(instance, references, method=method, arguments=arguments, stored=stored)
            if fakes:
                self._record(fakes, instance, row, arguments=arguments)
            else:
                self._push(row, None, references)

    def run_now(self, job: Job, *, session: "AnySession | None" = None) -> Any:
        if fakes := _fakes_for(job, is_sync=True):
            self._record(fakes, job, self.preparer.prepare(job, self.fake_references()), is_sync=True)
            return None
        references = References(self.sessions.source)
        prepared = self.preparer.prepare(job, references)
        return self.inline.run(prepared, self.sessions.data_caller(session, references.sessions)).result

    def fake(self, jobs: object = None, *, except_: object = None) -> "QueueFake":
        """For tests: a block in which all jobs and queued listeners, or the given ones, are recorded and not stored."""
        from artisan_py.testing.fakes.queue import QueueFake

        return QueueFake(self, jobs, except_)

    def fake_references(self) -> References:
        return References(cast("SessionSource", _AnyDatabase()))

    def middleware(self, *middleware: object) -> None:
        """Put middleware around every job and queued listener, outside their own. A class is built for each job."""
        self.preparer.global_middleware += middleware

    def size(self, queue: str = "default") -> int:
        """How many jobs are neither finished nor failed. `"*"` counts all queues."""
        name = _name_or_all(queue)
        faked = sum(name in (entry.row.queue, ALL_QUEUES) for entry in _faked_jobs().values())
        return faked + (0 if self.is_sync or _is_all_fake() else self.operations.size(name))

    def clear(self, queue: str = "default") -> int:
        """Delete a queue's jobs, running ones included, and return how many there were."""
        return 0 if self.is_sync else self._real_operations().clear(_name_or_all(queue))

    def pause(self, queue: str = "default") -> None:
        """Keep workers from starting this queue's jobs. `"*"` pauses all queues."""
        self._real_operations().pause(_name_or_all(queue))

    def resume(self, queue: str = "default") -> None:
        """Undo `pause`. `"*"` undoes every pause."""
        self._real_operations().resume(_name_or_all(queue))

    def is_paused(self, queue: str = "default") -> bool:
        return not {_name_or_all(queue), ALL_QUEUES}.isdisjoint(() if _is_all_fake() else self.operations.paused())

    def cancel(self, job_id: int) -> bool:
        """Fail a waiting job, or have its worker stop a running one. False if there is no such job."""
        return self._real_operations().cancel(job_id) is not None

    def find(self, job_id: int) -> JobStatus | None:
        """Where a job stands. None for one that is unknown, or done and without `keep_result`."""
        if _is_all_fake():
            entry = _faked_jobs().get(job_id)
            return None if entry is None else queued_status(job_id, entry.row)
        return find_status(self.store.database, self.cipher, job_id)

    def report_progress(self, run: Run, done: float, total: float | None, message: str) -> None:
        if not isinstance(done, int | float) or not isinstance(total, int | float | None):
            raise DispatchError(f"progress takes numbers for done and total, not {done!r} and {total!r}.")
        if not (abs(done) <= _MOST_PROGRESS and abs(total or 0) <= _MOST_PROGRESS):  # NaN fails any comparison.
            raise DispatchError(f"progress takes finite numbers for done and total, of at most {_MOST_PROGRESS:g}.")
        now, last = time.monotonic(), run.progress_written_at
        is_news = last is None or now - last >= _PROGRESS_INTERVAL or done == total or message != run.progress_message
        if run.job_id and is_news:
            run.progress_written_at, run.progress_message = now, message
            self.operations.set_progress(run.job_id, json.dumps([done, total, storable(str(message), 1000)]))

    apush = bridge.async_form(push)
    alater = bridge.async_form(later)
    abulk = bridge.async_form(bulk)
    asize = bridge.async_form(size)
    aclear = bridge.async_form(clear)
    apause = bridge.async_form(pause)
    aresume = bridge.async_form(resume)
    acancel = bridge.async_form(cancel)
    afind = bridge.async_form(find)

    def _real_operations(self) -> Operations:
        if _is_all_fake():
            raise DispatchError(
                "A fake only records jobs, and this call would change the real queue. Use isolated_queue."
            )
        return self.operations

    def _record(self, fakes: list["Recorder"], job: object, row: NewJob, **details: Any) -> int | None:
        from artisan_py.testing.fakes.recorder import Recorded

        entry = Recorded(job, row, **details)
        accepted = [fake.record(entry) for fake in fakes]
        return entry.id if any(accepted) else None

    def _push(self, job: NewJob, session: Any, references: References) -> int | None:
        if self.is_sync:
            self.inline.run(job, self.sessions.data_caller(session, references.sessions))
            return 0
        job_id = self.store.push(job, self.sessions.caller(session, references.sessions))
        event = lifecycle.UniqueJobSkipped if job_id is None else lifecycle.JobQueued
        if self.events.has_listeners(event):
            lifecycle.announce(self.events, event(job_id, display_name(job.name), job.queue, 0))
        return job_id


class _AnyDatabase:
    """No worker loads the models of a faked job, so they may live wherever the test keeps them."""

    def covers(self, bind: object) -> bool:
        return True


def _fakes_for(job: object, *, is_sync: bool = False) -> list["Recorder"]:
    return [fake for fake in active_fakes if fake.takes(type(job), is_sync=is_sync)]


def _faked_jobs() -> dict[int, "Recorded"]:
    return {entry.id: entry for fake in active_fakes for entry in fake.recorded if not entry.is_sync}


def _is_all_fake() -> bool:
    return any(fake.fakes_everything for fake in active_fakes)


def _name_or_all(queue: str) -> str:
    return queue if queue == ALL_QUEUES else queue_name(queue)
