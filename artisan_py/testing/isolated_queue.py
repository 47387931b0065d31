"""Works a test's queue with the real worker, in the test's own process."""

import asyncio
import contextvars
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Engine

from artisan_py import bridge
from artisan_py.application import Application
from artisan_py.durations import Duration, seconds
from artisan_py.errors import DispatchError
from artisan_py.model.job import ALL_QUEUES, Claim
from artisan_py.model.outcome import Settlement
from artisan_py.orm.caller import joining
from artisan_py.queue import lifecycle
from artisan_py.queue.options import QueueName, queue_list
from artisan_py.queue.run.handler import single_threaded
from artisan_py.storage import time_travel
from artisan_py.testing.outer_transaction import OuterTransaction
from artisan_py.worker.options import WorkerOptions
from artisan_py.worker.process import work_here

__unittest = True  # Keeps these frames out of unittest's tracebacks.
__tracebackhide__ = True

T = TypeVar("T")

_WITH_ERRORS = (lifecycle.JobExceptionOccurred, lifecycle.JobFailed)


class IsolatedQueue:
    def __init__(self, app: Application, outer: OuterTransaction) -> None:
        self.app, self._outer = app, outer
        self.errors: list[BaseException] = []
        """What jobs have raised or failed with so far, in order."""
        self._queue, self._database = app.queue, app.database
        self._queue.results.work_one = self._work_for_result

    @property
    def engine(self) -> Engine:
        """The engine that jobs use, to create the application's tables with."""
        return self._queue.sessions.engine()

    def work(self, queue: QueueName = ALL_QUEUES, *, raise_errors: bool = True, most_runs: int = 1000) -> int:
        """Run jobs until none is due, and return how many runs that took. The first error stops it and is raised."""
        self._require_commit()
        return self._work(queue, raise_errors, most_runs)

    def work_one(self, queue: QueueName = ALL_QUEUES, *, raise_errors: bool = True) -> bool:
        """Run the next job that is due, and say whether there was one."""
        self._require_commit()
        return self._work_one(queue, raise_errors)

    async def awork(self, queue: QueueName = ALL_QUEUES, *, raise_errors: bool = True, most_runs: int = 1000) -> int:
        """`work` for an async test."""
        return await self._off_loop(lambda: self._work(queue, raise_errors, most_runs))

    async def awork_one(self, queue: QueueName = ALL_QUEUES, *, raise_errors: bool = True) -> bool:
        """`work_one` for an async test."""
        return await self._off_loop(lambda: self._work_one(queue, raise_errors))

    def travel(self, duration: Duration) -> None:
        """Let this much time pass for the queue, the cache, locks and rate limits. Python's own clock stays."""
        self._require_commit()
        time_travel.advance(self._database, seconds(duration, "The time to travel"))

    def enter_outer_transaction(self) -> None:
        """Work inside the transaction that the test has begun on a connection of its engine, if there is one."""
        self._outer.enter(self._outer.find())

    def _work_for_result(self) -> bool:
        """`Queue.result` would wait for a worker that the test does not have."""
        self._require_commit()
        # In a context of its own, since the caller may be a job, or inside a `DB` block.
        work = partial(contextvars.Context().run, self._work_one, ALL_QUEUES, False)
        return self._database.off_loop(work)

    async def _off_loop(self, work: Callable[[], T]) -> T:
        self._require_commit()
        return await (bridge.run_async(work) if self._database.in_memory else asyncio.to_thread(work))

    def _require_commit(self) -> None:
        if vars(self.app).get("database") is not self._database:
            raise DispatchError("This isolated queue is not the active one. Use it inside its own `with` block.")
        self.enter_outer_transaction()
        if not self._outer.connection and joining.writers(self._database.identity, pending=False):
            raise DispatchError("The test has uncommitted writes, which a worker cannot see. Commit them first.")

    def _work(self, queue: QueueName, raise_errors: bool, most_runs: int) -> int:
        runs = 0
        while self._work_one(queue, raise_errors):
            runs += 1
            if runs > most_runs:
                raise AssertionError(
                    f"The queue is still busy after {most_runs} runs. If a job comes back without a delay, step "
                    "through it with work_one(). Otherwise raise most_runs."
                )
        return runs

    def _work_one(self, queue: QueueName, raise_errors: bool) -> bool:
        # A worker for each job, so that the one after an error is still in the queue when that is raised.
        options = WorkerOptions(queue_list(queue), name="test", once=True, max_jobs=1)
        manager, watcher = self._queue, _Watcher(self._queue.events)
        manager.events = watcher
        # An engine in memory may have another database for each thread, or refuse other threads.
        token = single_threaded.set(self._database.in_memory)
        try:
            work_here(manager, self.app.upkeep(), self.app.settings.queue_lease, options, watcher)
        finally:
            single_threaded.reset(token)
            manager.events = watcher.events
        self.errors += watcher.errors
        if raise_errors and watcher.errors:
            raise watcher.errors[0]
        return watcher.saw_a_run


class _Watcher:
    """The worker's reporter, and its dispatcher too: a listener would hear of no error under `Event.fake`."""

    def __init__(self, events: lifecycle.Events) -> None:
        self.events, self.version = events, events.version
        self.errors: list[BaseException] = []
        self.saw_a_run = False

    def has_listeners(self, event: Any) -> bool:
        return event in _WITH_ERRORS or self.events.has_listeners(event)

    def dispatch(self, event: object, /, *payload: Any) -> list[Any]:
        if isinstance(event, _WITH_ERRORS) and not any(event.exception is known for known in self.errors):
            self.errors.append(event.exception)
        return self.events.dispatch(event, *payload) if self.events.has_listeners(type(event)) else []

    def started(self, claim: Claim) -> None:
        pass

    def ended(self, settlement: Settlement, seconds: float | None) -> None:
        self.saw_a_run = True

    def flush(self) -> None:
        pass
