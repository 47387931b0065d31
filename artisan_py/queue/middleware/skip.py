"""Drops a job that is no longer needed."""

import inspect
from typing import Any, Self

from artisan_py import bridge
from artisan_py.queue.middleware.stack import Middleware, Next
from artisan_py.queue.run.run import run_of


class Skip(Middleware):
    """The condition is a value, or a function without arguments that is called just before the job would run."""

    def __init__(self, condition: object, *, skips_if: bool = True) -> None:
        self._condition = condition
        self._skips_if = skips_if

    @classmethod
    def when(cls, condition: object) -> Self:
        return cls(condition)

    @classmethod
    def unless(cls, condition: object) -> Self:
        return cls(condition, skips_if=False)

    def handle(self, job: Any, next: Next) -> Any:
        if holds(self._condition() if callable(self._condition) else self._condition) is not self._skips_if:
            return next(job)
        run_of(job).skip("by Skip.when" if self._skips_if else "by Skip.unless")
        return None


def holds(answer: object) -> bool:
    """The truth of what a user's predicate returned. A coroutine would always count as true, so it is awaited."""
    if inspect.iscoroutine(answer):
        answer = bridge.wait_for(answer, "Use a plain function here.")
    return bool(answer)
