"""Running a job in the code that dispatches it: `dispatch_sync`, and QUEUE_CONNECTION=sync."""

import contextvars
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from sqlalchemy import Connection, Engine
from sqlalchemy.orm import Session

from artisan_py import bridge
from artisan_py.errors import DispatchError
from artisan_py.model.flows import Occasion
from artisan_py.model.job import Claim, NewJob
from artisan_py.model.outcome import Outcome, Settlement
from artisan_py.model.scope import job_scope
from artisan_py.orm import joining
from artisan_py.orm.job.commit_guard import CommitGuard, commit_keeping_values
from artisan_py.orm.sources.source import SessionSource
from artisan_py.queue.run import failures
from artisan_py.queue.run.attempt import Attempts
from artisan_py.queue.run.handler import handler_for
from artisan_py.queue.run.run import Run
from artisan_py.queue.run.sync_keys import holding_keys
from artisan_py.storage.jobs.store import JobStore


class SyncRunner:
    def __init__(self, attempts: Attempts, store: JobStore, source: SessionSource) -> None:
        self._attempts, self._store, self._source = attempts, store, source

    def run_or_raise(self, job: NewJob, caller: joining.Caller | None, is_detached: bool = False) -> Any:
        run = self.run(Claim(0.0, 0, *job[:6]), caller, is_detached)
        if run.exception is not None:
            raise run.exception
        return run.result

    def run(self, claim: Claim, caller: joining.Caller | None, is_detached: bool = False) -> Run:
        """One attempt. Inside the caller's transaction, if there is one, the job's writes are a savepoint."""
        if caller and caller.session:
            caller.session.flush()
        connection = caller.connection() if caller else None
        run = _SyncRun(claim, self._store, self._source, connection)
        run.is_detached = is_detached
        patience = run.handler.options.timeout or failures.Defaults.timeout
        try:
            with holding_keys(self._store, claim, patience, connection) as admitted:
                if admitted:
                    contextvars.copy_context().run(self._attempt, run)
                else:
                    run.settlement = Settlement(claim, Outcome.SKIPPED, entered=False)
        except Exception as error:
            run.conclude(error)
        return run

    def _attempt(self, run: Run) -> None:
        self._attempts.make(run)
        if run.settlement.goes_back:
            raise DispatchError(
                f"{run.name} was released ({run.reason or 'by itself'}), but it runs synchronously and has no queue to "
                "go back to. Dispatch it with QUEUE_CONNECTION=database."
            )
        self._attempts.follow_up(run)


class _SyncRun(Run):
    _guard: CommitGuard | None = None
    is_detached = False

    def __init__(self, claim: Claim, store: JobStore, source: SessionSource, connection: Connection | None) -> None:
        # A link or member has an id only in this process's memory.
        super().__init__(claim._replace(id=0, attempts=1, started_at=0.0))
        self.handler, self.may_add_links = handler_for(claim.name, claim.options), bool(claim.id)
        self._source, self._connection, self._outer = source, connection, job_scope.get()
        self._store, self.databases = store, {source.identity, store.database.identity}
        self.worker_id = self._outer.worker_id if self._outer else None
        self._bind: Connection | Engine | None = connection
        if connection is None and bridge.can_suspend():
            self._bind = getattr(self._outer, "bind", None) or source.async_bind

    @property
    def occasion(self) -> Occasion:
        batch_id, caught = super().occasion
        return Occasion(batch_id, caught and caught._replace(job_id=None))

    def new_session(self) -> Session:
        session = self._source.job_session(self._bind, join_transaction_mode="create_savepoint")
        if self.held is not None and not self._connection:
            self._guard = CommitGuard(session, self._store, None, self)
        return session

    @contextmanager
    def surroundings(self) -> Iterator[None]:
        with self._source.job_context() or nullcontext(), joining.block(self.session() if self._connection else None):
            yield

    def off_the_clock(self) -> AbstractContextManager[None]:
        return self._outer.off_the_clock() if self._outer else nullcontext()

    def commit(self) -> None:
        children, transitions = self.settlement.children, None
        # Children go with their data: a job that commits by itself does not leave them to the job around it.
        if self._outer and self._outer.held is not None and not self._commits_by_itself():
            self._outer.held += children
            children = self.settlement.children = ()
        if self._guard:
            transitions = self._guard.commit_with(self.settlement)
        elif self.opened_session:
            commit_keeping_values(self.opened_session)
        if transitions:
            transitions.wake_workers()
            self.queued = transitions.queued
        elif children:
            self._store.change(lambda transitions: transitions.submit(children))

    def _commits_by_itself(self) -> bool:
        session = self.opened_session if self._guard else None
        return self.is_detached or bool(session and any(one.session is session for one in joining.writers(None)))

    def conclude(self, error: BaseException) -> None:
        if not isinstance(error, Exception):
            raise error
        self.exception = self.error or error
        self.settlement = Settlement(self.claim, Outcome.FAIL, self.entered, failure=failures.describe(self.exception))
