"""Holds jobs to a named rate limit."""

import json
from collections.abc import Sequence
from typing import Any, Self

from artisan_py import laravel, runtime
from artisan_py.durations import Duration, seconds
from artisan_py.model.guards import Quota, RateLimits, key_number
from artisan_py.queue.middleware.stack import Middleware, Next
from artisan_py.queue.run.run import run_of

_THE_JOB = object()


class RateLimited(Middleware):
    """A job over the limit waits in line for a window with room, which costs no try.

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
        app, run = runtime.application(), run_of(job)
        unpaid = app.queue.store.rate_gate.use(run.claim, self.name, self._windows(job))
        if not (wait := app.rate_limiter.charge(unpaid)):
            return next(job)
        if self._drops:
            run.skip(_reason([self]))
        else:
            run.release(self._release_after or wait, reason=_reason([self]))
        return None

    def _windows(self, job: Any) -> list[Any]:
        subject = job if self._subject is _THE_JOB else self._subject
        return runtime.application().rate_limiter.windows(self.name, subject)


def limits_of(job: Any, stack: Sequence[Any], rank: tuple[int | None, str | None]) -> RateLimits | None:
    """What a worker can charge before the job starts. Whatever is left out here, `handle` charges by itself."""
    # A subclass with a `handle` of its own may let the job through.
    listed = [one for one in stack if isinstance(one, RateLimited) and type(one).handle is RateLimited.handle]
    if not listed or len({one.name for one in listed}) < len(listed):
        return None
    try:
        quotas = tuple(Quota(one.name, *window) for one in listed for window in one._windows(job))
    except Exception:  # The limiter may need what only a worker has. If it is at fault, the job fails there.
        return None
    waits = not any(one._drops or one._release_after for one in listed)
    line = key_number(json.dumps([*rank, *(quota.key for quota in quotas)])) if waits else None
    return RateLimits(quotas, line, _reason(listed), rank[0] or 0) if quotas else None


def _reason(listed: Sequence[RateLimited]) -> str:
    return f"over the rate limit [{', '.join(one.name for one in listed)}]"
