"""Sessions on the application's data, and the transaction that a dispatch joins. This is what `DB` offers."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

import artisan_py.orm.job.forks  # noqa: F401  (it registers what happens at a fork)
from artisan_py import bridge
from artisan_py.errors import DispatchError
from artisan_py.model.scope import job_scope
from artisan_py.orm import blocks, roles, write_lock
from artisan_py.orm.blocks import Block, Target
from artisan_py.orm.caller import (
    joining,
    late_import,
    listeners,  # noqa: F401  (they feed `tracking`)
    requests,
    subtasks,
    tracking,
)
from artisan_py.orm.caller.joining import Caller
from artisan_py.orm.caller.transactions import Work, autocommits, commits_each_statement, is_usable, work_of
from artisan_py.orm.engines import identifying
from artisan_py.orm.job.sharing import Sharing
from artisan_py.orm.sources.source import SessionSource
from artisan_py.storage import migrate
from artisan_py.storage.backends import urls
from artisan_py.storage.database import Database

T = TypeVar("T")


class Sessions:
    request_scope = requests.request_scope

    def __init__(self, source: SessionSource, database: Database) -> None:
        self.source = source
        self._database = database
        source.queue_identity = database.identity
        self._made_the_tables: Work | None = None
        if database.backend.has_one_writer:
            write_lock.queue_databases.add(database.identity)
            database.through_caller = self._through_caller
            database.is_locked_by_caller = lambda: bool(self._lock_holder(to_write=True))
            database.backend.before_waiting = partial(write_lock.refuse_hopeless_wait, database.identity)

    def engine(self) -> Engine:
        """The engine of the application's data."""
        return self.source.engine

    def session(self) -> Session:
        """The session of the enclosing `DB` block or job. Outside both, a new one that the caller commits."""
        return self._current() or self.source.new_session()

    def async_session(self) -> AsyncSession:
        """The same session as `session()`, for async code."""
        return self.source.as_async(self._current() or self.source.new_session(self.source.async_bind))

    def transaction(self) -> Block[Session, AsyncSession]:
        """Commit on leaving, or roll back on an error. Inside another block or a job it is a savepoint."""
        return Block(self._transaction, self.source.as_async)

    def join(self, session: Any) -> Block[None, None]:
        """Make every dispatch in the block part of `session`'s transaction. The caller commits it."""
        target = self._named(session)
        if not joining.explicit(target, self._database.identity) and not joining.explicit(target, self.source.identity):
            raise self._other_database(target)
        return Block(lambda is_async: blocks.lending(target), lambda nothing: None)

    def lend(self, is_async: bool) -> AbstractContextManager[object]:
        """A block for code that is handed a session and so will not commit it: the caller's, or else its own."""
        if blocks.lent() is not None or job_scope.get() is not None:
            return nullcontext()
        return self._loan(is_async)

    def caller(self, session: Any = None, carried: Sequence[Session] = ()) -> Caller | None:
        """The transaction that a dispatch belongs to, if any: on the queue's database, or else on the application's."""
        return self._caller_on([self._database.identity, self.source.identity], session, carried)

    def data_caller(self, session: Any = None, carried: Sequence[Session] = ()) -> Caller | None:
        """The transaction on the application's data in which a job that runs at once must do its work, if any."""
        return self._caller_on([self.source.identity], session, carried) or self._running_job(session)

    def commits_each_statement(self, caller: Caller) -> bool:
        """Such a connection is no transaction: a worker would see a job before its keys."""
        return caller.run(lambda connection: autocommits(connection) and commits_each_statement(connection))

    def on_queue(self, caller: Caller, operation: Callable[[Connection], T]) -> T:
        """Run our statements in the caller's transaction."""
        database = self._database

        def run(connection: Connection) -> T:
            work = work_of(connection)
            if database.backend.has_one_writer:
                write_lock.take(connection)
            if not database.has_tables and not database.backend.migrates_itself:
                database.off_loop(database.require_tables)
            elif not database.has_tables:
                if migrate.upgrade(connection, database.backend):
                    self._made_the_tables = work
                # Tables made in a transaction that is still open may yet be rolled back.
                database.has_tables = self._made_the_tables is not work
            with roles.as_the_queue(connection, database):
                return operation(connection)

        return caller.run(run)

    def in_turn(self, operation: Callable[..., T], *arguments: Any) -> T:
        """For what may write beside a job's session. Another task of the job must not take the one lock meanwhile."""
        scope = job_scope.get()
        shares_a_lock = scope and scope.held is not None and self._database.backend.has_one_writer
        # Whoever has the turn may be waiting for the lock that a session of the caller's own holds.
        if scope and shares_a_lock and not joining.holds_lock_itself(self._database.identity):
            return scope.in_turn(operation, *arguments)
        return operation(*arguments)

    def after_commit(self, callback: Callable[[], object], carried: Sequence[Session] = ()) -> None:
        """Call back when the caller's transaction commits, or at once if there is none."""
        if not subtasks.as_owner(self._leave_for_commit, callback, carried):
            callback()

    def after_settled(self, callback: Callable[[], object]) -> None:
        """Call back when the caller's uncommitted writes are committed or rolled back, or at once if there are none."""
        # Not for an owner's writes: tasks that take one lock in turn would wait for its commit, and it for them.
        enclosing = blocks.lent()
        for caller in joining.writers(None, [enclosing] if isinstance(enclosing, Session) else ()):
            caller.work().when_settled.append(callback)
            return
        callback()

    def _leave_for_commit(self, callback: Callable[[], object], carried: Sequence[Session]) -> bool:
        enclosing = blocks.lent()
        if enclosing is not None:
            late_import.catch_up([enclosing] if isinstance(enclosing, Session) else ())
            bind = joining.binds_of(enclosing)[0]
            caller: Caller | None = Caller(enclosing if isinstance(enclosing, Session) else None, bind, implicit=False)
        else:
            caller = _only(joining.writers(self.source.identity, carried) or joining.writers(None, carried))
            caller = caller or joining.begun(self.source.identity) or self._running_job(None)
        if caller is None or joining.is_detached(None):
            return False
        caller.run(lambda connection: work_of(connection).after_commit(callback))
        return True

    @contextmanager
    def _loan(self, is_async: bool) -> Iterator[None]:
        with subtasks.standing_in() as stand_down:
            if not (caller := self.data_caller()):
                stand_down()
            with blocks.lending(caller.session or caller.connection()) if caller else self._transaction(is_async):
                yield

    @contextmanager
    def _transaction(self, is_async: bool) -> Iterator[Session]:
        with ExitStack() as stack:
            if blocks.inherited():
                stack.enter_context(subtasks.standing_in())
            if (session := self._current()) is not None:
                with _savepoint(session):
                    yield session
                return
            session = self.source.ambient_session() or stack.enter_context(
                self.source.new_session(self.source.async_bind if is_async else None, expire_on_commit=False)
            )
            try:
                with blocks.lending(session):
                    yield session
                session.commit()
            except BaseException:
                session.rollback()
                raise

    def _caller_on(self, databases: list[object], session: Any, carried: Sequence[Session]) -> Caller | None:
        if joining.is_detached(session):
            return None
        target = blocks.lent() if session is None else self._named(session)
        if target is None and not carried and joining.is_in_none():
            return None
        named = target and next(filter(None, (joining.explicit(target, one) for one in databases)), None)
        if target and session is not None and not named:
            raise self._other_database(target)
        if named and not self.commits_each_statement(named):
            return named
        for database in dict.fromkeys(databases) if session is None else ():
            if writer := _only(joining.writers(database, carried)):
                return writer
            if (begun := joining.begun(database)) and not self.commits_each_statement(begun):
                return begun
        return None

    def _running_job(self, session: Any) -> Caller | None:
        """While its attempt lasts, a job is one transaction, whether it has written yet or not."""
        scope = job_scope.get()
        if scope is None or scope.held is None or session is not None or joining.is_detached(None):
            return None
        return joining.explicit(scope.session(), self.source.identity)

    def _named(self, session: Any) -> Target:
        """Its engine may reach our database by another route, which only a connection can show."""
        target = joining.as_target(session)
        if not joining.explicit(target, self._database.identity):
            for bind in joining.binds_of(target)[:1]:
                identifying.learn_now(bind)
        return target

    def _through_caller(self, operation: Callable[[Connection], T], otherwise: Callable[..., T], writes: bool) -> T:
        def run() -> T:
            if (holder := self._lock_holder(to_write=writes)) is None:
                reader = self._snapshot_holder() if writes else None
                return self._commit_through(reader, operation) if reader else otherwise(operation)
            caller, work = holder
            is_ours_alone = work.is_borrowed and not work.has_writes()
            result = self.on_queue(caller, operation)
            if is_ours_alone:
                work.forget_writes()
            return result

        if joining.is_in_none():
            return otherwise(operation)
        if writes:
            return subtasks.as_owner(lambda: self.in_turn(run))
        return subtasks.as_owner(run) if bridge.can_suspend() else run()

    def _lock_holder(self, *, to_write: bool) -> tuple[Caller, Work] | None:
        for caller, work in joining.open_transactions(self._database.identity):
            if write_lock.is_held_by(work):
                return (caller, work) if to_write or not joining.is_busy(caller.session) else None
            work.is_overtaken |= to_write
            # It may have begun with BEGIN IMMEDIATE, which only trying can tell.
            may_hold = to_write and write_lock.is_open(work) and self._database.is_write_locked()
            if may_hold and _takes_the_lock(caller):
                return caller, work
        return None

    def _snapshot_holder(self) -> Caller | None:
        """A transaction that has read in SQLite, and could not write after a commit beside it. It gets the lock."""
        for caller, work in joining.open_transactions(self._database.identity):
            is_at_risk = not work.is_jobs and write_lock.is_open(work)
            if is_at_risk and is_usable(caller.bind) and _takes_the_lock(caller):
                return caller
        return None

    def _commit_through(self, reader: Caller, operation: Callable[[Connection], T]) -> T:
        work = reader.work()
        try:
            result = self.on_queue(reader, operation)
        except BaseException:
            write_lock.end_underneath(work, "ROLLBACK")
            raise
        write_lock.commit_underneath(work)
        return result

    def _current(self) -> Session | None:
        target = blocks.lent()
        if isinstance(target, Connection):
            return self.source.new_session(bind=target, join_transaction_mode="rollback_only")
        scope = job_scope.get()
        return target or (scope.session() if scope else None)

    def _other_database(self, target: Target) -> DispatchError:
        binds = joining.binds_of(target)
        theirs = urls.describe(binds[0].engine.url) if binds else "no database"
        return DispatchError(
            f"That session is on {theirs}, which is neither the application's database nor the queue's, "
            f"{self._database.describe()}, so a job cannot follow its "
            "transaction. Point DATABASE_URL, or `sessions` in [tool.artisan], at the application's database."
        )


@contextmanager
def _savepoint(session: Session) -> Iterator[None]:
    sharing, bind = Sharing.of(session), joining.binds_of(session)[0]
    (sharing.on_its_loop if sharing else operator.call)(joining.require_usable, bind, "`async with DB.transaction():`")
    with tracking.managing(session), session.begin_nested(), blocks.lending(session):
        yield


def _takes_the_lock(caller: Caller) -> bool:
    return caller.run(lambda connection: write_lock.try_in_snapshot(work_of(connection)))


def _only(candidates: list[Caller]) -> Caller | None:
    if len(candidates) > 1:
        raise DispatchError(
            f"{len(candidates)} sessions have uncommitted writes here, and it is unclear which to join. "
            "Name one: dispatch(session=...) on the instance, or `with DB.join(session):`."
        )
    return candidates[0] if candidates else None
