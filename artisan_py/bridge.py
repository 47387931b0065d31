"""One code path for `def` and `async def` callers.

Every async form runs its plain twin in a greenlet, as SQLAlchemy's asyncio layer does. Inside that greenlet plain
code can suspend its task, so it can await a coroutine or hand blocking work to a thread while the loop goes on.
"""

import asyncio
import contextvars
import functools
import os
import time
import types
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

import greenlet
from sqlalchemy.util import await_only, greenlet_spawn
from sqlalchemy.util.concurrency import in_greenlet

from artisan_py.errors import DispatchError

P = ParamSpec("P")
T = TypeVar("T")


async def run_async(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call a plain function so that it may suspend the current task."""
    return await greenlet_spawn(lambda: function(*args, **kwargs))


class Lane:
    """`run_async` for one call after another in the same greenlet. Making one costs more than a short job."""

    def __init__(self) -> None:
        self._driver = greenlet_spawn(self._serve)
        self._driver.send(None)

    async def run(self, function: Callable[[T], object], argument: T) -> None:
        """`function` must not raise."""
        driver = self._driver
        self._greenlet.gr_context = greenlet.getcurrent().gr_context
        pending = self.step(driver.send, (function, argument))
        while pending is not self:
            try:
                await _yield_to_task(pending)
            except BaseException as error:
                thrown = error
            else:
                pending = self.step(driver.send, None)
                continue
            pending = self.step(driver.throw, thrown)

    def step(self, advance: Callable[[Any], object], value: object) -> object:
        """One stretch in which the call has the event loop to itself."""
        return advance(value)

    def close(self) -> None:
        with suppress(StopIteration):
            self._driver.send(None)

    def __await__(self) -> Generator["Lane", Any, Any]:
        return (yield self)

    def _serve(self) -> None:
        self._greenlet = greenlet.getcurrent()
        while call := await_only(self):
            call[0](call[1])
            del call


def without_suspending(function: Callable[[], T]) -> T:
    """Call a function so that no other task runs meanwhile. A thread's lock would not keep them out."""
    if not in_greenlet():
        return function()
    plain = greenlet.greenlet(function)
    plain.gr_context = greenlet.getcurrent().gr_context
    result: T = plain.switch()
    return result


def can_suspend() -> bool:
    """Whether this is plain code inside `run_async`."""
    return in_greenlet()


def current_task() -> "asyncio.Task[Any] | None":
    loop = asyncio._get_running_loop()
    return asyncio.current_task(loop) if loop else None


def blocking(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call a function that blocks: in a thread when inside `run_async`, else right here."""
    if not in_greenlet():
        return function(*args, **kwargs)
    context = contextvars.copy_context()
    result = asyncio.get_running_loop().run_in_executor(
        _threads(os.getpid()), lambda: context.run(function, *args, **kwargs)
    )
    try:
        return await_only(asyncio.shield(result))
    except asyncio.CancelledError:
        # A thread cannot be cancelled, and the caller's clean-up must not share a connection with it.
        await_only(asyncio.wait([result]))
        raise


@functools.cache
def _threads(process: int) -> ThreadPoolExecutor:
    # Not the loop's small default pool: calls that wait for a lock could fill it while the lock's holder needs it.
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="artisan-io")


def sleep(seconds: float) -> None:
    if in_greenlet():
        await_only(asyncio.sleep(seconds))
    else:
        time.sleep(seconds)


def wait_for(coroutine: Coroutine[Any, Any, T], advice: str = "Use `await ....adispatch()` here.") -> T:
    """Finish a coroutine from plain code, or refuse with `advice` where that would block a running loop."""
    if in_greenlet():
        return _drive(coroutine)
    if asyncio._get_running_loop() is None:
        return asyncio.run(coroutine)
    coroutine.close()
    name = getattr(coroutine, "__qualname__", "This")
    raise DispatchError(f"{name} is async, and a plain call cannot await it. {advice}")


def _drive(coroutine: Coroutine[Any, Any, T]) -> T:
    # Stepping the coroutine here, not in the task, lets the plain calls that it makes suspend too.
    try:
        pending = coroutine.send(None)
        while True:
            try:
                await_only(_relay(pending))
            except BaseException as error:
                thrown = error
            else:
                pending = coroutine.send(None)
                continue
            pending = coroutine.throw(thrown)
    except StopIteration as stop:
        result: T = stop.value
        return result


async def _relay(pending: object) -> None:
    await _yield_to_task(pending)


@types.coroutine
def _yield_to_task(pending: object) -> Generator[object, None, None]:
    yield pending


def async_form(function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The awaitable twin of a plain function or method."""

    async def twin(*args: P.args, **kwargs: P.kwargs) -> T:
        return await run_async(function, *args, **kwargs)

    twin.__doc__ = f"`{function.__name__}` for async code. It never blocks the event loop."
    return twin
