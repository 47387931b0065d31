"""Sessions on the application's data, and the transaction that a dispatch joins. This is what `DB` offers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

from sqlalchemy import Connection, Engine
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from artisan_py.errors import DispatchError
from artisan_py.model.scope import job_scope
from artisan_py.orm import joining, late_import, tracking
from artisan_py.orm.blocks import Block
from artisan_py.orm.joining import Caller
from artisan_py.orm.source import SessionSource
from artisan_py.orm.transactions import Work, autocommits, refuse_own_lock, work_of
from artisan_py.storage import migrate
from artisan_py.storage.backends import urls
from artisan_py.storage.database import Database


class Sessions:
    request_scope = staticmethod(tracking.request_scope)

    def __init__(self, source: SessionSource, database: Database) -> None:
        self.source = source
        self._database = database
        source.queue_identity = database.identity
        self._made_the_tables: Work | None = None
        if database.backend.has_one_writer:
            database.held_connection = self._held_connection
            database.backend.before_waiting = partial(refuse_own_lock, database.identity)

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
        target = joining.as_target(session)
        if not joining.explicit(target, self._database.identity) and not joining.explicit(target, self.source.identity):
            raise self._other_database(target)
        return Block(lambda is_async: joining.block(target), lambda nothing: None)

    def lend(self, is_async: bool) -> AbstractContextManager[object]:
        """A block for code that is handed a session and so will not commit it: the caller's, or else its own."""
        if joining.enclosing_block() is not None or job_scope.get() is not None:
            return nullcontext()
        if caller := self.data_caller():
            return joining.block(caller.session or caller.connection())
        return self._transaction(is_async)

    def caller(self, session: Any = None, carried: Sequence[Session] = ()) -> Caller | None:
        """The transaction on the queue's database that a dispatch must join, if any."""
        return self._caller_on(self._database.identity, session, carried)

    def queue_connection(self, caller: Caller) -> Connection:
        """The caller's connection, made ready for our statements."""
        database, connection = self._database, caller.begun_connection()
        if not autocommits(connection):
            database.backend.join(connection)
        if not database.has_tables and not database.backend.migrates_itself:
            database.off_loop(database.require_tables)
        elif not database.has_tables:
            work = work_of(connection)
            if migrate.upgrade(connection, database.backend):
                self._made_the_tables = work
            # Tables made in a transaction that is still open may yet be rolled back.
            database.has_tables = self._made_the_tables is not work
        return connection

    def data_caller(self, session: Any = None, carried: Sequence[Session] = ()) -> Caller | None:
        """The transaction on the application's data in which a job that runs at once must do its work, if any."""
        return self._caller_on(self.source.identity, session, carried)

    def after_commit(self, callback: Callable[[], object], carried: Sequence[Session] = ()) -> None:
        """Call back when the caller's transaction commits, or at once if there is none."""
        enclosing = joining.enclosing_block()
        if enclosing is not None:
            late_import.catch_up([enclosing] if isinstance(enclosing, Session) else ())
            bind = joining.binds_of(enclosing)[0]
            caller: Caller | None = Caller(enclosing if isinstance(enclosing, Session) else None, bind, implicit=False)
        else:
            caller = _only(joining.writers(self.source.identity, carried) or joining.writers(None, carried))
        if caller is None:
            callback()
        else:
            work = work_of(caller.begun_connection())
            work.when_committed.append((work.depth, callback))

    def after_settled(self, callback: Callable[[], object]) -> None:
        """Call back when the caller's uncommitted writes are committed or rolled back, or at once if there are none."""
        enclosing = joining.enclosing_block()
        for caller in joining.writers(None, [enclosing] if isinstance(enclosing, Session) else ()):
            work_of(caller.begun_connection()).when_settled.append(callback)
            return
        callback()

    @contextmanager
    def _transaction(self, is_async: bool) -> Iterator[Session]:
        session = self._current()
        if session is not None:
            joining.require_usable(joining.binds_of(session)[0], "`async with DB.transaction():`")
            with tracking.managing(session), joining.block(session), session.begin_nested():
                yield session
            return
        with ExitStack() as stack:
            session = self.source.ambient_session() or stack.enter_context(
                self.source.new_session(self.source.async_bind if is_async else None, expire_on_commit=False)
            )
            try:
                with joining.block(session):
                    yield session
                session.commit()
            except BaseException:
                session.rollback()
                raise

    def _caller_on(self, database: object, session: Any, carried: Sequence[Session]) -> Caller | None:
        if session is not None:
            target = joining.as_target(session)
            if caller := joining.explicit(target, database):
                return caller
            raise self._other_database(target)
        enclosing = joining.enclosing_block()
        if enclosing is not None and (caller := joining.explicit(enclosing, database)):
            return caller
        return _only(joining.writers(database, carried))

    def _held_connection(self) -> Connection | None:
        return next(map(self.queue_connection, joining.lock_holders(self._database.identity)), None)

    def _current(self) -> Session | None:
        target = joining.enclosing_block()
        if isinstance(target, Connection):
            return self.source.new_session(bind=target, join_transaction_mode="rollback_only")
        scope = job_scope.get()
        return target or (scope.session() if scope else None)

    def _other_database(self, target: joining.Target) -> DispatchError:
        binds = joining.binds_of(target)
        theirs = urls.describe(binds[0].engine.url) if binds else "no database"
        return DispatchError(
            f"That session is on {theirs}, but the queue is in {self._database.describe()}, so a job cannot join its "
            "transaction. Point DATABASE_URL, or `sessions` in [tool.artisan], at the application's database."
        )


def _only(candidates: list[Caller]) -> Caller | None:
    if len(candidates) > 1:
        raise DispatchError(
            f"{len(candidates)} sessions have uncommitted writes here, and it is unclear which to join. "
            "Name one: dispatch(session=...) on the instance, or `with DB.join(session):`."
        )
    return candidates[0] if candidates else None
