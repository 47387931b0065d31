"""Holds jobs to a named rate limit."""

from typing import Any, Self

from artisan_py import laravel, runtime
from artisan_py.durations import Duration, seconds
from artisan_py.queue.middleware.stack import Middleware, Next
from artisan_py.queue.run.run import run_of

_THE_JOB = object()


class RateLimited(Middleware):
    """A job over the limit goes back for the rest of the window, which costs no try.

    The limiter is called with the job, or with `subject` if that is given, such as a listener's event.
    """

    @laravel.explained_keywords
    def __init__(self, name: str, subject: object = _THE_JOB) -> None:
        self.name = name
        self._subject = subject
        self._release_after: float | None = None
        self._drops = False

    def release_after(self, delay: Duration) -> Self:
        """Send a job over the limit back for this long. With 0 it waits for the window to end."""
        self._drops, self._release_after = False, seconds(delay, "release_after")
        return self

    def dont_release(self) -> Self:
        """Drop a job over the limit."""
        self._drops = True
        return self

    def check(self, job: Any) -> None:
        runtime.application().rate_limiter.limiter(self.name)

    def handle(self, job: Any, next: Next) -> Any:
        subject = job if self._subject is _THE_JOB else self._subject
        wait = runtime.application().rate_limiter.attempt(self.name, subject)
        if not wait:
            return next(job)
        reason = f"over the rate limit [{self.name}]"
        if self._drops:
            run_of(job).skip(reason)
        else:
            run_of(job).release(self._release_after or wait, reason=reason)
        return None
