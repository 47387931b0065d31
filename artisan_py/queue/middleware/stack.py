"""Code that runs around a job's `handle`."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from artisan_py import bridge
from artisan_py.errors import DispatchError

Next = Callable[[Any], Any]
"""Runs the rest of the job. An `async def handle` awaits it; a plain one just calls it, whatever kind the job is."""


class Middleware:
    """Subclass it, or give any object a `handle(job, next)`. A job whose `next` is never called is skipped."""

    def check(self, job: Any) -> None:
        """Called at dispatch, to refuse a mistake while its author can still see it."""

    def handle(self, job: Any, next: Next) -> Any:
        return next(job)


def as_list(given: object, owner: object) -> list[Any]:
    if not isinstance(given, list | tuple):
        raise DispatchError(f"{type(owner).__name__}.middleware must return a list, not {type(given).__name__}.")
    for middleware in given:
        if isinstance(middleware, type) or not callable(getattr(middleware, "handle", None)):
            raise DispatchError(
                f"{middleware!r} in {type(owner).__name__}'s middleware is not an object with `handle(job, next)`."
            )
    return list(given)


def run_through(stack: Sequence[Any], job: object, innermost: Next) -> Any:
    if not stack:
        return innermost(job)

    def rest(job: object) -> Any:
        return run_through(stack[1:], job, innermost)

    if not inspect.iscoroutinefunction(stack[0].handle):
        return stack[0].handle(job, rest)
    # A plain job must not find itself on the event loop that is made for its async middleware.
    leave_loop: Callable[..., Any] = bridge.run_async if bridge.can_suspend() else asyncio.to_thread
    handed_out = []

    def awaitable_rest(job: object) -> Any:
        handed_out.append(leave_loop(rest, job))
        return handed_out[-1]

    result = bridge.wait_for(stack[0].handle(job, awaitable_rest))
    for coroutine in handed_out:
        if inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
            coroutine.close()
            raise DispatchError(f"{type(stack[0]).__name__}.handle is async, so it must `await next(job)`.")
    return result
