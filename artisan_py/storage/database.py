"""The queue's database: its tables, its clock, and transactions of our own on it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ParamSpec, Protocol, TypeVar

from sqlalchemy import URL, ColumnElement, Connection, Engine, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from artisan_py import bridge
from artisan_py.errors import ConfigurationError, DatabaseBusyError, DatabaseUnavailableError
from artisan_py.model.scope import job_scope
from artisan_py.storage import migrate
from artisan_py.storage.backends import engines, urls
from artisan_py.storage.backends.choice import backend_for
from artisan_py.storage.backends.statements import OwnConnection, constant
from artisan_py.storage.schema import REVISION, State, Tables

P = ParamSpec("P")
T = TypeVar("T")

_BRIEF_WAIT = 0.5


class ThroughCaller(Protocol):
    """Where one writer keeps all others out, the ORM layer runs an operation in the caller's transaction if need be."""

    def __call__(self, operation: Callable[[Connection], T], otherwise: Any, writes: bool) -> T: ...


class Database:
    def __init__(
        self,
        url: URL,
        prefix: str = "",
        memory: Engine | None = None,
        sign_in: engines.SignIn | None = None,
        identity: object = None,
    ) -> None:
        """`memory` is the engine of a database in memory, which no second engine could reach.

        `sign_in` is the application's way to connect, which outranks the URL.
        """
        self.url, self.tables, self._sign_in = url, Tables(prefix, url.get_backend_name()), sign_in
        self.backend = backend_for(url, self.tables)
        self.now = self.backend.now
        self.in_memory = urls.is_in_memory(url)
        if self.in_memory:
            self.engine = memory or engines.memory_engine()
        self.identity = urls.identity(self.engine) if self.in_memory else identity or engines.own_identity(url)
        self.through_caller: ThroughCaller = lambda operation, otherwise, writes: otherwise(operation)
        self.is_locked_by_caller: Callable[[], bool] = lambda: False
        self.has_tables = False
        self._lock = threading.RLock()

    @cached_property
    def engine(self) -> Engine:
        engine = engines.queue_engine(self.url, self._sign_in)
        urls.identify(engine, self.identity)
        return engine

    def describe(self) -> str:
        return urls.describe(self.url)

    def current_time(self) -> float:
        return self.read(lambda connection: connection.execute(select(self.now)).scalar_one())

    def is_running(self) -> ColumnElement[bool]:
        return self.backend.rarely(self.tables.jobs.c.state == constant(State.RUNNING))

    def read(self, operation: Callable[[Connection], T]) -> T:
        """Run `operation` outside any transaction, or in the caller's if that holds the write lock."""
        return self.through_caller(operation, self._read, False)

    def write(self, operation: Callable[[Connection], T]) -> T:
        """Run `operation` in a transaction that commits at once, or in the caller's if that holds the write lock."""
        return self.through_caller(operation, self.write_apart, True)

    def write_apart(self, operation: Callable[[Connection], T]) -> T:
        """`write` in a transaction of its own, from a caller that does not hold the write lock."""

        def transact(connection: Connection) -> T:
            with self.transaction(connection):
                return operation(connection)

        return self.off_loop(self._use, transact)

    def write_briefly(self, operation: Callable[[Connection], T]) -> T:
        """`write` for a worker's upkeep, which must neither wait for a frozen worker's locks nor keep its own."""

        def limited(connection: Connection) -> T:
            self.backend.limit_waits(connection, _BRIEF_WAIT)
            return operation(connection)

        return self.write(limited)

    def write_alone(self, statement: Callable[[Connection], T]) -> T:
        """`write` for one prepared statement, which needs no transaction, from a caller that is in none."""
        if self.in_memory:
            return self.write(statement)
        if bridge.can_suspend():
            return bridge.blocking(self.write_alone, statement)
        return self._use(lambda connection: self.backend.run_alone(lambda: statement(connection)))

    def off_loop(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        # An engine in memory may give each thread a database of its own.
        return function(*args, **kwargs) if self.in_memory else bridge.blocking(function, *args, **kwargs)

    def is_write_locked(self) -> bool:
        """Whether another connection keeps all writers out."""
        if not self.backend.has_one_writer or self.in_memory:
            return False
        try:
            self._read(lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE").close())
        except DatabaseUnavailableError:
            return True
        return False

    def find_tables(self, connection: Connection) -> None:
        self.backend.find_tables(connection, self.backend.search_path(connection))

    def stored_revision(self) -> str | None:
        with self.translating_errors(), self.engine.connect() as connection:
            self.find_tables(connection)
            return migrate.stored_revision(connection, self.tables)

    def migrate(self) -> bool:
        if self.stored_revision() == REVISION:
            return False
        with self.translating_errors(), self.engine.connect() as connection, self.transaction(connection):
            return migrate.upgrade(connection, self.backend)

    def require_tables(self) -> None:
        with self._lock:
            if self.has_tables:
                return
            if self.backend.migrates_itself:
                self.migrate()
            elif self.stored_revision() != REVISION:
                raise ConfigurationError(
                    f"The queue's tables in {self.describe()} (schema {self.tables.schema}) are missing or out of "
                    "date. Run `artisan-py migrate`."
                )
            self.has_tables = True

    def connect(self) -> Connection:
        """A connection of our own. It autocommits outside `transaction`."""
        self.require_tables()
        with self.translating_errors():
            return self.engine.connect() if self.in_memory else OwnConnection(self.engine)

    @contextmanager
    def transaction(self, connection: Connection, worker_id: int | None = None) -> Iterator[None]:
        scope = job_scope.get()
        try:
            if not connection.in_transaction():
                connection.begin()
            self.backend.begin(connection, worker_id or (scope.worker_id if scope else None))
            yield
            connection.commit()
        except BaseException:
            connection.rollback()
            raise

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if translated := self.translate(error):
                raise translated from None
            raise

    def translate(self, error: BaseException) -> Exception | None:
        """Our own error for a driver's, if it is about the database as a whole and not about one statement."""
        cause = error.orig if isinstance(error, DBAPIError) and error.orig else error
        driver: Any = self.engine.dialect.loaded_dbapi
        broken = driver.OperationalError | driver.InterfaceError | PoolTimeoutError
        if isinstance(cause, broken) or self.backend.is_outage(cause):
            is_busy = isinstance(cause, PoolTimeoutError) or self.backend.is_out_of_room(cause)
            kind, reason = DatabaseBusyError if is_busy else DatabaseUnavailableError, " ".join(str(cause).split())
            return kind(f"The database {self.describe()} cannot be used: {reason}")
        return None

    def is_drivers(self, error: BaseException) -> bool:
        return isinstance(error, DBAPIError | self.engine.dialect.loaded_dbapi.Error)

    def close(self) -> None:
        if "engine" in vars(self) and not self.in_memory:
            self.engine.dispose()

    @cached_property
    def _spare(self) -> engines.SpareConnection:
        return engines.SpareConnection(self.engine)

    def _read(self, operation: Callable[[Connection], T]) -> T:
        return self.off_loop(self._use, operation)

    def _use(self, operation: Callable[[Connection], T]) -> T:
        if self.in_memory:
            # All threads share its one connection.
            with self._lock, self.translating_errors(), self.connect() as own:
                return operation(own)
        if not self.has_tables:
            self.require_tables()
        connection = None
        try:
            result = operation(connection := self._spare.take())
        except BaseException as error:
            translated = self.translate(error)
            if connection is not None:
                if translated:
                    connection.invalidate()  # After a failover it leads to a server that only reads.
                connection.close()
            if translated:
                raise translated from None
            raise
        self._spare.keep(connection)
        return result
