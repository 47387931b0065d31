"""Running a job in the code that dispatches it: `dispatch_sync`, and QUEUE_CONNECTION=sync."""

import contextvars
import logging
import secrets
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from sqlalchemy import Connection, Engine
from sqlalchemy.orm import Session

from artisan_py import bridge
from artisan_py.errors import DatabaseUnavailableError, DispatchError, LockTimeoutError, ModelNotFoundError
from artisan_py.model.job import Claim, Guards, Key, NewJob, Outcome
from artisan_py.model.scope import job_scope
from artisan_py.orm import joining
from artisan_py.orm.job_session import commit_keeping_values
from artisan_py.orm.joining import Caller
from artisan_py.orm.source import SessionSource
from artisan_py.orm.transactions import Work, open_work
from artisan_py.queue import lifecycle
from artisan_py.queue.run.failures import Defaults
from artisan_py.queue.run.handler import Handler, Performer, handler_for
from artisan_py.queue.run.run import Clock, Run
from artisan_py.storage.jobs.enqueue import JobStore

logger = logging.getLogger("artisan_py")

_KEY_POLL_INTERVAL = 0.02


class InlineRunner:
    def __init__(self, performer: Performer, store: JobStore, source: SessionSource, events: lifecycle.Events) -> None:
        self._performer, self._store, self._source, self._events = performer, store, source, events

    def run(self, job: NewJob, caller: Caller | None) -> Run:
        """One attempt. Inside the caller's transaction, if there is one, the job's writes are a savepoint."""
        if caller and caller.session:
            caller.session.flush()
        connection = caller.connection() if caller else None
        claim = Claim(0.0, 0, *job[:6], None, None, None, 1, 0, 0, None, 0.0)
        plan = handler_for(job.name, job.options)
        with self._holding(claim, plan.options.timeout or Defaults.timeout, connection) as admitted:
            run = self._new_run(claim, connection)
            if admitted:
                contextvars.copy_context().run(self._attempt, run, plan, connection)
        return run

    def _attempt(self, run: Run, plan: Handler, connection: Connection | None) -> None:
        about = (None, run.name, run.claim.queue, 1)
        lifecycle.announce(self._events, lifecycle.JobProcessing(*about))
        try:
            with self._as_job(run, connection):
                try:
                    self._performer.rebuild(run, plan)
                except ModelNotFoundError:
                    if plan.options.delete_when_missing_models:
                        return
                    raise
                self._performer.perform(run, plan)
            if run.error:
                raise run.error
        except Exception as error:
            hook_run = self._new_run(run.claim, connection)
            with self._as_job(hook_run, connection):
                hook_run.keeps_writes = self._performer.call_failed_hook(hook_run, plan, error)
            lifecycle.announce(self._events, lifecycle.JobFailed(*about, error))
            raise
        if run.outcome is Outcome.RELEASED:
            raise DispatchError(
                f"{run.name} was released ({run.reason or 'by itself'}), but it runs synchronously and has no queue to "
                "go back to. Dispatch it with QUEUE_CONNECTION=database."
            )
        lifecycle.announce(self._events, lifecycle.JobProcessed(*about))

    def _new_run(self, claim: Claim, connection: Connection | None) -> Run:
        def open_session(run: Run) -> Session:
            bind: Connection | Engine | None = connection
            if bind is None and can_suspend:
                bind = getattr(outer, "bind", None) or self._source.async_bind
            return self._source.job_session(bind, join_transaction_mode="create_savepoint")

        outer, can_suspend = job_scope.get(), bridge.can_suspend()
        if isinstance(outer, Run):
            return Run(claim, outer.worker_id, outer.clock, open_session)
        return Run(claim, None, Clock(), open_session)

    @contextmanager
    def _as_job(self, run: Run, connection: Connection | None) -> Iterator[None]:
        token = job_scope.set(run)
        try:
            with self._source.job_context() or nullcontext(), joining.block(run.session() if connection else None):
                try:
                    yield
                    if run.opened_session and run.keeps_writes:
                        commit_keeping_values(run.opened_session)
                finally:
                    run.close_session()
        finally:
            job_scope.reset(token)

    @contextmanager
    def _holding(self, claim: Claim, patience: float, connection: Connection | None) -> Iterator[bool]:
        """Hold the job's keys, like a worker would. Yields False if the job is dropped instead."""
        already_held = _held_keys.get() | _keys_of_enclosing_job()
        keys = [key for key in Guards.load(claim.guards).keys if key.number not in already_held]
        holder = -secrets.randbits(62)
        work = open_work.get(connection) if connection else None
        if keys and not self._wait_for(keys, holder, patience, _lingering.get(work) if work else None):
            yield False
            return
        token = _held_keys.set(already_held | {key.number for key in keys})
        try:
            yield True
        finally:
            _held_keys.reset(token)
            if keys:
                self._free_when_settled(holder, keys, open_work.get(connection) if connection else None)

    def _wait_for(self, keys: list[Key], holder: int, patience: float, replacing: dict[int, int] | None) -> bool:
        database, give_up_at = self._store.database, time.monotonic() + patience
        while busy := database.write(lambda c: self._store.keys.hold_without_job(c, holder, keys, patience, replacing)):
            if busy.drop:
                return False
            # The key's holder could not finish while this caller has SQLite's write lock.
            if time.monotonic() > give_up_at or database.held_connection():
                raise LockTimeoutError(
                    f"Another job holds the key [{busy.label}], so this one cannot run right now. A synchronous job "
                    "has no place in the key's line, and queued jobs go first. Queue it to have it take its turn."
                )
            bridge.sleep(_KEY_POLL_INTERVAL)
        return True

    def _free_when_settled(self, holder: int, keys: list[Key], work: Work | None) -> None:
        """Freed before the caller's commit, the next holder would read what this one has not committed yet."""

        def leave(connection: Connection) -> None:
            self._store.keys.lock(connection, (key.number for key in keys))
            self._store.keys.leave(connection, holder, keys, for_good=True)

        def free() -> None:
            try:
                self._store.database.write(leave)
                self._store.bell.ring()
            except DatabaseUnavailableError as error:  # Raising would make a commit that worked look failed.
                logger.warning("The key [%s] stays held until it expires. %s", keys[0].label, error)

        if work and work.has_writes():
            _lingering.setdefault(work, {}).update({key.number: holder for key in keys})
            work.when_settled.append(free)
        else:
            free()


# The holders, by key, that only wait for a transaction's end. A later job in that transaction may take their place.
_lingering: weakref.WeakKeyDictionary[Work, dict[int, int]] = weakref.WeakKeyDictionary()
_held_keys: contextvars.ContextVar[frozenset[int]] = contextvars.ContextVar("artisan_held_keys", default=frozenset())


def _keys_of_enclosing_job() -> set[int]:
    outer = job_scope.get()
    return {key.number for key in Guards.load(outer.claim.guards).keys} if isinstance(outer, Run) else set()
