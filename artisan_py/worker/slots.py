"""Where jobs run: in threads (the loop's own, if there is one slot), or as tasks on one event loop."""

import asyncio
import socket
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar

from artisan_py import bridge
from artisan_py.orm.source import SessionSource
from artisan_py.worker.board import FINISHED, INTERRUPTED
from artisan_py.worker.slot_run import SlotRun

P = ParamSpec("P")
T = TypeVar("T")

_WATCH_INTERVAL = 0.02

_owner: ContextVar[SlotRun | None] = ContextVar("artisan_slot_run", default=None)
"""The run in a slot that this code works for, also inside a job that the run dispatched synchronously."""


class Finished:
    """Runs that are over, and a socket that becomes readable when there are some."""

    def __init__(self) -> None:
        self.runs: list[SlotRun] = []
        self._is_signalled = False
        self.breakdown: BaseException | None = None
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)
        self.descriptor = self._reader.fileno()

    def signal(self) -> None:
        if not self._is_signalled:
            self._is_signalled = True
            with suppress(OSError):
                self._writer.send(b"!")

    def break_down(self, error: BaseException) -> None:
        """A slot could not even record an outcome. The loop ends with this error, and its jobs are recovered."""
        self.breakdown = error
        self.signal()

    def reset_signal(self) -> None:
        with suppress(BlockingIOError):
            self._reader.recv(65536)
        # After reading, and before the loop looks at `runs`: a signal that was left out is then not missed.
        self._is_signalled = False
        if self.breakdown:
            raise self.breakdown

    def close(self) -> None:
        self._reader.close()
        self._writer.close()


class Threads:
    def __init__(self, finished: Finished) -> None:
        self._finished = finished
        self._runs: SimpleQueue[SlotRun | None] = SimpleQueue()
        self._idle: list[None] = []
        self._count = 0

    def start(self, runs: Sequence[SlotRun]) -> None:
        ready = min(len(runs), len(self._idle))
        del self._idle[:ready]
        for run in runs:
            self._runs.put(run)
        for _ in range(len(runs) - ready):
            self._count += 1
            threading.Thread(target=self._work, name=f"artisan-job-{self._count}", daemon=True).start()

    def close(self) -> None:
        for _ in range(self._count):
            self._runs.put(None)

    def _work(self) -> None:
        try:
            while run := self._runs.get():
                run.context.run(run.execute)
                self._idle.append(None)
                self._finished.runs.append(run)
                self._finished.signal()
                del run
        except BaseException as error:
            self._finished.break_down(error)


class _HelperThreads(ThreadPoolExecutor):
    """The pool behind `asyncio.to_thread`. It tells each job's run which threads are working for it."""

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        threads = set[int]()
        if run := _owner.get():
            threads = vars(run).setdefault("helper_threads", threads)

        def call() -> T:
            threads.add(threading.get_ident())
            try:
                return function(*args, **kwargs)
            finally:
                threads.remove(threading.get_ident())

        return super().submit(call)


class Tasks:
    def __init__(self, finished: Finished, source: SessionSource) -> None:
        self._finished = finished
        self._engine = source.new_async_engine()
        self._bind = self._engine.sync_engine if self._engine else None
        # psycopg cannot use the loop that is the default on Windows.
        self._loop = asyncio.SelectorEventLoop()
        self._loop.set_default_executor(_HelperThreads(thread_name_prefix="artisan-helper"))
        # Not a task factory: the application may set its own at any time, and this one goes around it.
        vars(self._loop)["create_task"] = partial(self._create_task, self._loop.create_task)
        self._running: dict[SlotRun, asyncio.Task[None]] = {}
        self._lanes = bridge.Lanes(self._execute, self._step)
        self._is_watching = self._will_signal = self._is_stepping = False
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="artisan-async-jobs", daemon=True)
        self._thread.start()

    def start(self, runs: Sequence[SlotRun]) -> None:
        self._loop.call_soon_threadsafe(self._create_tasks, runs)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(5)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            while not self._closing.is_set():
                # These two end the whole loop when a task that a job started raises them.
                with suppress(SystemExit, KeyboardInterrupt):
                    runner.run(self._closing.wait())
            if self._engine:
                runner.run(self._engine.dispose())
        self._lanes.close()

    def _create_tasks(self, runs: Sequence[SlotRun]) -> None:
        for run in runs:
            run.bind = self._bind
            self._running[run] = asyncio.Task(
                self._lanes.run(run), loop=self._loop, name="artisan-job", context=run.context
            )
        if not self._is_watching:
            self._is_watching = True
            self._loop.call_later(_WATCH_INTERVAL, self._watch)

    def _create_task(self, create: Callable[..., T], coro: Coroutine[Any, Any, Any], **options: Any) -> T:
        """The tasks that a job starts are stepped as its own is."""
        context = options.get("context")
        run = _owner.get() if context is None else context.get(_owner)
        if run is not None and asyncio.iscoroutine(coro):
            coro = bridge.Suspendable(coro, partial(self._step, run))
        return create(coro, **options)

    def _step(self, run: SlotRun, advance: Callable[[Any], object], value: object) -> object:
        """Keeps a job that blocks the event loop from using up the time of the jobs beside it."""
        if self._is_stepping or run not in self._running:
            return advance(value)  # An eager task's first step, or a task that has outlived its job.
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
        _owner.set(run)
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

    def _watch(self) -> None:
        now = time.monotonic()
        for run, task in self._running.items():
            reading = run.slot.read()
            if reading and reading.due < now and not reading.flags & (FINISHED | INTERRUPTED):
                run.slot.note_interruption()
                task.cancel()
        self._is_watching = bool(self._running)
        if self._is_watching:
            self._loop.call_later(_WATCH_INTERVAL, self._watch)
