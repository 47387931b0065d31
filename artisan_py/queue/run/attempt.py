"""One attempt at a job, from its row to its outcome, and what follows once that is stored.

Workers, `dispatch_sync` and QUEUE_CONNECTION=sync all come through here.
"""

import asyncio
import copy
import logging
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from artisan_py import bridge, context, runtime, tracing
from artisan_py.errors import (
    JobExpiredError,
    JobTimeoutError,
    ModelNotFoundError,
    PayloadError,
    StepError,
    UnknownCodeError,
)
from artisan_py.model import records
from artisan_py.model.guards import Guards
from artisan_py.model.job import Claim
from artisan_py.model.outcome import Outcome, Settlement, Verdict
from artisan_py.model.scope import job_scope
from artisan_py.model.steps import has_steps, is_gathered, marks_of
from artisan_py.orm.job.commit_guard import commit_keeping_values
from artisan_py.queue import lifecycle
from artisan_py.queue.run import failures, results
from artisan_py.queue.run.handler import Performer
from artisan_py.queue.run.run import Run, Suspended
from artisan_py.queue.steps.results import for_parent

logger = logging.getLogger("artisan_py.worker")

_EVENTS: dict[Outcome, type[lifecycle.JobEvent]] = {
    Outcome.DONE: lifecycle.JobProcessed,
    Outcome.SKIPPED: lifecycle.JobProcessed,
    Outcome.RELEASED: lifecycle.JobReleased,
    Outcome.RETRY: lifecycle.JobReleasedAfterException,
    Outcome.FAIL: lifecycle.JobFailed,
}


class Attempts:
    """Call `make` and `follow_up` in a context that is the run's own."""

    def __init__(self, performer: Performer, events: lifecycle.Events) -> None:
        self._performer, self._events = performer, events
        self._heard: set[type] = set()
        self._events_version = -1

    def make(self, run: Run) -> None:
        """Leaves the outcome in `run.settlement`."""
        self._enter(run)
        run.held = []
        if surroundings := run.surroundings():
            with surroundings:
                self._make(run)
        else:
            self._make(run)

    def has_follow_up(self, run: Run) -> bool:
        if self._events_version != self._events.version:
            self._find_listeners()
        if run.exception is not None or not self._heard:
            return run.exception is not None
        queues_more = bool(run.settlement.is_in_flow or run.settlement.children) and not self._heard.isdisjoint(
            lifecycle.QUEUEING
        )
        return queues_more or _EVENTS[run.settlement.outcome] in self._heard

    def follow_up(self, run: Run) -> None:
        """Events and the `failed` hook speak of a stored outcome. Each gets a fresh session, which commits after it."""
        if job_scope.get() is not run:
            self._enter(run)
        if run.exception is not None and tracing.tracer:
            tracing.tracer.note_stored_error(run)
        if run.settlement.is_cancelled:
            self._announce_afterwards(run, lifecycle.JobCancelled)
        else:
            self._announce_outcome(run)
        if run.queued:
            self._afterwards(run, partial(lifecycle.announce_queued, self._events, run.queued), "A listener")

    def _announce_outcome(self, run: Run) -> None:
        error, settlement = run.exception, run.settlement
        details: tuple[object, ...] = (settlement.delay,) if settlement.goes_back else ()
        if isinstance(error, JobTimeoutError):
            self._announce_afterwards(run, lifecycle.JobTimedOut, error)
        if error is not None and error is not run.error:
            self._announce_afterwards(run, lifecycle.JobExceptionOccurred, error)
        if error is not None and settlement.outcome is Outcome.FAIL:
            details = (error,)
            if run.handler.calls_failed_hook(error):
                self._afterwards(run, partial(self._performer.call_failed_hook, run, error), "The `failed` hook")
        self._announce_afterwards(run, _EVENTS[settlement.outcome], *details)

    def _enter(self, run: Run) -> None:
        job_scope.set(run)
        run.loop = bridge.running_loop()
        self._performer.container.begin_scope()
        if self._events_version != self._events.version:
            self._find_listeners()

    def _find_listeners(self) -> None:
        self._events_version = self._events.version
        self._heard = set(filter(self._events.has_listeners, lifecycle.JobEvent.__subclasses__()))

    def _make(self, run: Run) -> None:
        end_span = tracing.tracer and tracing.tracer.begin_attempt(run)
        try:
            self._try(run)
        except BaseException as error:
            run.conclude(error)
        finally:
            run.clean_up()
            for parcel in run.held or ():
                parcel.is_held = False
            if end_span:
                end_span()

    def _try(self, run: Run) -> None:
        claim = run.claim
        run.hopeless = True
        if (claim.context or claim.guards or claim.verdict) and (verdict := _read_side_columns(claim)):
            if isinstance(run.handler.problem, UnknownCodeError) and verdict.kind in ("timeout", "crash"):
                raise copy.copy(run.handler.problem)  # Its options and its `failed` hook have a say.
            run.hopeless = verdict.kind != "timeout"
            if verdict.kind != "skip":
                raise failures.error_for(verdict)
            run.settlement = Settlement(claim, Outcome.SKIPPED, entered=False, reason=verdict.message)
            return
        if claim.retry_until is not None:
            _refuse_if_expired(run)
        if lifecycle.JobProcessing in self._heard:
            run.fetched = None  # A listener may change the rows, or whose rows the session sees.
            lifecycle.announce_about(self._events, claim, lifecycle.JobProcessing)
        try:
            self._performer.rebuild(run)
        except ModelNotFoundError as error:
            if not run.handler.options.delete_when_missing_models:
                raise
            reason = str(failures.without_secrets(error))
            run.settlement = Settlement(claim, Outcome.SKIPPED, entered=False, reason=reason, ends_chain=True)
            return
        except BaseException as error:
            run.hopeless = isinstance(error, PayloadError)
            raise
        run.hopeless = False
        if run.opened_session and run.opened_session.in_transaction():
            # Loading wrote nothing, and the job may be long: give the connection back.
            held, run.held = run.held, []
            commit_keeping_values(run.opened_session)
            run.held = held
        try:
            self._performer.perform(run)
        except BaseException as error:
            if not _is_suspension(error):
                run.hopeless = run.stretch is not None and isinstance(error, StepError | UnknownCodeError)
                raise
        run.finish()
        run.settlement = self._settlement(run)
        if run.keeps_writes:
            run.settlement.children, run.held = run.held or (), None
            if run.opened_session or run.settlement.children:
                run.commit()

    def _settlement(self, run: Run) -> Settlement:
        outcome, options = run.outcome or (Outcome.DONE if run.entered else Outcome.SKIPPED), run.handler.options
        settlement = Settlement(run.claim, outcome, run.entered, run.delay, run.reason)
        settlement.links, settlement.has_status = run.links, run.progress_written_at is not None
        if run.error is not None:
            run.exception, settlement.failure = run.error, failures.describe(run.error)
            settlement.owes_hook = run.handler.calls_failed_hook(run.error)
        elif (options.keep_result or run.result is not None) and outcome is Outcome.DONE and run.job_id:
            settlement.result = results.stored(run, self._performer.cipher, self._performer.keeps_history)
        if run.claim.options and marks_of(run.claim.options):
            settlement.suspension = run.suspension if outcome is Outcome.RELEASED else None
            if outcome is Outcome.DONE and is_gathered(run.claim.options):
                settlement.result_for_parent = for_parent(run)
        return settlement

    def _announce_afterwards(self, run: Run, event: type[lifecycle.JobEvent], *details: object) -> None:
        if event in self._heard:
            self._afterwards(
                run, partial(lifecycle.announce_about, self._events, run.claim, event, *details), "A listener"
            )

    def _afterwards(self, run: Run, call: Callable[[], object], what: str) -> None:
        """The outcome is stored, so nothing that goes wrong here may change it."""
        held, run.held = run.held, None
        with run.surroundings() or nullcontext():
            try:
                call()
                if run.opened_session:
                    run.opened_session.commit()
            except (Exception, SystemExit, asyncio.CancelledError):
                logger.exception("%s of %s did not finish.", what, run.name)
            finally:
                run.clean_up()
                run.held = held


def _refuse_if_expired(run: Run) -> None:
    if has_steps(run.claim.options):
        run.hopeless = False
        deadline = runtime.application().queue.store.steps.journal.deadline(run.claim)
        run.claim, run.hopeless = run.claim._replace(retry_until=deadline), True
    if run.claim.retry_until is not None and run.claim.started_at > run.claim.retry_until:
        raise JobExpiredError(f"The retry_until of {run.name} passed before it could run.")


def _is_suspension(error: BaseException) -> bool:
    """A task group hands it on in a group."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_suspension, error.exceptions))
    return isinstance(error, Suspended)


def _read_side_columns(claim: Claim) -> Verdict | None:
    """Restore the dispatcher's `Context`, and refuse a row whose keys could not be read and so were not taken."""
    try:
        if claim.context:
            context.restore(claim.context)
        if claim.guards and not any(Guards.load(claim.guards)):
            Guards.parse(claim.guards)
        return Verdict.load(claim.verdict) if claim.verdict else None
    except records.UNREADABLE as error:
        raise PayloadError(f"The job's context, keys or verdict are corrupt: {error}") from None
