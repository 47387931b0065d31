"""One code path for `def` and `async def` callers.

Every async form runs its plain twin in a greenlet, as SQLAlchemy's asyncio layer does. Inside that greenlet plain
code can suspend its task, so it can await a coroutine or hand blocking work to a thread while the loop goes on.
"""

import asyncio
import contextvars
import functools
import os
import threading
import time
import types
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Generic, ParamSpec, TypeVar

import greenlet
from sqlalchemy.util import await_only, greenlet_spawn
from sqlalchemy.util.concurrency import in_greenlet

from artisan_py.errors import DispatchError

P = ParamSpec("P")
T = TypeVar("T")

running_loop = asyncio._get_running_loop
"""None outside one. The public function raises there, which takes longer."""

finish_on_loop: contextvars.ContextVar[Callable[[Coroutine[Any, Any, Any]], Any] | None]
finish_on_loop = contextvars.ContextVar("artisan_finish_on_loop", default=None)
"""Takes the place of `asyncio.run` in a worker, which has one event loop for all its async code."""
_waiter: contextvars.ContextVar["Waiter[Any] | None"] = contextvars.ContextVar("artisan_waiter", default=None)


async def run_async(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call a plain function so that it may suspend the current task."""
    return await greenlet_spawn(lambda: function(*args, **kwargs))


class Lanes(Generic[T]):
    """`run_async` for one function, in greenlets that are used again. Making one costs more than a short job."""

    def __init__(self, function: Callable[[T], object], step: Callable[[T, Callable[[Any], Any], Any], Any]) -> None:
        """`function` must not raise. `step` makes each stretch in which a call has the event loop to itself."""
        self._function, self._step = function, step
        self._idle: list[greenlet.greenlet] = []
        self._spawned: list[Coroutine[Any, Any, None]] = []

    async def run(self, argument: T) -> None:
        if not self._idle:
            # SQLAlchemy makes the greenlet, and so lets its async drivers wait in it. From then on we drive it.
            self._spawned.append(greenlet_spawn(self._serve))
            self._spawned[-1].send(None)
        lane = self._idle.pop()
        lane.gr_context = greenlet.getcurrent().gr_context
        awaitable = self._step(argument, lane.switch, [argument])
        while awaitable is not self:
            try:
                advance, value = lane.switch, await awaitable
            except BaseException as error:
                advance, value = lane.throw, error
            awaitable = self._step(argument, advance, value)
            del value
        lane.gr_context = None  # It leads to the job, and to all that the job holds.
        self._idle.append(lane)

    def close(self) -> None:
        for spawned in self._spawned:
            with suppress(StopIteration):
                spawned.send(None)

    def __await__(self) -> Generator["Lanes[T]", Any, Any]:
        return (yield self)

    def _serve(self) -> None:
        lane: Any = greenlet.getcurrent()
        self._idle.append(lane)
        arguments = await_only(self)
        while arguments:
            self._function(arguments.pop())
            arguments = lane.parent.switch(self)


class Suspendable(Coroutine[Any, Any, T]):
    """A task's coroutine, stepped in a greenlet so that the plain calls which it makes can suspend the task."""

    def __init__(self, coroutine: Coroutine[Any, Any, T], step: Callable[[Callable[[Any], Any], Any], Any]) -> None:
        """`step` makes each stretch in which the task has the event loop to itself."""
        self._coroutine, self._step = coroutine, step
        self._driver = coroutine  # So a task that is cancelled before its first step ends as any other does.
        self._greenlet: greenlet.greenlet | None = None

    def send(self, value: Any) -> Any:
        if self._greenlet is None:
            self._driver = greenlet_spawn(self._run)
        return self._advance(self._driver.send, value)

    def throw(self, error: Any, *_: Any) -> Any:
        return self._advance(self._driver.throw, error)

    def close(self) -> None:
        self._driver.close()

    def __await__(self) -> Any:
        return self  # A task factory may await it in a coroutine of its own, as Sentry's does.

    def __next__(self) -> Any:
        return self.send(None)

    def __getattr__(self, name: str) -> Any:
        # asyncio and anyio read a task's name, stack and state from its coroutine.
        return getattr(self._coroutine, name)

    def _run(self) -> T:
        self._greenlet = greenlet.getcurrent()
        return _drive(self._coroutine)

    def _advance(self, advance: Callable[[Any], Any], value: Any) -> Any:
        if self._greenlet is not None:
            # An eager task takes its first step in its creator's greenlet, and the others in the loop's.
            self._greenlet.parent = greenlet.getcurrent()
        return self._step(advance, value)


class Waiter(Generic[T]):
    """A plain thread that waits for its coroutine on another thread's loop, and meanwhile makes calls for it."""

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self.thread, self.is_waiting, self._coroutine = threading.get_ident(), True, coroutine
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._outcome: Future[T] = Future()

    async def run(self) -> None:
        _waiter.set(self)
        try:
            self._outcome.set_result(await self._coroutine)
        except BaseException as error:  # Raised in a task, SystemExit would stop the loop.
            self._outcome.set_exception(error)

    def wake(self, task: object) -> None:
        if not self._outcome.done():  # The task was cancelled before its first step.
            self._coroutine.close()
            self._outcome.set_exception(asyncio.CancelledError())
        self.is_waiting = False
        self._calls.put(None)

    def wait(self) -> T:
        while call := self._calls.get():
            call()
        if (error := self._outcome.exception()) is not None:
            raise error
        return self._outcome.result()

    async def call(self, function: Callable[[], Any]) -> Any:
        context, outcome = contextvars.copy_context(), Future[Any]()

        def call() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(context.run(function))
                except BaseException as error:
                    outcome.set_exception(error)

        self._calls.put(call)
        return await asyncio.wrap_future(outcome)


def waiter() -> Waiter[Any] | None:
    """The plain thread for which this async code runs, if there is one."""
    found = _waiter.get()
    return found if found and found.is_waiting and running_loop() else None


def thread_id() -> int:
    """Whose code this is. A coroutine that was handed to a worker's loop still counts as its plain caller's."""
    return found.thread if (found := waiter()) else threading.get_ident()


async def off_the_loop(function: Callable[..., T], /, *args: Any) -> T:
    """Call a plain function from a coroutine that plain code waits for: in that code's own thread, if it is free."""
    call = functools.partial(function, *args)
    result: T = await (found.call(call) if (found := waiter()) else asyncio.to_thread(call))
    return result


def without_suspending(function: Callable[[], T]) -> T:
    """Call a function so that no other task runs meanwhile. A thread's lock would not keep them out."""
    if not in_greenlet():
        return function()
    plain = greenlet.greenlet(function)
    plain.gr_context = greenlet.getcurrent().gr_context
    result: T = plain.switch()
    return result


def can_suspend() -> bool:
    """Whether this is plain code inside `run_async`, or inside a job's task."""
    # A process that was forked there has the greenlet, but no loop.
    return running_loop() is not None and in_greenlet()


def current_task() -> "asyncio.Task[Any] | None":
    loop = running_loop()
    return asyncio.current_task(loop) if loop else None


def task_or_thread() -> object:
    return current_task() or threading.current_thread()


def blocking(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call a function that blocks: in a thread when inside `run_async`, else right here."""
    if not can_suspend():
        return function(*args, **kwargs)
    context = contextvars.copy_context()
    result = asyncio.get_running_loop().run_in_executor(
        _threads(os.getpid()), lambda: context.run(function, *args, **kwargs)
    )
    try:
        return await_only(asyncio.shield(result))
    except asyncio.CancelledError:
        # A thread cannot be cancelled, and the caller's clean-up must not share a connection with it.
        while not result.done():
            with suppress(asyncio.CancelledError):  # anyio cancels again and again.
                await_only(asyncio.wait([result]))
        raise


@functools.cache
def _threads(process: int) -> ThreadPoolExecutor:
    # Not the loop's small default pool: calls that wait for a lock could fill it while the lock's holder needs it.
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="artisan-io")


def sleep(seconds: float) -> None:
    if can_suspend():
        await_only(asyncio.sleep(seconds))
    else:
        time.sleep(seconds)


def wait_for(coroutine: Coroutine[Any, Any, T], advice: str = "Use `await ....adispatch()` here.") -> T:
    """Finish a coroutine from plain code, or refuse with `advice` where that would block a running loop."""
    if can_suspend():
        return _drive(coroutine)
    if running_loop() is None:
        result: T = (finish_on_loop.get() or asyncio.run)(coroutine)
        return result
    coroutine.close()
    name = getattr(coroutine, "__qualname__", "This")
    raise DispatchError(f"{name} is async, and a plain call cannot await it. {advice}")


def _drive(coroutine: Coroutine[Any, Any, T]) -> T:
    # Stepping the coroutine here, not in the task, lets the plain calls that it makes suspend too.
    try:
        pending = coroutine.send(None)
        while True:
            try:
                await_only(_yield_to_task(pending))
            except BaseException as error:
                thrown = error
            else:
                pending = coroutine.send(None)
                continue
            pending = coroutine.throw(thrown)
    except StopIteration as stop:
        result: T = stop.value
        return result


@types.coroutine
def _yield_to_task(pending: object) -> Generator[object, None, None]:
    yield pending


def async_form(function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The awaitable twin of a plain function or method."""

    async def twin(*args: P.args, **kwargs: P.kwargs) -> T:
        return await run_async(function, *args, **kwargs)

    twin.__doc__ = f"`{function.__name__}` for async code. It never blocks the event loop."
    return twin
