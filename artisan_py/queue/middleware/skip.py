"""Drops a job that is no longer needed."""

import functools
from typing import Any, Self

from artisan_py.queue.dispatch.methods import is_met
from artisan_py.queue.middleware.stack import Middleware, Next
from artisan_py.queue.run.run import run_of


class Skip(Middleware):
    """The condition is a value, or a function that is called just before the job would run, and may take the job."""

    def __init__(self, condition: object, *, skips_if: bool = True) -> None:
        self._condition = functools.partial(condition) if callable(condition) else condition
        self._skips_if = skips_if

    @classmethod
    def when(cls, condition: object) -> Self:
        return cls(condition)

    @classmethod
    def unless(cls, condition: object) -> Self:
        return cls(condition, skips_if=False)

    def handle(self, job: Any, next: Next) -> Any:
        if is_met(self._condition, job) is not self._skips_if:
            return next(job)
        run_of(job).skip("by Skip.when" if self._skips_if else "by Skip.unless")
        return None
