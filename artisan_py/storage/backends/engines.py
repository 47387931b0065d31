"""Our own engines: durable, safe behind PgBouncer, and safe across `fork`."""

import os
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import ArgumentError, DisconnectionError, NoSuchModuleError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.pool import (
    AsyncAdaptedQueuePool,
    ConnectionPoolEntry,
    NullPool,
    PoolProxiedConnection,
    QueuePool,
    StaticPool,
)

from artisan_py import bridge
from artisan_py.errors import ConfigurationError, DatabaseBusyError
from artisan_py.model.scope import off_the_clock
from artisan_py.storage.backends import urls
from artisan_py.storage.backends.descriptors import readable
from artisan_py.storage.backends.postgres import login
from artisan_py.storage.backends.postgres.identity import PostgresIdentity
from artisan_py.storage.backends.postgres.urls import refuse_unknown_options
from artisan_py.storage.backends.sqlite.write_lock import BUSY_SLICE, when_free
from artisan_py.storage.backends.statements import OwnConnection

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

SignIn = login.SignIn

# Execution options that tell our engines from the application's.
OURS = "artisan_engine"
UNTRACKED = "artisan_untracked"

_POOL_PATIENCE = 120
_DEAD_PEER_LIMITS = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "15000",
}

_our_engines: WeakSet[Engine] = WeakSet()
_sqlite_file_engines: WeakSet[Engine] = WeakSet()


class JobPoolTimeoutError(DatabaseBusyError, PoolTimeoutError):
    """Other jobs kept all connections of our pool."""


class _JobPool(QueuePool):
    def connect(self) -> PoolProxiedConnection:
        with off_the_clock():
            try:
                return super().connect()
            except PoolTimeoutError as error:
                raise JobPoolTimeoutError(f"{error.args[0]}. Raise QUEUE_POOL_SIZE.") from None


class _AsyncJobPool(_JobPool, AsyncAdaptedQueuePool):
    pass


def session_engine(url: URL, pool_size: int) -> Engine:
    """For the sessions that jobs and `DB` hand out."""
    return _prepare(_create(create_engine, url, poolclass=_JobPool, **_pool_limits(url, pool_size)))


def async_session_engine(url: URL, pool_size: int) -> "AsyncEngine":
    """For the sessions of `async def` jobs. It belongs to one event loop."""
    from sqlalchemy.ext.asyncio import create_async_engine

    if url.get_backend_name() == "sqlite":
        url = url.set(drivername="sqlite+aiosqlite")
    engine: AsyncEngine = _create(create_async_engine, url, poolclass=_AsyncJobPool, **_pool_limits(url, pool_size))
    _prepare(engine.sync_engine)
    return engine


def queue_engine(url: URL, sign_in: SignIn | None = None) -> Engine:
    """For our own short statements. Its connections autocommit unless a transaction is begun by hand."""
    if not _is_sqlite(url):
        url = (url.set(query={}) if sign_in else url).update_query_dict({"client_encoding": "utf8"})
    engine = _create(create_engine, url, pool_size=5, max_overflow=-1 if _is_sqlite(url) else 10, pool_timeout=120)
    engine.update_execution_options(**{UNTRACKED: True})
    if not _is_sqlite(url):
        event.listen(engine, "connect", _autocommit)
        event.listen(engine, "connect", _require_unicode)
    if sign_in:
        login.follow(engine, sign_in)
    return _prepare(engine)


def own_identity(url: URL) -> object:
    """For a database that the settings name. We may connect to that, to tell whether another URL leads there too."""
    identity = urls.url_identity(url)

    def connect(known: PostgresIdentity) -> None:
        engine = _create(create_engine, url, poolclass=NullPool)
        with closing(engine.raw_connection()) as connection:
            known.learn(connection)

    if isinstance(identity, PostgresIdentity):
        identity.connect = partial(bridge.blocking, connect, identity)
    return identity


def takes_the_short_way(engine: Engine) -> bool:
    """For an engine that only we use: whether its connections can be `OwnConnection`s. It is made fit for that."""
    if engine.dialect.driver not in ("pysqlite", "psycopg") or engine.dialect.is_async:
        return False
    if not _is_sqlite(engine.url):
        event.listen(engine.pool, "connect", _detect_pooler)
    return True


def memory_engine() -> Engine:
    return create_engine("sqlite://", poolclass=StaticPool, connect_args={"check_same_thread": False})


def watch_for_forks(engine: Engine) -> None:
    if _is_sqlite(engine.url) and not engine.dialect.is_async and urls.sqlite_file(engine.url):
        _sqlite_file_engines.add(engine)


class SpareConnection:
    """Keeps a connection checked out between uses. A check-out and its return cost a quarter of a dispatch."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._is_remote = engine, not _is_sqlite(engine.url)
        self._kept: list[Connection] = []
        self._process = os.getpid()
        event.listen(engine, "engine_disposed", self._close)

    def take(self) -> Connection:
        try:
            connection = self._kept.pop()
        except IndexError:
            return OwnConnection(self._engine)
        if self._is_remote and _was_closed(connection.connection.dbapi_connection):
            connection.invalidate()
            connection.close()
            return OwnConnection(self._engine)
        return connection

    def keep(self, connection: Connection) -> None:
        if self._kept:
            connection.close()
        else:
            connection.rollback()
            self._kept.append(connection)

    def _close(self, engine: Engine) -> None:
        with suppress(IndexError):
            while True:
                connection = self._kept.pop()
                # In a forked child the socket is the parent's, and must not be spoken to.
                if self._process == os.getpid():
                    connection.invalidate()
        self._process = os.getpid()


def _is_sqlite(url: URL) -> bool:
    return url.get_backend_name() == "sqlite"


def _pool_limits(url: URL, size: int) -> dict[str, Any]:
    return {"pool_size": size, "max_overflow": -1 if _is_sqlite(url) else 0, "pool_timeout": _POOL_PATIENCE}


def _create(factory: Any, url: URL, **options: Any) -> Any:
    if _is_sqlite(url):
        Path(url.database or "").parent.mkdir(parents=True, exist_ok=True)
        options["connect_args"] = {"timeout": BUSY_SLICE, "isolation_level": None, "check_same_thread": False}
    try:
        if url.get_backend_name() == "postgresql":
            refuse_unknown_options(url, urls.describe(url))
            return factory(
                url.update_query_dict({**_DEAD_PEER_LIMITS, **url.query}), execution_options={OURS: True}, **options
            )
        return factory(url, execution_options={OURS: True}, **options)
    except (ImportError, NoSuchModuleError) as error:
        advice = "pip install 'psycopg[binary]', as the extra [postgres] does" if "psycopg" in url.drivername else error
        raise ConfigurationError(f"The driver for {urls.describe(url)} is missing: {advice}.") from None
    except ArgumentError as error:
        raise ConfigurationError(f"The URL {urls.describe(url)} cannot be used: {error}") from None


def _prepare(engine: Engine) -> Engine:
    _our_engines.add(engine)
    watch_for_forks(engine)
    if _is_sqlite(engine.url):
        event.listen(engine, "connect", _make_durable)
    elif engine.dialect.driver == "psycopg":
        event.listen(engine, "connect", _detect_pooler)
        event.listen(engine, "checkout", _refuse_closed_connection)
    return engine


def _make_durable(connection: Any, record: ConnectionPoolEntry) -> None:
    cursor = connection.cursor()
    when_free(lambda: cursor.execute("PRAGMA journal_mode=WAL"))
    when_free(lambda: cursor.execute("PRAGMA synchronous=FULL"))
    cursor.close()


def _autocommit(connection: Any, record: ConnectionPoolEntry) -> None:
    connection.autocommit = True


def _require_unicode(connection: Any, record: ConnectionPoolEntry) -> None:
    """A key or an error's message may hold any character, and an outcome that cannot be stored repeats its job."""
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        raise ConfigurationError(
            f"The database [{connection.info.dbname}] has the encoding {encoding}, and the queue needs UTF8. "
            "Create one with `createdb -E UTF8 -T template0`, and name it in QUEUE_DATABASE_URL."
        )


def _detect_pooler(connection: Any, record: ConnectionPoolEntry) -> None:
    """Behind a pooler the next statement may reach another backend, which lacks this one's prepared statements."""
    driver: Any = record.driver_connection
    cursor = connection.cursor()
    cursor.execute("SELECT pg_backend_pid()")
    record.info["pooled"] = cursor.fetchone()[0] != driver.info.backend_pid
    connection.rollback()
    if record.info["pooled"]:
        driver.prepare_threshold = None


def _refuse_closed_connection(connection: Any, record: ConnectionPoolEntry, proxy: PoolProxiedConnection) -> None:
    if _was_closed(record.driver_connection):
        raise DisconnectionError


def _was_closed(driver: Any) -> bool:
    """An idle connection has something to read only when the server has ended it. This costs no round trip."""
    return bool(driver.closed) or readable([driver.fileno()], 0)


def _close_idle_sqlite_connections() -> None:
    # A child inherits SQLite's belief that it holds the parent's file locks. It then never takes its own, and the
    # parent's exit deletes the write-ahead log under it.
    for engine in list(_sqlite_file_engines):
        engine.dispose()


def _leave_connections_to_parent() -> None:
    for engine in list(_our_engines):
        engine.dispose(close=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_idle_sqlite_connections, after_in_child=_leave_connections_to_parent)
