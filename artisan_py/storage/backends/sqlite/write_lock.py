"""Waiting for SQLite's write lock: long, interruptible, and not on a job's clock."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Connection

from artisan_py import bridge
from artisan_py.model.scope import off_the_clock
from artisan_py.storage.backends import urls
from artisan_py.storage.backends.patience import WriteLockError, patience

T = TypeVar("T")

# SQLite's own busy handler hears no signal, so it waits in slices this short.
BUSY_SLICE = 0.05
LOCK_PATIENCE = 120.0
_WARN_AFTER = 5.0

gate = threading.Lock()
"""Held while the process forks, so that no thread takes the lock just then."""

logger = logging.getLogger("artisan_py")


def holds_write_lock(connection: Connection) -> bool:
    driver: Any = connection.connection.driver_connection
    return bool(driver.in_transaction)


def take_write_lock(connection: Connection, before_waiting: Callable[[], None]) -> None:
    """Begin a transaction as a writer. A plain BEGIN fails at once when it has to upgrade."""
    if holds_write_lock(connection):
        return
    cursor = connection.connection.cursor()
    begin = partial(cursor.execute, "BEGIN IMMEDIATE")
    # A connection to a database in memory may be bound to its thread.
    if connection.dialect.is_async or urls.sqlite_file(connection.engine.url) is None:
        when_free(begin, before_waiting if connection.dialect.is_async else lambda: None)
    else:
        bridge.blocking(when_free, begin, before_waiting)
    cursor.close()


def break_write_lock(connection: Connection) -> bool:
    """Roll back what another thread has written here, and let it write no more. Says whether that was possible."""
    pooled = connection.connection
    driver = pooled.driver_connection
    pooled.invalidate(soft=True)  # From here on the pool lends it to nobody else.
    if pooled.is_valid and isinstance(driver, sqlite3.Connection):
        driver.interrupt()
        driver.execute("PRAGMA query_only = ON")
        driver.rollback()
        return True
    return False


def when_free(statement: Callable[[], T], before_waiting: Callable[[], None] = lambda: None) -> T:
    """Run a statement that needs the write lock. `before_waiting` may raise to end a hopeless wait."""
    started, warned = time.monotonic(), False
    with off_the_clock():
        while True:
            with gate:
                pass
            try:
                return statement()
            except sqlite3.OperationalError as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
            before_waiting()
            waited = time.monotonic() - started
            if waited > (limit := patience.get() or LOCK_PATIENCE):
                raise WriteLockError(
                    f"Another connection has held SQLite's write lock for over {limit:.0f} s. "
                    "Commit or roll back the transaction that holds it."
                )
            if waited > _WARN_AFTER and not warned:
                warned = True
                logger.warning("Waiting for SQLite's write lock, which another connection has held for %.0f s.", waited)
            # Switching to WAL reports a busy database at once, without the handler's pause.
            bridge.sleep(0.001)
