"""What the `Queue` facade offers."""

import inspect
import operator
import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from artisan_py import bridge
from artisan_py.container import Container
from artisan_py.durations import Delay, Duration, seconds
from artisan_py.errors import DispatchError
from artisan_py.hints import fitted
from artisan_py.model.job import ALL_QUEUES
from artisan_py.model.records import dump, storable
from artisan_py.orm.caller import joining
from artisan_py.orm.sessions import Sessions
from artisan_py.queue import lifecycle, observer
from artisan_py.queue.dispatch.enqueue import DatabaseReceiver
from artisan_py.queue.dispatch.receiver import Receiver
from artisan_py.queue.dispatch.rows import Preparer
from artisan_py.queue.dispatch.submission import ListenerCall, Submission
from artisan_py.queue.dispatch.sync import SyncReceiver
from artisan_py.queue.encryption import Cipher
from artisan_py.queue.flows.stored_batches import StoredBatches
from artisan_py.queue.job import Job, ShouldQueue
from artisan_py.queue.job_id import RanAtOnce, returned_id
from artisan_py.queue.options import QueueName, queue_name
from artisan_py.queue.run import stored_events
from artisan_py.queue.run.attempt import Attempts
from artisan_py.queue.run.handler import Performer
from artisan_py.queue.run.run import Run
from artisan_py.queue.run.sync import SyncRunner
from artisan_py.queue.status import JobStatus, Progress
from artisan_py.queue.waiting import Results, result_of
from artisan_py.settings import Settings
from artisan_py.storage.database import Database
from artisan_py.storage.jobs.control import Operations
from artisan_py.storage.jobs.history import Retention
from artisan_py.storage.jobs.store import JobStore

if TYPE_CHECKING:
    from artisan_py.orm.caller.joining import AnySession
    from artisan_py.testing.fakes.queue import QueueFake
    from artisan_py.testing.fakes.recorder import Recorder

_MOST_PROGRESS = 1e30
_PROGRESS_INTERVAL = 0.1
_LONGEST_CAUSE = 200

active_fakes: list["Recorder"] = []
"""For the whole process, since a test client serves its requests in other threads."""


class QueueManager:
    def __init__(
        self, settings: Settings, container: Container, database: Database, sessions: Sessions, events: lifecycle.Events
    ) -> None:
        retention = Retention(settings.queue_history * 3600, settings.queue_history_limit)
        self.store = JobStore(database, lifecycle.Announcer(events), retention)
        self.sessions, self.events, self.cipher = sessions, events, Cipher(settings)
        self.lease = settings.queue_lease
        self.preparer = Preparer(container, self.cipher, keeps_history=retention.seconds > 0)
        self.performer = Performer(container, self.preparer, self.cipher)
        self.sync = SyncRunner(Attempts(self.performer, events), self.store, sessions.source)
        self.operations, self.results = Operations(self.store), Results(self)
        self.real_receiver = (SyncReceiver if settings.queue_connection == "sync" else DatabaseReceiver)(self)

    @property
    def receiver(self) -> Receiver:
        return active_fakes[-1].receiver(self) if active_fakes else self.real_receiver

    @cached_property
    def batches(self) -> StoredBatches:
        return StoredBatches(self, self.real_receiver.store)

    def push(
        self,
        job: Job,
        queue: QueueName | None = None,
        *,
        delay: Delay | None = None,
        priority: int | None = None,
        session: "AnySession | None" = None,
        detached: bool = False,
    ) -> int | None:
        """Queue a job and return its id, or None for a skipped duplicate."""
        submission = Submission([job], queue, delay, joining.chosen(session, detached), priority=priority)
        return returned_id(self.receiver.receive(submission).first_id)

    def later(
        self,
        delay: Delay,
        job: Job,
        queue: QueueName | None = None,
        *,
        priority: int | None = None,
        session: "AnySession | None" = None,
        detached: bool = False,
    ) -> int | None:
        return self.push(job, queue, delay=delay, priority=priority, session=session, detached=detached)

    def bulk(
        self,
        jobs: Iterable[Job],
        queue: QueueName | None = None,
        *,
        priority: int | None = None,
        session: "AnySession | None" = None,
        detached: bool = False,
    ) -> int:
        """Queue all of the jobs or, if one is refused, none. Returns how many were queued."""
        submission = Submission(jobs, queue, None, joining.chosen(session, detached), priority=priority)
        return self.receiver.receive(submission).queued

    def push_listener(self, listener: type[ShouldQueue], method: str, arguments: Sequence[object], event: str) -> None:
        if lifecycle.is_about_a_watcher(arguments):
            return
        instance = self.performer.container.make(listener)
        stored = stored_events.to_stored(arguments)
        if isinstance(instance, observer.Observer):
            arguments, stored = arguments[:1], observer.to_stored(method, arguments)
        wanted: object = instance.should_queue
        wanted = wanted(*fitted(wanted, arguments)) if callable(wanted) else wanted
        if bridge.wait_for(wanted) if inspect.iscoroutine(wanted) else wanted:
            self.receiver.receive(
                Submission([ListenerCall(instance, method, arguments, stored, event[:_LONGEST_CAUSE])])
            )

    def run_now(self, job: Job, *, session: "AnySession | None" = None, detached: bool = False) -> Any:
        return self.receiver.run_now(job, joining.chosen(session, detached))

    def fake(self, jobs: object = None, *, except_: object = None) -> "QueueFake":
        """For tests: a block in which all jobs and queued listeners, or the given ones, are recorded and not stored."""
        from artisan_py.testing.fakes.queue import QueueFake

        return QueueFake(jobs, except_)

    def middleware(self, *middleware: object) -> None:
        """Put middleware around every job and queued listener, outside their own. A class is built for each job."""
        for given in middleware:
            self.preparer.global_middleware += given if isinstance(given, list | tuple) else [given]

    def size(self, queue: QueueName = "default") -> int:
        """How many jobs are neither finished nor failed. `"*"` counts all queues."""
        return self.receiver.size(_name_or_all(queue))

    def clear(self, queue: QueueName = "default") -> int:
        """Delete a queue's jobs, running ones included, and return how many there were."""
        return self.receiver.clear(_name_or_all(queue))

    def pause(self, queue: QueueName = "default") -> None:
        """Keep workers from starting this queue's jobs. `"*"` pauses all queues."""
        self.receiver.operations().pause(_name_or_all(queue))

    def resume(self, queue: QueueName = "default") -> None:
        """Undo `pause`. `"*"` undoes every pause."""
        self.receiver.operations().resume(_name_or_all(queue))

    def is_paused(self, queue: QueueName = "default") -> bool:
        return not {_name_or_all(queue), ALL_QUEUES}.isdisjoint(self.receiver.paused())

    def cancel(self, job_id: int | str, *, session: "AnySession | None" = None, detached: bool = False) -> bool:
        """Fail a waiting job, or have its worker stop a running one. False if there is no such job."""
        return self.receiver.cancel(_as_id(job_id), joining.chosen(session, detached))

    def find(self, job_id: int | str) -> JobStatus | None:
        """Where a job stands. None for one that is unknown, or whose record has gone from history."""
        return job_id.status if isinstance(job_id, RanAtOnce) else self.receiver.find(_as_id(job_id))

    def result(self, job_id: int | str, timeout: Duration | None = None) -> Any:
        """Wait for a job's end, and give what it returned. Raises `JobFailedError` or `TimeoutError`."""
        patience = None if timeout is None else seconds(timeout, "The timeout")
        if isinstance(job_id, RanAtOnce):
            return result_of(job_id.status)
        if any(fake.fakes_everything for fake in active_fakes):
            raise DispatchError("A fake only records jobs, so they have no results. Use isolated_queue.")
        return self.results.wait_for(_as_id(job_id), patience)

    def report_progress(self, run: Run, done: float, total: float | None, message: str) -> None:
        if not isinstance(done, int | float) or not isinstance(total, int | float | None):
            raise DispatchError(f"progress takes numbers for done and total, not {done!r} and {total!r}.")
        if not (abs(done) <= _MOST_PROGRESS and abs(total or 0) <= _MOST_PROGRESS):  # NaN fails any comparison.
            raise DispatchError(f"progress takes finite numbers for done and total, of at most {_MOST_PROGRESS:g}.")
        now, last = time.monotonic(), run.progress_written_at
        is_news = last is None or now - last >= _PROGRESS_INTERVAL or done == total or message != run.progress_message
        if run.job_id and is_news:
            run.progress_written_at, run.progress_message = now, message
            self.operations.set_progress(run.job_id, dump(Progress(done, total, storable(str(message), 1000))))

    apush = bridge.async_form(push)
    alater = bridge.async_form(later)
    abulk = bridge.async_form(bulk)
    asize = bridge.async_form(size)
    aclear = bridge.async_form(clear)
    apause = bridge.async_form(pause)
    aresume = bridge.async_form(resume)
    acancel = bridge.async_form(cancel)
    afind = bridge.async_form(find)
    aresult = bridge.async_form(result)


def _as_id(job_id: int | str) -> int:
    """Ids come back from URLs and forms as text."""
    try:
        return int(job_id) if isinstance(job_id, str) else operator.index(job_id)
    except (TypeError, ValueError):
        raise DispatchError(f"A job's id is the whole number that dispatch returned, not {job_id!r:.100}.") from None


def _name_or_all(queue: QueueName) -> str:
    return ALL_QUEUES if queue == ALL_QUEUES else queue_name(queue)
