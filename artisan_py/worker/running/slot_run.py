"""A run in one of a worker's slots: under a deadline, and with tries to spend."""

import contextvars
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from typing import NoReturn

from sqlalchemy import Engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from artisan_py.errors import (
    ClaimLostError,
    DatabaseBusyError,
    DatabaseUnavailableError,
    JobCancelledError,
    JobCrashedError,
    JobFailedError,
    JobTimeoutError,
    UnknownCodeError,
)
from artisan_py.events import model_events
from artisan_py.model.guards import Guards
from artisan_py.model.job import Claim
from artisan_py.model.outcome import Outcome, Settlement, Verdict
from artisan_py.orm import internals
from artisan_py.orm.job import hooks, plain_models
from artisan_py.orm.job.commit_guard import CommitGuard, roll_back_leftovers
from artisan_py.orm.job.grouping import Grouping
from artisan_py.orm.job.plain_models import RowChange
from artisan_py.orm.job.sharing import Sharing
from artisan_py.queue.manager import QueueManager
from artisan_py.queue.run import failures
from artisan_py.queue.run.attempt import Attempts
from artisan_py.queue.run.handler import Handler
from artisan_py.queue.run.run import Run
from artisan_py.storage.jobs import refused
from artisan_py.worker import recovery
from artisan_py.worker.board import FINISHED, HOLDS_KEY, IS_ASYNC, Slot
from artisan_py.worker.running.helpers import Helpers

logger = logging.getLogger("artisan_py.worker")

_LONGEST_LOGGING = 30.0

current_run: contextvars.ContextVar["SlotRun | None"] = contextvars.ContextVar("artisan_slot_run", default=None)
"""The run that this code works for, also inside a job that the run has dispatched synchronously."""


class Host:
    """What all the runs of one loop share."""

    def __init__(self, queue: QueueManager, defaults: failures.Defaults, worker_id: int) -> None:
        self.store, self.source, self.attempts = (
            queue.store,
            queue.sessions.source,
            Attempts(queue.performer, queue.events),
        )
        self.defaults, self.worker_id, self.process = defaults, worker_id, os.getpid()
        self.grouping = Grouping(self.source, self.store, worker_id)
        self.context = contextvars.Context()
        """What each run's context starts from."""
        self.databases = {self.source.identity, self.store.database.identity}
        self.stack_of: Callable[[int], str] = lambda thread: ""
        self.is_stopping: Callable[[], bool] = lambda: False
        self.passes_on: tuple[type[BaseException], ...] = ()
        """What ends the worker and not just the job, where the worker shares its caller's process."""
        self.suspects_outage: list[SlotRun] = []
        """Runs that the database may have cut short. The loop looks into it before it settles them."""
        self.called_hooks: list[int] = []
        self.unknown_code: set[str] = set()


class SlotRun(Run):
    is_stored = False
    """Whether the outcome is committed. If not, the loop commits it with its next claim."""
    is_reported = False
    has_follow_up = False
    """Whether it needs its slot once more, after the commit."""
    seconds: float | None = None
    """None if this run only carried out a verdict on an earlier one."""
    bind: Engine | None = None
    changes: Sequence[RowChange] = ()
    """What the job has left for the loop to store with its outcome."""
    _guard: CommitGuard | None = None
    _if_outage: Settlement
    _is_running = False

    def __init__(self, host: Host, claim: Claim, slot: Slot, handler: Handler) -> None:
        self.claim = claim._replace(attempts=claim.attempts - 1) if claim.verdict else claim
        self.slot, self.handler, self.worker_id, self._host = slot, handler, host.worker_id, host
        self.databases = host.databases
        self.context = host.context.copy()

    @cached_property
    def helpers(self) -> Helpers:
        return Helpers()

    def is_in_this_thread(self) -> bool:
        reading = self.slot.read()
        return self._is_running and reading is not None and reading.thread == threading.get_ident()

    def execute(self) -> None:
        """Call it in `context`: once for the attempt, and again if a follow-up had to wait for the loop's commit."""
        attempts, guards = self._host.attempts, self.claim.guards
        self._is_running = True
        current_run.set(self)
        try:
            if self.changes:
                self._store_changes_alone()
                self.has_follow_up = attempts.has_follow_up(self)
            elif not self.is_stored:
                self._start_clock(HOLDS_KEY if guards and Guards.load(guards).keys else 0)
                attempts.make(self)
                self.seconds = None if self.claim.verdict else time.monotonic() - self._started
                self.has_follow_up = attempts.has_follow_up(self)
            if self.is_stored and self.has_follow_up:
                self.has_follow_up = False
                self._log_exception()
                self._start_clock(FINISHED)
                attempts.follow_up(self)
                if self.settlement.owes_hook:
                    self._host.called_hooks.append(self.claim.id)
        finally:
            self._is_running = False
            self.slot.stop()

    def weigh_outage(self, seen_at: float) -> None:
        """The run costs nothing if the worker has seen an outage since it began."""
        if seen_at >= self._started:
            self.settlement, self.exception = self._if_outage, None
            self.has_follow_up = self._host.attempts.has_follow_up(self)

    def end_otherwise(self, settlement: Settlement) -> None:
        """The database would not take the run's own outcome, and has taken this one."""
        self.settlement = settlement
        if settlement.failure:
            self.exception = JobFailedError(f"{settlement.failure.exception}: {settlement.failure.message}")
            self.has_follow_up = True
        else:
            logger.error("%s (job %s) is done, but the database refuses its result.", self.name, self.claim.id)

    def new_session(self) -> Session:
        if not self._is_running:
            raise ClaimLostError(
                f"{self.name} has ended, and its session with it. Await a job's tasks before it returns."
            )
        session = hooks.new_session(lambda: self._host.source.job_session(self.bind))
        if not self.is_stored:
            self._guard = CommitGuard(session, self._host.store, self.claim, self)
        return session

    def surroundings(self) -> AbstractContextManager[object] | None:
        return self._host.source.job_context()

    def off_the_clock(self) -> AbstractContextManager[None]:
        return self.slot.paused()

    def now(self) -> float:
        return self.claim.started_at + time.monotonic() - self._started

    def is_stopping(self) -> bool:
        """Also if the job has overrun or is cancelled, which `finish` then says."""
        reading = self.slot.read()
        return self._host.is_stopping() or (reading is not None and reading.due < time.monotonic())

    def finish(self) -> None:
        if verdict := self.slot.finish():
            raise self._explain(None, verdict)

    def commit(self) -> None:
        if not (session := self.opened_session):
            return
        roll_back_leftovers(self.claim.name, session)
        if self._may_leave_changes(session):
            changes = plain_models.pending_changes(session, model_events.is_observed)
            if changes is not None:
                self.changes = changes
                internals.close_as_if_committed(session)
                return
        self._commit_session()

    def _may_leave_changes(self, session: Session) -> bool:
        source, sharing = self._host.source, Sharing.of(session)
        if not self._host.grouping.is_possible or not sharing or sharing.is_busy():
            return False
        # The job may have bound its session to a tenant's engine.
        return session.bind is (self.bind or source.engine) and not hooks.on_teardown(source.surroundings)

    def _store_changes_alone(self) -> None:
        """The loop could not store them. Here they may wait for a lock, and an error is this job's."""
        changes, self.changes = self.changes, ()
        self.slot.start(self._timeout(), self.handler.can_be_cancelled * IS_ASYNC | FINISHED, time.monotonic())
        with self.surroundings() or nullcontext():
            try:
                with self.slot.committing():
                    plain_models.store(self.session().connection(), [changes])
                self._commit_session()
            except BaseException as error:
                self.conclude(error)
            finally:
                self.clean_up()

    def _commit_session(self) -> None:
        if not self._guard:
            return
        try:
            with self.slot.committing():
                transitions = self._guard.commit_with(self.settlement)
        except Exception as error:
            if not (self.lost_connections and self._guard.had_nothing_to_commit()):
                raise
            logger.warning("%s (job %s) lost a connection on which it had only read.", self.name, self.claim.id)
            self._suspect_outage(error)
            return
        if transitions:
            self.is_stored, self.queued = True, transitions.queued
            transitions.wake_workers()

    def conclude(self, error: BaseException) -> None:
        if os.getpid() != self._host.process:
            _end_forked_process(error)
        if isinstance(error, self._host.passes_on):
            raise error
        self._end_helpers(error)
        verdict = self.slot.finish()
        self.slot.restart()
        self.clean_up()
        if not self.is_stored:
            self._judge(self._explain(error, verdict))

    def clean_up(self) -> None:
        if self.opened_session:
            if self._guard:
                self._guard.is_active = False
            super().clean_up()
        roll_back_leftovers(self.claim.name)

    def _start_clock(self, flags: int) -> None:
        self._started = time.monotonic()
        self.slot.start(self._timeout(), self.handler.can_be_cancelled * IS_ASYNC | flags, self._started)

    def _timeout(self) -> float:
        timeout = self.handler.options.timeout
        return self._host.defaults.timeout if timeout is None else timeout

    def _explain(self, error: BaseException | None, verdict: Verdict | None) -> BaseException:
        """A job that overran has timed out, whatever it raised or returned after that."""
        if isinstance(error, JobTimeoutError | JobCancelledError | JobCrashedError):
            return error.with_traceback(None)
        if verdict is None:
            assert error is not None
            return error
        stack = failures.stack_of(error) if error is not None else self._host.stack_of(threading.get_ident())
        return failures.error_for(verdict._replace(stack=stack))

    def _judge(self, error: BaseException) -> None:
        claim, entered, self.exception = self.claim, self.entered, None
        if self.hopeless and isinstance(error, UnknownCodeError):
            if self._waits_for_newer_worker(error):
                return
            error = UnknownCodeError(
                f"No worker that knows this job took it in {refused.PATIENCE / 60:g} minutes. {error}"
            )
        elif isinstance(error, ClaimLostError):
            # Should a job raise this itself, it is still ours, and failing it is right.
            self.hopeless = True
        elif self._found_database_busy(error) and claim.interruptions < recovery.MOST_INTERRUPTIONS:
            self.settlement = recovery.interrupted(claim, entered, error)
            return
        elif not isinstance(error, JobTimeoutError | JobCancelledError):
            self._suspect_outage(error)
        if self.outcome is Outcome.FAIL and self.error is not None:
            error, self.hopeless = self.error, True
        now, delay = self.now(), None
        if not (self.hopeless or isinstance(error, JobCancelledError | JobCrashedError)):
            delay = failures.retry_delay(claim, self.handler.options, self._host.defaults, error, now)
        outcome, self.exception = Outcome.FAIL if delay is None else Outcome.RETRY, error
        self.settlement = Settlement(claim, outcome, entered, delay, failure=failures.describe(error))
        self.settlement.owes_hook = delay is None and self.handler.calls_failed_hook(error)

    def _waits_for_newer_worker(self, error: UnknownCodeError) -> bool:
        claim = self.claim
        waited = claim.started_at - (claim.refused_at or claim.started_at)
        if waited >= refused.PATIENCE:
            return False
        if str(error) not in self._host.unknown_code:
            self._host.unknown_code.add(str(error))
            logger.warning("%s (job %s) waits for a newer worker. %s", self.name, claim.id, error)
        self.settlement = recovery.unknown(claim, error, refused.pause_after(waited))
        return True

    def _found_database_busy(self, error: BaseException) -> bool:
        database = self._host.store.database
        if isinstance(error, DBAPIError) and error.orig and self._guard:
            return self._host.source.identity == database.identity and database.backend.is_out_of_room(error.orig)
        return isinstance(error, DatabaseBusyError)

    def _suspect_outage(self, error: BaseException) -> None:
        has_lost_it = self._host.store.database.identity in self.lost_connections
        is_suspect = has_lost_it or isinstance(error, DatabaseUnavailableError | DBAPIError)
        if is_suspect and self.claim.interruptions < recovery.MOST_INTERRUPTIONS:
            self._if_outage = recovery.interrupted(self.claim, self.entered, error)
            self._host.suspects_outage.append(self)

    def _log_exception(self) -> None:
        if (error := self.exception) is not None and not isinstance(error, JobCancelledError):
            what = "failed" if self.settlement.outcome is Outcome.FAIL else "raised, and will be retried"
            # The exception's own code runs as it is formatted, and so do the application's handlers. Under a job's
            # short timeout, a slow error tracker would get the child killed and the error lost.
            self.slot.start(_LONGEST_LOGGING, self.handler.can_be_cancelled * IS_ASYNC | FINISHED, time.monotonic())
            with suppress(Exception):
                details = type(error), error, error.__traceback__
                logger.error("%s (job %s) %s.", self.name, self.claim.id, what, exc_info=details)

    def _end_helpers(self, error: BaseException) -> None:
        """Cancelling an async job does not stop what it has started, so until that has ended the job is stuck."""
        is_overdue = (reading := self.slot.read()) and reading.due < time.monotonic()
        if "helpers" in vars(self) and (is_overdue or isinstance(error, JobTimeoutError | JobCancelledError)):
            self.helpers.end(self.slot)


def _end_forked_process(error: BaseException) -> NoReturn:
    """A process that a job forked has unwound into the worker's code, and must not go on as a second worker."""
    code = error.code if isinstance(error, SystemExit) else failures.describe(error).traceback
    with suppress(Exception):
        if not isinstance(code, int | None):
            print(code, file=sys.stderr)
        sys.stdout.flush()
    os._exit(code if isinstance(code, int) else int(code is not None))
