"""Running a job in the code that dispatches it: `dispatch_sync`, and QUEUE_CONNECTION=sync."""

import contextvars
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import Session

from artisan_py import bridge
from artisan_py.errors import DispatchError
from artisan_py.model.flows import Occasion
from artisan_py.model.job import Claim, NewJob
from artisan_py.model.outcome import Outcome, Settlement
from artisan_py.model.parcel import Parcel
from artisan_py.model.scope import job_scope
from artisan_py.orm import blocks, internals
from artisan_py.orm.caller import joining, tracking
from artisan_py.orm.caller.transactions import Work, open_work, work_of
from artisan_py.orm.fair_lock import FairLock
from artisan_py.orm.job.commit_guard import CommitGuard, commit_keeping_values
from artisan_py.orm.job.sharing import Sharing, hold_for_job
from artisan_py.orm.sources.source import SessionSource
from artisan_py.queue.run import failures
from artisan_py.queue.run.attempt import Attempts
from artisan_py.queue.run.handler import handler_for
from artisan_py.queue.run.run import Run
from artisan_py.queue.run.sync_keys import holding_keys
from artisan_py.storage.jobs.store import JobStore

T = TypeVar("T")


class SyncRunner:
    def __init__(self, attempts: Attempts, store: JobStore, source: SessionSource) -> None:
        self._attempts, self._store, self._source = attempts, store, source

    def run_or_raise(self, job: NewJob, caller: joining.Caller | None) -> Run:
        run = self.run(Claim(0.0, 0, *job[:6]), caller)
        if run.exception is not None:
            raise run.exception
        return run

    def run(self, claim: Claim, caller: joining.Caller | None) -> Run:
        """One attempt. Inside the caller's transaction, if there is one, the job's writes are a savepoint."""
        run = (_RunInJob if caller and caller.is_a_job else _SyncRun)(claim, self._store, self._source)
        patience = run.handler.options.timeout or failures.Defaults.timeout
        with run.inside(caller):
            try:
                with holding_keys(self._store, claim, patience, run.callers_work) as admitted:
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
    _connection: Connection | None = None

    def __init__(self, claim: Claim, store: JobStore, source: SessionSource) -> None:
        # A link or member has an id only in this process's memory.
        super().__init__(claim._replace(id=0, attempts=1, started_at=0.0))
        self.handler, self.may_add_links = handler_for(claim.name, claim.options), bool(claim.id)
        self._source, self._outer = source, job_scope.get()
        self._store, self.databases = store, {source.identity, store.database.identity}
        self.worker_id = self._outer.worker_id if self._outer else None
        self._engine: Engine | None = None
        if bridge.can_suspend():
            self._engine = getattr(self._outer, "bind", None) or source.async_bind

    @property
    def parent_id(self) -> int | None:
        return self._outer.parent_id if self._outer else None

    @property
    def occasion(self) -> Occasion:
        batch_id, caught = super().occasion
        return Occasion(batch_id, caught and caught._replace(job_id=None))

    @contextmanager
    def inside(self, caller: joining.Caller | None) -> Iterator[None]:
        self._connection = _flushed(caller) if caller else None
        yield

    def callers_work(self) -> Work | None:
        return open_work.get(self._connection) if self._connection else None

    def new_session(self) -> Session:
        session = self._source.job_session(self._connection or self._engine, join_transaction_mode="create_savepoint")
        if self.held is not None and not self._connection:
            self._guard = CommitGuard(session, self._store, None, self)
        return session

    @contextmanager
    def surroundings(self) -> Iterator[None]:
        with self._source.job_context() or nullcontext(), blocks.lending(self._joined_session()):
            yield

    def in_turn(self, operation: Callable[..., T], *arguments: Any) -> T:
        self.session()  # That is how it comes to stand on its dispatcher's transaction, which may hold the lock.
        return super().in_turn(operation, *arguments)

    def off_the_clock(self) -> AbstractContextManager[None]:
        return self._outer.off_the_clock() if self._outer else nullcontext()

    def commit(self) -> None:
        children, transitions = self.settlement.children, None
        if self._guard:
            transitions = self._guard.commit_with(self.settlement)
        elif self.opened_session:
            commit_keeping_values(self.opened_session)
        if transitions:
            transitions.wake_workers()
            self.queued = transitions.queued
        elif children:
            self._start(children)

    def _start(self, children: Sequence[Parcel]) -> None:
        self._store.change(lambda transitions: transitions.submit(children))

    def _joined_session(self) -> Session | None:
        """The session in whose transaction the job's dispatches are stored, if they are not held."""
        if self._connection and (sharing := Sharing.of(self.session())):
            sharing.holds_children = False
        return self.opened_session if self._connection else None

    def conclude(self, error: BaseException) -> None:
        if not isinstance(error, Exception):
            raise error
        self.exception = self.exception or self.error or error  # What broke the session breaks the follow-up too.
        self.settlement = Settlement(self.claim, Outcome.FAIL, self.entered, failure=failures.describe(self.exception))


class _RunInJob(_SyncRun):
    """It has the outer job's session to itself from its first use of the database, and leaves that job its children."""

    @contextmanager
    def inside(self, caller: joining.Caller | None) -> Iterator[None]:
        sharing = Sharing.of(caller and caller.session)
        assert caller and sharing
        self._caller, self._sharing, self._borrowing = caller, sharing, FairLock()
        with sharing.promised() as self._level:
            try:
                yield
            finally:
                if self._connection and (work := open_work.get(self._connection)):
                    work.lent_at = work.lent_at[:-1]

    def callers_work(self) -> Work | None:
        return super().callers_work() or next(iter(tracking.works_of(self._caller.session)), None)

    def session(self) -> Session:
        if self.opened_session is None:
            self._borrowing.take()  # Two of the job's tasks may come first.
            try:
                self._connection = self._connection or self._borrow()
            finally:
                self._borrowing.give_back()
            self.loop = self._sharing.loop
        return super().session()

    def new_session(self) -> Session:
        session = super().new_session()
        event.listen(session, "after_commit", self._at_checkpoint)
        return session

    def _borrow(self) -> Connection:
        if not self._level.is_open:
            self._sharing.enter(self._level)
        connection = self._sharing.on_its_loop(_flushed, self._caller)
        work = work_of(connection)
        work.lent_at += (work.depth + 1,)
        return connection

    def _at_checkpoint(self, session: Session) -> None:
        if self.held and not session.in_nested_transaction():
            self._start(self.held)
            self.held.clear()

    def _start(self, children: Sequence[Parcel]) -> None:
        if self._outer and self._outer.held is not None:
            hold_for_job(self._outer, children)
        else:  # That job has ended meanwhile, and left this one behind.
            super()._start(children)

    def _joined_session(self) -> Session | None:
        return self.session() if self.held is None else None


def _flushed(caller: joining.Caller) -> Connection:
    # A flush that fails would roll the caller's transaction back.
    joining.require_usable(
        caller.bind,
        "`await job.adispatch()` or, to run it at once, `await session.run_sync(lambda _: job.dispatch_sync())`",
    )
    if caller.session and not internals.is_flushing(caller.session):
        caller.session.flush()
    return caller.connection()
