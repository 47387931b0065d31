"""Middleware that decides what a job's exception means."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self

from artisan_py import laravel, runtime
from artisan_py.cache.rate_limiter import Limit
from artisan_py.durations import Duration, seconds
from artisan_py.errors import ClaimLostError, DatabaseUnavailableError, DispatchError, StepError
from artisan_py.hints import fitted
from artisan_py.model.outcome import Outcome
from artisan_py.orm.job.commit_guard import roll_back_leftovers
from artisan_py.payload import key_names
from artisan_py.queue.dispatch.methods import holds
from artisan_py.queue.middleware.stack import Middleware, Next
from artisan_py.queue.run.failures import describe
from artisan_py.queue.run.run import Run, run_of
from artisan_py.storage.cache.rate_limits import Window

logger = logging.getLogger("artisan_py.worker")

Classes = type[BaseException] | Sequence[type[BaseException]]
Match = Classes | Callable[[Exception], object]
Predicate = Callable[..., object]

_WINDOWS_BEFORE_GIVING_UP = 3


class FailOnException(Middleware):
    """Fails the job at once, whatever tries it has left. Takes exception classes, or a function of error and job."""

    @laravel.explained_keywords
    def __init__(self, match: Classes | Callable[[Exception, Any], object], *more: type[BaseException]) -> None:
        self._matches = _predicate([match, *more] if more else match, "FailOnException")

    def handle(self, job: Any, next: Next) -> Any:
        try:
            return next(job)
        except Exception as error:
            if _is_the_jobs_own(error, run := run_of(job)) and holds(self._matches(error, job)):
                run.fail(error)
            raise


class ThrottlesExceptions(Middleware):
    """A circuit breaker: after `max_attempts` exceptions, jobs wait until `decay_seconds` after the first of them."""

    @laravel.explained_keywords
    def __init__(self, max_attempts: int = 10, decay_seconds: Duration = 600) -> None:
        self._limit = Limit(max_attempts, decay_seconds)
        self._prefix = ""
        self._scope = "class"
        self._backoff: Callable[[Exception], Duration] = lambda error: 0
        self._give_up_after: int | None = None
        self._when: Predicate = lambda error: True
        self._report: Predicate = lambda error: False
        self._delete_when: list[Predicate] = []
        self._fail_when: list[Predicate] = []

    def by(self, key: object) -> Self:
        """Share the count with every job that gives this key, of whatever class."""
        self._scope, self._limit = "key", self._limit.by(key)
        return self

    def by_job(self) -> Self:
        """Count for this one job, not for its class."""
        self._scope = "job"
        return self

    def with_prefix(self, prefix: str) -> Self:
        self._prefix = prefix
        return self

    def backoff(self, delay: Duration | Callable[[Exception], Duration]) -> Self:
        """How many seconds a job waits after an exception of its own."""
        if callable(delay):
            self._backoff = delay
        else:
            fixed = seconds(delay, "backoff")
            self._backoff = lambda error: fixed
        return self

    def give_up_after(self, attempts: int) -> Self:
        """From this attempt on, a job's exceptions spend its tries again."""
        if type(attempts) is not int or attempts < 1:
            raise DispatchError(f"give_up_after must be a whole number of at least 1, not {attempts!r}.")
        self._give_up_after = attempts
        return self

    def when(self, match: Match) -> Self:
        """Handle only these exceptions, and let the others through."""
        self._when = _predicate(match, "when")
        return self

    def report(self, match: Match = Exception) -> Self:
        """Log these exceptions with their tracebacks."""
        self._report = _predicate(match, "report")
        return self

    def delete_when(self, match: Match) -> Self:
        self._delete_when.append(_predicate(match, "delete_when"))
        return self

    def fail_when(self, match: Match) -> Self:
        self._fail_when.append(_predicate(match, "fail_when"))
        return self

    def handle(self, job: Any, next: Next) -> Any:
        run, limits = run_of(job), runtime.application().rate_limiter.store.limits
        window = self._window(run)
        if wait := limits.available_in([window]):
            run.release(wait, reason=f"throttled after {window.allow} exceptions")
            return None
        try:
            result = next(job)
        except Exception as error:
            if not self._absorbs(error, run, window):
                raise
            return None
        if run.entered and run.outcome in (None, Outcome.DONE):
            # The work is done, and must not be repeated for the sake of a count that expires anyway.
            with suppress(DatabaseUnavailableError):
                limits.clear(window.key)
        return result

    def _window(self, run: Run) -> Window:
        subject = {"class": key_names(type(run.job))[0], "job": str(run.job_id), "key": ""}[self._scope]
        return self._limit.window("exceptions", self._prefix, self._scope, subject)

    def _absorbs(self, error: Exception, run: Run, window: Window) -> bool:
        # An error from before `handle` is no attempt, so nothing would ever end its releases.
        if not run.entered or run.outcome is not None or not _is_the_jobs_own(error, run):
            return False
        # Steps that are used wrongly say nothing about the service, and fail the job at once.
        if isinstance(error, StepError) or not holds(self._when(error)):
            return False
        if holds(self._report(error)):
            logger.error("%s raised an exception.", run.name, exc_info=error)
        if any(holds(matches(error)) for matches in self._delete_when):
            run.discard_writes()
            run.skip(_summary(error))
            return True
        if any(holds(matches(error)) for matches in self._fail_when):
            run.fail(error)
            return False
        run.discard_writes()
        # On SQLite the count would otherwise join a transaction of the job's, and be discarded with it.
        if run.opened_session:
            run.opened_session.rollback()
        if run.job_id is not None:
            roll_back_leftovers(run.name, run.opened_session)
        runtime.application().rate_limiter.store.limits.charge([window])
        if self._gives_up(run):
            return False
        run.release(seconds(self._backoff(error), "backoff"), reason=_summary(error))
        return True

    def _gives_up(self, run: Run) -> bool:
        """Releases cost no tries, so something else must end a job that always raises."""
        if run.job_id is None:
            return True  # it runs synchronously, and its caller wants the error
        if self._give_up_after is None and run.claim.retry_until is not None:
            return False
        return run.claim.attempts >= (self._give_up_after or _WINDOWS_BEFORE_GIVING_UP * self._limit.allow)


def _is_the_jobs_own(error: Exception, run: Run) -> bool:
    """Losing the claim or the job's connection says nothing about the job, and is the worker's to deal with."""
    if isinstance(error, ClaimLostError | DatabaseUnavailableError):
        return False
    return runtime.application().database.identity not in run.lost_connections


def _predicate(match: Any, owner: str) -> Predicate:
    if callable(match) and not isinstance(match, type):
        return lambda *arguments: match(*fitted(match, arguments))
    classes = tuple(match) if isinstance(match, list | tuple) else (match,)
    if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
        raise DispatchError(f"{owner} takes exception classes or a function, not {match!r}.")
    return lambda error, *_: isinstance(error, classes)


def _summary(error: Exception) -> str:
    kind, message, _ = describe(error)
    return f"{kind}: {message:.200}"
