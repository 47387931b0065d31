"""The transaction in which a test wraps everything. While it is open, the queue and its jobs work inside it."""

from collections.abc import Callable
from contextlib import ExitStack

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import Session, SessionTransaction

from artisan_py.model.scope import job_scope
from artisan_py.orm import internals
from artisan_py.orm.caller.transactions import open_work, work_of
from artisan_py.orm.engines.lending import Lender
from artisan_py.orm.sources.source import SessionSource
from artisan_py.storage.backends import urls
from artisan_py.storage.database import Database


class OuterTransaction:
    def __init__(self, source: SessionSource, database: Database, engine: Engine | None) -> None:
        """`engine` is the test's, on which such a transaction is looked for."""
        self._source, self._database, self._engine = source, database, engine
        self.connection: Connection | None = None
        self._undo = ExitStack()
        event.listen(Session, "after_transaction_create", self._on_session_begin)

    def close(self) -> None:
        event.remove(Session, "after_transaction_create", self._on_session_begin)
        self._leave()

    def find(self) -> Connection | None:
        """One that the test has begun on a connection. That of a session, or of a mere query, wraps nothing."""
        if self.connection or self._engine is None:
            return self.connection
        begun = [work.live_connection() for work in list(open_work.values()) if work.is_explicit]
        return next((one for one in begun if one and self._is_on_the_engine(one)), None)

    def enter(self, connection: Connection | None) -> None:
        if connection is None or self.connection:
            return
        self.connection, lender, database = connection, Lender(connection), self._database
        # It stands for the database from now on, so no dispatch or event must wait for its commit.
        work_of(connection).end(committed=False)
        self._lent, own = lender.engine(is_async=connection.dialect.is_async), lender.engine(is_queues=True)
        self._undo.callback(lender.close)
        self._replace(self._source, engine=lender.engine(), async_bind=lender.engine(is_async=True))
        self._replace(database, engine=own, in_memory=True, backend=database.backend.on_lent_connection())
        for session in internals.all_sessions():
            for transaction in internals.transactions_of(session):
                internals.forget_connection(transaction, connection)
                self._redirect(session, transaction)
        when_it_ends(connection, lambda committed: self._leave() if self.connection is connection else None)

    def _leave(self) -> None:
        self.connection = None
        self._undo.close()

    def _replace(self, part: object, **attributes: object) -> None:
        state = vars(part)
        self._undo.callback(state.update, {name: state[name] for name in attributes.keys() & state.keys()})
        for name in attributes:
            self._undo.callback(state.pop, name)
        state.update(attributes)

    def _is_on_the_engine(self, connection: Connection) -> bool:
        return self._engine is not None and urls.identity(connection.engine) is urls.identity(self._engine)

    def _on_session_begin(self, session: Session, transaction: SessionTransaction) -> None:
        if session.join_transaction_mode == "create_savepoint" and job_scope.get() is None:
            self.enter(self.find())
        if self.connection:
            self._redirect(session, transaction)

    def _redirect(self, session: Session, transaction: SessionTransaction) -> None:
        """A session on the test's connection gets transactions of its own, which end as they would in production."""
        internals.choose_binds(transaction, lambda bind: self._lent if bind is self.connection else bind)
        if session.bind is self.connection:
            self._undo.callback(setattr, session, "bind", session.bind)
            session.bind = self._lent


def when_it_ends(connection: Connection, callback: Callable[[bool], None]) -> None:
    """Call back once, just before the transaction ends, with whether it commits."""
    waiting = [callback]

    def end(committed: bool) -> None:
        if waiting:
            waiting.pop()(committed)

    event.listen(connection, "commit", lambda _: end(True))
    event.listen(connection, "rollback", lambda _: end(False))
