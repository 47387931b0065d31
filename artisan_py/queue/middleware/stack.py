"""Code that runs around a job's `handle`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from artisan_py import bridge, laravel
from artisan_py.errors import DispatchError
from artisan_py.hints import fitted, is_generator

Next = Callable[[Any], Any]
"""Runs the rest of the job. An `async def handle` awaits it; a plain one just calls it, whatever kind the job is."""


class Middleware(laravel.Explained):
    """Subclass it, or give any object a `handle(job, next)`. A job whose `next` is never called is skipped."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for base in cls.__mro__[1:]:
            if base.__module__.startswith(__package__):
                laravel.check_body(cls, base.__name__, [name for name in vars(base) if name[0] != "_"])
        if "__call__" in vars(cls) and cls.handle is Middleware.handle:
            raise DispatchError(f"{cls.__name__}.__call__ would be ignored. Name it `handle`.")

    def check(self, job: Any) -> None:
        """Called at dispatch, to refuse a mistake while its author can still see it."""

    def handle(self, job: Any, next: Next) -> Any:
        return next(job)


AnyMiddleware = Middleware | Callable[[Any, Next], Any]


def as_list(given: object, owner: object) -> list[Any]:
    if not isinstance(given, list | tuple):
        raise DispatchError(f"{type(owner).__name__}.middleware must return a list, not {type(given).__name__}.")
    for middleware in given:
        handle = _handle_of(middleware)
        if isinstance(middleware, type) or not callable(handle) or len(fitted(handle, (owner, None))) < 2:
            raise DispatchError(
                f"{middleware!r} in {type(owner).__name__}'s middleware is not an object with `handle(job, next)`, "
                "nor a function of `(job, next)`."
            )
        if is_generator(handle):
            raise DispatchError(f"{_name_of(middleware)} is a generator. Call `next(job)` in place of its `yield`.")
    return list(given)


def run_through(stack: Sequence[Any], job: object, innermost: Next) -> Any:
    if not stack:
        return innermost(job)

    def rest(job: object) -> Any:
        return run_through(stack[1:], job, innermost)

    handle = _handle_of(stack[0])
    if not inspect.iscoroutinefunction(handle):
        return handle(job, rest)
    # A plain job must not find itself on the event loop that runs its async middleware.
    leave_loop: Callable[..., Any] = bridge.run_async if bridge.can_suspend() else bridge.off_the_loop
    handed_out = []

    def awaitable_rest(job: object) -> Any:
        handed_out.append(leave_loop(rest, job))
        return handed_out[-1]

    result = bridge.wait_for(handle(job, awaitable_rest))
    for coroutine in handed_out:
        if inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
            coroutine.close()
            raise DispatchError(f"{_name_of(stack[0])} is async, so it must `await next(job)`.")
    return result


def _handle_of(middleware: Any) -> Any:
    if hasattr(middleware, "handle"):
        return middleware.handle
    # The method, since only that shows whether a callable object is async.
    return middleware.__call__ if inspect.isfunction(type(middleware).__call__) else middleware


def _name_of(middleware: Any) -> str:
    return str(getattr(middleware, "__name__", None) or f"{type(middleware).__name__}.handle")
