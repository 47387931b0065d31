"""The queue's database: its tables, its clock, and transactions of our own on it."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ParamSpec, TypeVar

from sqlalchemy import (
    CTE,
    URL,
    ColumnElement,
    Connection,
    Double,
    Engine,
    Select,
    Table,
    any_,
    func,
    literal_column,
    select,
)
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from artisan_py import bridge
from artisan_py.errors import ConfigurationError, DatabaseUnavailableError
from artisan_py.model.scope import connection_tag, job_scope
from artisan_py.orm.transactions import Work, autocommits, take_write_lock, work_of
from artisan_py.storage import migrate
from artisan_py.storage.backends import engines, urls
from artisan_py.storage.backends.statements import constant
from artisan_py.storage.schema import REVISION, State, Tables

P = ParamSpec("P")
T = TypeVar("T")

_CLOCKS = {
    # Times come back as tokens and cursors, and under `extra_float_digits = 0` only 15 digits survive the trip.
    "postgresql": "(round(date_part('epoch', statement_timestamp()) * 1e5) / 1e5)",
    "sqlite": "((julianday('now') - 2440587.5) * 86400.0)",
}
_BRIEF_LIMITS = select(
    func.set_config("lock_timeout", "500ms", True), func.set_config("idle_in_transaction_session_timeout", "3s", True)
)


class Database:
    def __init__(self, url: URL, prefix: str = "", memory: Engine | None = None) -> None:
        """`memory` is the engine of a SQLite database in memory, which no second engine could reach."""
        dialect = url.get_backend_name()
        migrate.require_supported(dialect)
        self.url = url
        self.is_postgres = dialect == "postgresql"
        self.in_memory = not self.is_postgres and not url.database
        self.tables = Tables(prefix)
        self.now: ColumnElement[float] = literal_column(_CLOCKS[dialect], Double)
        if self.in_memory:
            self.engine = memory or engines.memory_engine()
        self.identity = urls.identity(self.engine) if self.in_memory else urls.url_identity(url)
        self._ready = False
        self._ready_lock = threading.RLock()
        self._creator: Work | None = None

    @cached_property
    def engine(self) -> Engine:
        return engines.queue_engine(self.url)

    def describe(self) -> str:
        return urls.describe(self.url)

    def upsert(self, table: Table) -> Any:
        """An INSERT that has `on_conflict_do_update` and `on_conflict_do_nothing`."""
        if self.is_postgres:
            from sqlalchemy.dialects import postgresql

            return postgresql.insert(table)
        from sqlalchemy.dialects import sqlite

        return sqlite.insert(table)

    def is_running(self) -> ColumnElement[bool]:
        """If all jobs had one state at the last ANALYZE, SQLite would otherwise scan the table for any state."""
        running = self.tables.jobs.c.state == constant(State.RUNNING)
        return running if self.is_postgres else func.unlikely(running)

    def among(self, column: ColumnElement[Any], values: Select[Any]) -> ColumnElement[bool]:
        """`IN`, but always by looking each value up. Postgres could turn `IN` around and scan the column's table."""
        values = values.correlate(None)
        return column == any_(func.array(values.scalar_subquery())) if self.is_postgres else column.in_(values)

    def for_each(self, rows: CTE, values: Select[Any]) -> Select[Any]:
        """All that `values` gives for each of `rows`. As a join, the planner could begin at the wrong end."""
        values = values.correlate(rows)
        if self.is_postgres:
            return select(func.unnest(func.array(values.scalar_subquery()))).select_from(rows)
        listed = select(func.json_group_array(*values.subquery().c)).scalar_subquery()
        return select(func.json_each(listed).table_valued("value", joins_implicitly=True).c.value).select_from(rows)

    def write(self, operation: Callable[[Connection], T]) -> T:
        """Run `operation` in a transaction that commits at once, or in the caller's if that holds SQLite's lock."""
        if held := self.held_connection():
            return operation(held)
        return self.off_loop(self._write, operation)

    def write_briefly(self, operation: Callable[[Connection], T]) -> T:
        """`write` for a worker's upkeep, which must keep its heartbeats going.

        It neither waits long for a frozen worker's locks nor, if it freezes itself, keeps its own.
        """

        def limited(connection: Connection) -> T:
            if self.is_postgres:
                connection.execute(_BRIEF_LIMITS)
            return operation(connection)

        return self.write(limited)

    def read(self, operation: Callable[[Connection], T]) -> T:
        """Run `operation` outside any transaction, or in the caller's if that holds SQLite's lock."""
        if held := self.held_connection():
            return operation(held)
        return self.off_loop(self._read, operation)

    def off_loop(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        # An engine in memory may give each thread a database of its own.
        return function(*args, **kwargs) if self.in_memory else bridge.blocking(function, *args, **kwargs)

    def is_write_locked(self) -> bool:
        """Whether another connection holds SQLite's write lock."""
        if self.is_postgres or self.in_memory:
            return False
        try:
            self.read(lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE").close())
        except DatabaseUnavailableError:
            return True
        return False

    def held_connection(self) -> Connection | None:
        """The caller's connection, if it holds SQLite's write lock, so that no other could write."""
        if self.is_postgres:
            return None
        from artisan_py.orm import joining

        for caller in joining.lock_holders(self.identity):
            return self.adopt(caller.connection())
        return None

    def adopt(self, connection: Connection) -> Connection:
        """Make the caller's connection ready for our statements."""
        if self.is_postgres:
            if not self._ready:
                self.off_loop(self.require_tables)
            return connection
        if not connection.in_transaction():
            connection.begin()
        if not autocommits(connection):
            take_write_lock(connection)
        if not self._ready:
            work = work_of(connection)
            if migrate.upgrade(connection, self.tables):
                self._creator = work
            # Tables made in a transaction that is still open may yet be rolled back.
            self._ready = self._creator is not work
        return connection

    def migrate(self) -> bool:
        with self.translating_errors(), self.engine.connect() as connection:
            if migrate.stored_revision(connection, self.tables) == REVISION:
                return False
            with self.transaction(connection):
                return migrate.upgrade(connection, self.tables)

    def migrate_beside(self, connection: Connection) -> None:
        """Migrate in the transaction of `connection` if that is on this database, and otherwise at once."""
        if urls.identity(connection.engine) == self.identity:
            migrate.upgrade(connection, self.tables)
        else:
            self.migrate()

    def require_tables(self) -> None:
        if self._ready:
            return
        with self._ready_lock:
            if self._ready:
                return
            if not self.is_postgres:
                self.migrate()
            else:
                with self.translating_errors(), self.engine.connect() as connection:
                    if migrate.stored_revision(connection, self.tables) != REVISION:
                        raise ConfigurationError(
                            f"The queue's tables in {self.describe()} are missing or out of date. "
                            "Run `artisan-py migrate`."
                        )
            self._ready = True

    def connect(self) -> Connection:
        """A connection of our own. It autocommits outside `transaction`."""
        self.require_tables()
        with self.translating_errors():
            return self.engine.connect()

    @contextmanager
    def transaction(self, connection: Connection, worker_id: int | None = None) -> Iterator[None]:
        try:
            self.begin(connection, worker_id)
            yield
            connection.commit()
        except BaseException:
            connection.rollback()
            raise

    def begin(self, connection: Connection, worker_id: int | None = None) -> None:
        if not connection.in_transaction():
            connection.begin()
        if not self.is_postgres:
            take_write_lock(connection)
            return
        scope = job_scope.get()
        worker_id = worker_id or (scope.worker_id if scope else None)
        tag = f"; SET LOCAL application_name = '{connection_tag(worker_id)}'" if worker_id else ""
        # Our statements rely on seeing what was committed just before them, whatever the server's default is.
        driver: Any = connection.connection.driver_connection
        driver.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED{tag}", prepare=False)

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if translated := self.translate(error):
                raise translated from None
            raise

    def translate(self, error: Exception) -> Exception | None:
        """Our own error for a driver's, if it is about the database as a whole and not about one statement."""
        cause = error.orig if isinstance(error, DBAPIError) and error.orig else error
        driver: Any = self.engine.dialect.loaded_dbapi
        broken = driver.OperationalError | driver.InterfaceError | PoolTimeoutError
        if isinstance(cause, broken) or type(cause) is sqlite3.DatabaseError:
            reason = " ".join(str(cause).split())
            return DatabaseUnavailableError(f"The database {self.describe()} cannot be used: {reason}")
        return None

    def close(self) -> None:
        if "engine" in vars(self) and not self.in_memory:
            engines.dispose(self.engine)

    def _write(self, operation: Callable[[Connection], T]) -> T:
        with self.translating_errors(), self.connect() as connection, self.transaction(connection):
            return operation(connection)

    def _read(self, operation: Callable[[Connection], T]) -> T:
        with self.translating_errors(), self.connect() as connection:
            return operation(connection)
