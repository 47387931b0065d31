"""The tasks, threads and programs that an async job has started, which must not outlive its timeout."""

import asyncio
import functools
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from subprocess import Popen
from typing import Any, TypeVar

import psutil

from artisan_py import bridge
from artisan_py.worker.board import Slot

T = TypeVar("T")

_INTERVAL = 0.01


class Helpers:
    def __init__(self) -> None:
        self.tasks: set[asyncio.Task[Any]] = set()
        self._threads: set[int] = set()
        self._programs: set[psutil.Process] = set()

    def add_task(self, task: "asyncio.Task[Any]") -> None:
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    def call_in_thread(self, function: Callable[..., T], *args: Any) -> T:
        self._threads.add(threading.get_ident())
        try:
            return function(*args)
        finally:
            self._threads.remove(threading.get_ident())

    def add_program(self, pid: int) -> None:
        self._programs -= {program for program in list(self._programs) if not program.is_running()}
        with suppress(psutil.Error):
            self._programs.add(psutil.Process(pid))

    def add_descendants(self) -> None:
        """A program's own children can be found only while it lives."""
        for program in list(self._programs):
            with suppress(psutil.Error):
                self._programs.update(program.children(recursive=True))

    def end(self, slot: Slot) -> None:
        """Tasks unwind first, since they may end their programs more gently. A thread can only be waited for."""
        while True:
            tasks, threads = list(self.tasks), list(self._threads)
            if not tasks:
                self._kill_programs()
                if not threads:
                    return
                slot.follow(threads[0])
            elif not any(task.cancelling() for task in tasks):
                for task in tasks:
                    task.get_loop().call_soon_threadsafe(task.cancel)
            with suppress(asyncio.CancelledError):
                bridge.sleep(_INTERVAL)

    def _kill_programs(self) -> None:
        self.add_descendants()
        # The oldest first, or a script would go on with its next command.
        for program in sorted(self._programs, key=lambda program: (program.create_time(), program.pid)):
            self._programs.discard(program)
            with suppress(psutil.Error):
                program.kill()


def watch(loop: asyncio.AbstractEventLoop, current: Callable[[], Helpers | None]) -> None:
    """Tell the `current` helpers of each thread and program that is started."""

    run_in_executor = loop.run_in_executor

    def start_thread(executor: Executor | None, func: Callable[..., T], *args: Any) -> "asyncio.Future[T]":
        helpers = current()
        if helpers and (executor is None or type(executor) is ThreadPoolExecutor):
            func = functools.partial(helpers.call_in_thread, func)
        return run_in_executor(executor, func, *args)

    async def start_program(start: Callable[..., Awaitable[Any]], *args: Any, **kwargs: Any) -> Any:
        transport, protocol = await start(*args, **kwargs)
        if helpers := current():
            helpers.add_program(transport.get_pid())
        return transport, protocol

    vars(loop)["run_in_executor"] = start_thread
    _watch_popen(current)
    for name in ("subprocess_exec", "subprocess_shell"):  # uvloop does without Popen.
        vars(loop)[name] = functools.partial(start_program, getattr(loop, name))


@functools.cache
def _watch_popen(current: Callable[[], Helpers | None]) -> None:
    start = Popen.__init__

    @functools.wraps(start)
    def start_program(self: "Popen[Any]", *args: Any, **kwargs: Any) -> None:
        start(self, *args, **kwargs)
        if helpers := current():
            helpers.add_program(self.pid)

    Popen.__init__ = start_program  # type: ignore[method-assign]
