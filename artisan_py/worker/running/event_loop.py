"""A child's one event loop. Async jobs are tasks on it, and plain code hands its coroutines over to it."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import cached_property, partial
from typing import Any, TypeVar

from sqlalchemy.ext.asyncio import AsyncEngine

from artisan_py import bridge
from artisan_py.orm.job.off_the_loop import keep_off_the_loop
from artisan_py.orm.sources.source import SessionSource
from artisan_py.queue.run.handler import single_threaded
from artisan_py.worker.board import FINISHED, INTERRUPTED, IS_ASYNC
from artisan_py.worker.running import helpers
from artisan_py.worker.running.finished import Finished
from artisan_py.worker.running.slot_run import SlotRun, current_run

T = TypeVar("T")

_WATCH_INTERVAL = 0.02


class EventLoop:
    """It starts, in a thread of its own, when it is first needed."""

    _loop: asyncio.AbstractEventLoop

    def __init__(self, finished: Finished, source: SessionSource) -> None:
        self._finished, self._source, self._process = finished, source, os.getpid()
        self._running: dict[SlotRun, asyncio.Task[None]] = {}
        self._lanes = bridge.Lanes(self._execute, self._step)
        self._is_watching = self._will_signal = self._is_stepping = self._is_closed = False
        self._is_serving, self._starting = True, threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="artisan-event-loop", daemon=True)

    @contextmanager
    def serving(self, runs: Context) -> Iterator[None]:
        """Take the coroutines of the code in this block, and of the code whose context is copied from `runs`."""
        finish = None if single_threaded.get() else self._finish
        runs.run(bridge.finish_on_loop.set, finish)
        token = bridge.finish_on_loop.set(finish)
        try:
            yield
        finally:
            bridge.finish_on_loop.reset(token)
            self._is_closed = True
            if self._thread.ident:
                self._loop.call_soon_threadsafe(self._stop_serving)
                self._thread.join(5)

    def start(self, runs: Sequence[SlotRun]) -> None:
        bind = self._engine.sync_engine if self._engine else None
        for run in runs:
            run.bind = bind
        self._call_soon(self._create_tasks, runs)

    def _finish(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """What `asyncio.run` does for plain code elsewhere."""
        if self._is_closed or os.getpid() != self._process:
            return asyncio.run(coroutine)
        if not self._source.memory:
            keep_off_the_loop(self._source.engine)
        run, waiter = current_run.get(), bridge.Waiter(coroutine)
        self._call_soon(self._take_over, waiter, run if run and run.is_in_this_thread() else None)
        return waiter.wait()

    @cached_property
    def _engine(self) -> AsyncEngine | None:
        return self._source.new_async_engine()

    def _call_soon(self, function: Callable[..., object], *arguments: object) -> None:
        with self._starting:
            if not self._thread.ident:
                # psycopg cannot use the loop that is the default on Windows.
                self._loop = asyncio.SelectorEventLoop() if sys.platform == "win32" else asyncio.new_event_loop()
                # Not a task factory: the application may set its own at any time, and this goes around it.
                vars(self._loop)["create_task"] = partial(self._create_task, self._loop.create_task)
                helpers.watch(self._loop, _current_helpers)
                self._thread.start()
        self._loop.call_soon_threadsafe(function, *arguments)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            # With no task of our own, a job may cancel or await all tasks, or stop the loop, as a script would.
            while self._is_serving:
                # These two end the whole loop when a task that a job started raises them.
                with suppress(SystemExit, KeyboardInterrupt):
                    self._loop.run_forever()
            if engine := vars(self).get("_engine"):
                runner.run(engine.dispose())
        self._lanes.close()

    def _stop_serving(self) -> None:
        self._is_serving = False
        self._loop.stop()

    def _create_tasks(self, runs: Sequence[SlotRun]) -> None:
        for run in runs:
            self._running[run] = asyncio.Task(
                self._lanes.run(run), loop=self._loop, name="artisan-job", context=run.context
            )
        self._keep_watching()

    def _take_over(self, waiter: bridge.Waiter[Any], waiting: SlotRun | None) -> None:
        """While a plain job waits for a coroutine, it counts as one of the jobs on the loop."""
        task = self._loop.create_task(waiter.run())
        if waiting and waiting not in self._running:
            self._running[waiting] = task
            task.add_done_callback(lambda _: self._running.pop(waiting))
            self._keep_watching()
        task.add_done_callback(waiter.wake)

    def _create_task(
        self, create: Callable[..., "asyncio.Task[T]"], coro: Coroutine[Any, Any, T], **options: Any
    ) -> "asyncio.Task[T]":
        """Every task is stepped as a job's own is, and belongs to the job whose context it carries."""
        context = options.get("context")
        run = current_run.get() if context is None else context.get(current_run)
        if asyncio.iscoroutine(coro):
            coro = bridge.Suspendable(coro, partial(self._step_task, run))
        task = create(coro, **options)
        if run and run.handler.can_be_cancelled:
            run.helpers.add_task(task)
        return task

    def _step_task(self, run: SlotRun | None, advance: Callable[[Any], object], value: object) -> object:
        if self._is_stepping or run is None or run not in self._running:
            return advance(value)  # An eager task's first step, or a task without a running job.
        with run.slot.following(threading.get_ident()):
            return self._step(run, advance, value)

    def _step(self, run: SlotRun, advance: Callable[[Any], object], value: object) -> object:
        """Keeps a job that blocks the event loop from using up the time of the jobs beside it."""
        slot, self._is_stepping = run.slot, True
        slot.set_on_loop(True)
        started = time.monotonic()
        try:
            return advance(value)
        finally:
            if (blocked_for := time.monotonic() - started) > _WATCH_INTERVAL:
                for other in self._running:
                    if other is not run:
                        other.slot.extend(blocked_for)
            slot.set_on_loop(False)
            self._is_stepping = False

    def _execute(self, run: SlotRun) -> None:
        try:
            run.execute()
        except BaseException as error:
            self._finished.break_down(error)
            return
        finally:
            del self._running[run]
        self._finished.runs.append(run)
        if not self._will_signal:
            # After the other tasks that are ready, so that one commit settles them all.
            self._will_signal = True
            self._loop.call_soon(self._signal)

    def _signal(self) -> None:
        self._will_signal = False
        self._finished.signal()

    def _keep_watching(self) -> None:
        if self._running and not self._is_watching:
            self._is_watching = True
            self._loop.call_later(_WATCH_INTERVAL, self._watch, context=Context())

    def _watch(self) -> None:
        now = time.monotonic()
        for run, task in self._running.items():
            reading = run.slot.read()
            if reading and reading.due < now and reading.flags & (IS_ASYNC | FINISHED | INTERRUPTED) == IS_ASYNC:
                run.slot.note_interruption()
                run.helpers.add_descendants()
                # Under async middleware, a decorated job waits for more than one task.
                for one in [task] if run.handler.is_async else list(run.helpers.tasks):
                    one.cancel()
        self._is_watching = False
        self._keep_watching()


def _current_helpers() -> helpers.Helpers | None:
    run = current_run.get()
    return run.helpers if run and run.handler.can_be_cancelled else None
