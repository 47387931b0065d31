"""One run of a claimed job, from its row to its one outcome."""

import asyncio
import json
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NoReturn

from sqlalchemy import Engine
from sqlalchemy.orm import Session

from artisan_py import bridge, payload
from artisan_py.errors import (
    ClaimLostError,
    DatabaseUnavailableError,
    JobCancelledError,
    JobCrashedError,
    JobExpiredError,
    JobTimeoutError,
    ModelNotFoundError,
    PayloadError,
)
from artisan_py.model.job import Claim, Guards, Outcome, Settlement, Verdict
from artisan_py.model.scope import job_scope
from artisan_py.orm.job_session import ClaimGuard, commit_keeping_values, roll_back_leftovers
from artisan_py.queue import lifecycle
from artisan_py.queue.manager import QueueManager
from artisan_py.queue.options import Exponential
from artisan_py.queue.run import failures
from artisan_py.queue.run.handler import Handler, read_side_columns
from artisan_py.queue.run.run import Run
from artisan_py.storage.flows.batches import BATCH_CANCELLED
from artisan_py.worker.board import HOLDS_KEY, IS_ASYNC, Slot
from artisan_py.worker.outages import Outage

logger = logging.getLogger("artisan_py.worker")

NOT_OURS = "taken over, cancelled or cleared meanwhile"
_AFTER_LOST_CONNECTION = Exponential(1, max=300)
_HELPER_INTERVAL = 0.01


class SlotRun(Run):
    """A run in a worker."""

    clock: Slot
    plan: Handler
    settlement: Settlement
    stored = False
    """Whether the outcome is committed. If not, the loop commits it with its next claim."""
    hopeless = False
    exception: BaseException | None = None
    seconds: float | None = None
    """None if this run only carried out a verdict on an earlier one."""
    helper_threads: Collection[int] = ()
    bind: Engine | None = None


class Executor:
    def __init__(self, queue: QueueManager, defaults: failures.Defaults, worker_id: int) -> None:
        self._queue, self._defaults, self._worker_id = queue, defaults, worker_id
        self._performer, self._source, self._events = queue.performer, queue.sessions.source, queue.events
        self._events_version, self._is_observed = -1, False
        self._process = os.getpid()
        self.stack_of: Callable[[int], str] = lambda thread: ""
        self.passes_on: tuple[type[BaseException], ...] = ()
        """What ends the worker and not just the job, where the worker shares its caller's process."""

    def new_run(self, claim: Claim, slot: Slot, plan: Handler) -> SlotRun:
        if claim.verdict:
            claim = claim._replace(attempts=claim.attempts - 1)
        run = SlotRun(claim, self._worker_id, slot, self._open_session)
        run.plan = plan
        return run

    def execute(self, run: SlotRun) -> None:
        """Call it in a context of its own. It leaves the outcome in `run.settlement`."""
        plan, started = run.plan, time.monotonic()
        timeout = plan.options.timeout
        flags = plan.is_async * IS_ASYNC | (HOLDS_KEY if run.claim.guards and Guards.load(run.claim.guards).keys else 0)
        run.clock.start(self._defaults.timeout if timeout is None else timeout, flags, started)
        if self._events_version != self._events.version:
            self._events_version = self._events.version
            self._is_observed = any(map(self._events.has_listeners, lifecycle.RUN_EVENTS))
        job_scope.set(run)
        self._performer.container.begin_scope()
        try:
            if surroundings := self._source.job_context():
                with surroundings:
                    self._conclude(run, started)
            else:
                self._conclude(run, started)
        finally:
            run.clock.stop()
            run.opener = self._session_after_the_end

    def _conclude(self, run: SlotRun, started: float) -> None:
        try:
            self._attempt(run)
        except BaseException as error:
            if os.getpid() != self._process:
                _end_forked_process(error)
            if isinstance(error, self.passes_on):
                self._clean_up(run)
                raise
            _outlast_helper_threads(run)
            verdict = run.clock.finish()
            run.clock.restart()
            self._clean_up(run)
            self._judge(run, self._explain(error, verdict), run.claim.started_at + time.monotonic() - started)
            run.seconds = None if run.claim.verdict else time.monotonic() - started
        else:
            self._clean_up(run)
            run.seconds = time.monotonic() - started
        if self._is_observed or run.exception is not None:
            self._follow_up(run)

    def _attempt(self, run: SlotRun) -> None:
        claim, plan = run.claim, run.plan
        run.hopeless = True
        if claim.context or claim.guards or claim.verdict:
            read_side_columns(claim)
        if claim.verdict:
            verdict = Verdict.load(claim.verdict)
            run.hopeless = verdict.kind != "timeout"
            if verdict.kind != "skip":
                raise failures.error_for(verdict)
            run.settlement = Settlement(claim, Outcome.SKIPPED, entered=False, reason=verdict.message)
            return
        if claim.batch_id and self._queue.settler.batches.halts(claim.batch_id, claim.id):
            reason = Verdict.load(BATCH_CANCELLED).message
            run.settlement = Settlement(claim._replace(verdict=BATCH_CANCELLED), Outcome.SKIPPED, False, reason=reason)
            return
        if claim.retry_until is not None and claim.started_at > claim.retry_until:
            raise JobExpiredError(f"The retry_until of {run.name} passed before it could run.")
        if self._is_observed:
            self._announce(run, lifecycle.JobProcessing)
        try:
            self._performer.rebuild(run, plan)
        except ModelNotFoundError as error:
            if not plan.options.delete_when_missing_models:
                raise
            run.settlement = Settlement(claim, Outcome.SKIPPED, entered=False, reason=str(error), ends_chain=True)
            return
        except BaseException as error:
            run.hopeless = isinstance(error, PayloadError)
            raise
        run.hopeless = False
        if run.opened_session:
            # Loading wrote nothing, and the job may be long: give the connection back.
            commit_keeping_values(run.opened_session)
        self._performer.perform(run, plan)
        self._succeed(run)

    def _succeed(self, run: SlotRun) -> None:
        if verdict := run.clock.finish():
            raise self._explain(None, verdict)
        outcome = run.outcome or (Outcome.DONE if run.entered else Outcome.SKIPPED)
        run.settlement = settlement = Settlement(run.claim, outcome, run.entered, run.delay, run.reason)
        settlement.links, settlement.has_status = run.links, run.progress_written_at is not None
        if run.error is not None:
            run.exception, settlement.failure = run.error, failures.describe(run.error)
        elif run.plan.options.keep_result and outcome is Outcome.DONE:
            settlement.result = self._encode_result(run), run.plan.options.keep_result
        if run.guard and run.keeps_writes:
            roll_back_leftovers(run.claim.name, run.opened_session)
            run.stored = run.guard.commit_with(settlement)
            if run.stored and settlement.may_have_readied(()):
                self._queue.store.bell.ring()

    def _encode_result(self, run: SlotRun) -> str:
        text, encrypted = payload.encode(run.result, name="the value that handle returned"), run.plan.options.encrypted
        return json.dumps([encrypted, self._queue.cipher.encrypt(text) if encrypted else text])

    def _explain(self, error: BaseException | None, verdict: Verdict | None) -> BaseException:
        """A job that overran has timed out, whatever it raised or returned after that."""
        if isinstance(error, JobTimeoutError | JobCancelledError | JobCrashedError):
            return error.with_traceback(None)
        if verdict is None:
            assert error is not None
            return error
        stack = failures.stack_of(error) if error is not None else self.stack_of(threading.get_ident())
        return failures.error_for(verdict._replace(stack=stack))

    def _judge(self, run: SlotRun, error: BaseException, now: float) -> None:
        claim, entered = run.claim, run.entered
        run.stored, run.exception = False, None
        if isinstance(error, ClaimLostError):
            # Should a job raise this itself, it is still ours, and failing it is right.
            run.hopeless = True
        elif self._lost_its_connection(run, error):
            first_line = failures.describe(error).message.partition("\n")[0]
            reason = f"lost its database connection: {first_line}"
            # It may be the job that breaks its connection, each time. Then it must slow down, and be heard of.
            repeats = claim.attempts - claim.exceptions - claim.crashes if entered else 1
            if repeats > 2:
                logger.error("%s (job %s) keeps losing its database connection.", run.name, claim.id, exc_info=error)
            run.settlement = Settlement(claim, Outcome.RELEASED, entered, _AFTER_LOST_CONNECTION.delay(repeats), reason)
            return
        if run.outcome is Outcome.FAIL and run.error is not None:
            error, run.hopeless = run.error, True
        hopeless = run.hopeless or isinstance(error, JobCancelledError | JobCrashedError)
        delay = None if hopeless else failures.retry_delay(claim, run.plan.options, self._defaults, error, now)
        outcome = Outcome.FAIL if delay is None else Outcome.RETRY
        run.exception = error
        run.settlement = Settlement(claim, outcome, entered, delay, failure=failures.describe(error))

    def _lost_its_connection(self, run: SlotRun, error: BaseException) -> bool:
        if isinstance(error, JobTimeoutError | JobCancelledError):
            return False
        ours = (self._source.identity, self._queue.store.database.identity)
        return failures.is_waiting_trouble(error) or not run.lost_connections.isdisjoint(ours)

    def _follow_up(self, run: SlotRun) -> None:
        """Logs, hooks and events speak of a stored outcome, so it cannot wait for the loop."""
        if not run.stored and not self._store(run):
            return
        run.clock.restart()
        error, settlement = run.exception, run.settlement
        if error is not None:
            if not isinstance(error, JobCancelledError):
                what = "failed" if settlement.outcome is Outcome.FAIL else "raised, and will be retried"
                # The exception's own code runs as it is formatted, and so do the application's handlers.
                with suppress(Exception):
                    details = type(error), error, error.__traceback__
                    logger.error("%s (job %s) %s.", run.name, run.claim.id, what, exc_info=details)
            if isinstance(error, JobTimeoutError):
                self._announce(run, lifecycle.JobTimedOut, error)
            if error is not run.error:
                self._announce(run, lifecycle.JobExceptionOccurred, error)
        match settlement.outcome:
            case Outcome.FAIL if error is not None:
                self._call_failed_hook(run, error)
                self._announce(run, lifecycle.JobFailed, error)
            case Outcome.RETRY:
                self._announce(run, lifecycle.JobReleasedAfterException, settlement.delay)
            case Outcome.RELEASED:
                self._announce(run, lifecycle.JobReleased, settlement.delay)
            case _:
                self._announce(run, lifecycle.JobProcessed)
        self._clean_up(run)

    def _store(self, run: SlotRun) -> bool:
        settler, outage = self._queue.settler, Outage()
        with run.off_the_clock():
            while True:
                try:
                    lost = settler.store.database.write(lambda c: settler.settle(c, [run.settlement], self._worker_id))
                    break
                except DatabaseUnavailableError as error:
                    bridge.sleep(outage.note(error, quietly=True))
        run.stored = True
        if run.settlement.may_have_readied(()):
            settler.store.bell.ring()
        # After an outage, "lost" may only mean that the first commit went through and its reply did not.
        if lost and not outage.failures:
            run.settlement = Settlement(run.claim, Outcome.SKIPPED, reason=NOT_OURS)
            return False
        return True

    def _call_failed_hook(self, run: SlotRun, error: BaseException) -> None:
        with suppress(asyncio.CancelledError):
            if not isinstance(error, JobCancelledError) and self._performer.call_failed_hook(run, run.plan, error):
                self._commit_afterwards(run)
        self._clean_up(run)

    def _announce(self, run: SlotRun, event: Callable[..., object], *details: object) -> None:
        claim = run.claim
        announced = event(claim.id, run.name, claim.queue, claim.attempts, *details)
        # Before the outcome is stored, these two are the job's own end: its timeout cancels its task.
        with suppress(*(SystemExit, asyncio.CancelledError) if run.stored else ()):
            lifecycle.announce(self._events, announced)
        if run.stored:
            self._commit_afterwards(run)

    def _commit_afterwards(self, run: SlotRun) -> None:
        try:
            if run.opened_session:
                run.opened_session.commit()
        except Exception:
            logger.exception("What was written after %s ended could not be committed.", run.name)
            self._clean_up(run)

    def _clean_up(self, run: SlotRun) -> None:
        if run.opened_session:
            run.close_session()
        roll_back_leftovers(run.claim.name)

    def _open_session(self, run: Run) -> Session:
        assert isinstance(run, SlotRun)
        session = self._source.job_session(run.bind)
        if not run.stored:
            run.guard = ClaimGuard(session, self._queue.settler, run.claim, self._worker_id)
        return session

    def _session_after_the_end(self, run: Run) -> Session:
        raise ClaimLostError(f"{run.name} has ended, and its session with it. Await a job's tasks before it returns.")


def _outlast_helper_threads(run: SlotRun) -> None:
    """Cancelling an async job does not stop what it gave to `asyncio.to_thread`, so until that ends it is stuck."""
    while (threads := list(run.helper_threads)) and (reading := run.clock.read()) and reading.due < time.monotonic():
        run.clock.follow(threads[0])
        with suppress(asyncio.CancelledError):
            bridge.sleep(_HELPER_INTERVAL)


def _end_forked_process(error: BaseException) -> NoReturn:
    """A process that a job forked has unwound into the worker's code, and must not go on as a second worker."""
    code = error.code if isinstance(error, SystemExit) else failures.describe(error).traceback
    with suppress(Exception):
        if not isinstance(code, int | None):
            print(code, file=sys.stderr)
        sys.stdout.flush()
    os._exit(code if isinstance(code, int) else int(code is not None))
