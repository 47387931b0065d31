"""An engine whose connections all lie inside one open transaction, for a test that rolls everything back.

To SQLAlchemy each is a connection with transactions of its own. Underneath, a transaction is a savepoint. That is set
only at the first write, so that closing a session which has only read does not undo what others have committed since.
"""

import itertools
import re
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from sqlalchemy import Connection, Engine, NullPool
from sqlalchemy.exc import DontWrapMixin

from artisan_py import bridge
from artisan_py.errors import DispatchError
from artisan_py.orm import internals
from artisan_py.orm.engines import relay
from artisan_py.storage.backends import engines

_READ = re.compile(
    r"[\s(]*($|(SELECT|SHOW|PRAGMA|EXPLAIN|SET LOCAL application_name|WITH(?!.*\b(INSERT|UPDATE|DELETE)\b))\b)",
    re.IGNORECASE | re.DOTALL,
)
_CONTROL = re.compile(r"\s*(BEGIN|COMMIT|ROLLBACK(?! TO))\b( IMMEDIATE| EXCLUSIVE)?", re.IGNORECASE)
_IDLE, _IN_TRANSACTION = 0, 2  # libpq's states of a connection


class _Unusable(DontWrapMixin, DispatchError):
    pass


class Lender:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.driver: Any = connection.connection.driver_connection
        self.dbapi: Any = connection.connection.dbapi_connection
        if connection.dialect.is_async:
            self.dbapi = relay.Relayed(self.dbapi, self._run_async)
        self.lock = threading.RLock()
        self._numbers = itertools.count()
        self._savepoints: dict[str, bool] = {}
        """The oldest first, and whether each is still in use."""

    def engine(self, *, is_async: bool = False, is_queues: bool = False) -> Engine:
        """The queue's own connections keep what they do outside a BEGIN."""
        pool = NullPool(lambda: _Lent(self, is_queues))  # type: ignore[arg-type]
        engine = relay.with_pool(self.connection.engine, pool, is_async=is_async)
        engine.update_execution_options(**self.connection.get_execution_options())
        if is_queues:
            engine.update_execution_options(**{engines.UNTRACKED: True})
        return engine

    def set_savepoint(self) -> str:
        with self.lock:
            # SQLite's driver begins late, and the release of an outermost savepoint would commit.
            if self.connection.dialect.name == "sqlite" and not self.driver.in_transaction:
                self._execute("BEGIN")
            self._execute(f"SAVEPOINT {(name := f'artisan_{next(self._numbers)}')}")
            self._savepoints[name] = True
            return name

    def end_savepoint(self, name: str, *, keep: bool) -> None:
        with self.lock:
            if name not in self._savepoints:
                return
            if not keep:
                while next(reversed(self._savepoints)) != name:
                    self._savepoints.popitem()
                self._execute(f"ROLLBACK TO SAVEPOINT {name}")
            self._savepoints[name] = False
            # Releasing one would release those above it too.
            while self._savepoints and not next(reversed(self._savepoints.values())):
                self._execute(f"RELEASE SAVEPOINT {self._savepoints.popitem()[0]}")

    def close(self) -> None:
        """The outer transaction is ending, and its savepoints with it."""
        self._savepoints.clear()
        self.dbapi = _EndedConnection()

    def _execute(self, statement: str) -> None:
        cursor = self.dbapi.cursor()
        cursor.execute(statement)
        cursor.close()

    def _run_async(self, call: Callable[[], Any]) -> Any:
        if bridge.can_suspend():
            return call()
        if self.connection.dialect.driver == "asyncpg":
            raise _Unusable(
                "The test's transaction is on asyncpg, which only its own event loop can use. "
                "Use the async form, such as `await queue.awork()` or `await job.adispatch()`."
            )
        return relay.on_background_loop(call)


class _EndedConnection:
    def cursor(self, *_: object) -> None:
        raise _Unusable("The test's transaction has ended, and this session was inside it.")


class _Lent:
    """What SQLAlchemy takes for a connection of the driver's. Its isolation level is the test's, and stays so."""

    def __init__(self, lender: Lender, is_queues: bool) -> None:
        self.lender, self.savepoint, self._is_queues = lender, "", is_queues
        self._may_roll_back = not is_queues
        self.autocommit, self.isolation_level, self.total_changes = False, "", 0

    @property
    def in_transaction(self) -> bool:
        return bool(self.savepoint)

    def is_in_transaction(self) -> bool:
        return bool(self.savepoint)

    @property
    def info(self) -> object:
        return SimpleNamespace(transaction_status=_IN_TRANSACTION if self.savepoint else _IDLE)

    def cursor(self, *args: Any, **kwargs: Any) -> "_LentCursor":
        return _LentCursor(self, self.lender.dbapi.cursor(*args, **kwargs))

    def begin(self, *, at_once: bool) -> None:
        self._may_roll_back = True
        if at_once:
            self.require_savepoint()

    def require_savepoint(self) -> None:
        self.savepoint = self.savepoint or self.lender.set_savepoint()

    def commit(self) -> None:
        self.end(keep=True)

    def rollback(self) -> None:
        self.end(keep=not self._may_roll_back)

    def fail(self) -> None:
        if not self._may_roll_back:
            self.end(keep=False)

    close = terminate = rollback

    def set_isolation_level(self, level: object) -> None:
        pass

    set_autocommit = set_isolation_level

    def end(self, *, keep: bool) -> None:
        name, self.savepoint, self._may_roll_back = self.savepoint, "", not self._is_queues
        self.lender.end_savepoint(name, keep=keep)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.lender.dbapi, name)


class _LentCursor:
    _lent: _Lent
    _cursor: Any

    def __init__(self, lent: _Lent, cursor: Any) -> None:
        # Through the driver's own `connection`, a rollback would end the test's whole transaction.
        vars(self).update(_lent=lent, _cursor=cursor, connection=lent)

    def execute(self, statement: str, *args: Any, **kwargs: Any) -> "_LentCursor":
        lent = self._lent
        if control := _CONTROL.match(statement):
            if (word := control[1].upper()) == "BEGIN":
                lent.begin(at_once=bool(control[2]))
            else:
                lent.end(keep=word == "COMMIT")
            return self
        with lent.lender.lock:
            if lent.savepoint or not _READ.match(statement):
                self._write(self._cursor.execute, statement, *args, **kwargs)
                return self
            # On Postgres a read that fails would abort the test's whole transaction.
            savepoint, has_worked = lent.lender.set_savepoint(), False
            try:
                self._cursor.execute(statement, *args, **kwargs)
                has_worked = True
            finally:
                lent.lender.end_savepoint(savepoint, keep=has_worked)
        return self

    def executemany(self, *args: Any, **kwargs: Any) -> "_LentCursor":
        with self._lent.lender.lock:
            self._write(self._cursor.executemany, *args, **kwargs)
        return self

    def _write(self, execute: Callable[..., object], *args: Any, **kwargs: Any) -> None:
        self._lent.require_savepoint()
        try:
            execute(*args, **kwargs)
        except BaseException:
            self._lent.fail()
            raise
        # The driver's own count is of all that share the connection. Only whether it has moved is ever asked.
        self._lent.total_changes += not (
            _READ.match(args[0]) or args[0].startswith(("SAVEPOINT", "RELEASE", "ROLLBACK"))
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._cursor, name, value)

    def __iter__(self) -> Any:
        return iter(self._cursor.fetchone, None)


internals.fit_for_async_results(_LentCursor)
