"""Waiting for a connection or for SQLite's write lock: long, interruptible, and not on a job's clock."""

import logging
import sqlite3
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from artisan_py.errors import DatabaseUnavailableError
from artisan_py.model.scope import job_scope

# SQLite's own busy handler hears no signal, so it waits in slices this short.
BUSY_SLICE = 0.05
LOCK_PATIENCE = 120.0
_WARN_AFTER = 5.0
_NO_CLOCK = nullcontext()

logger = logging.getLogger("artisan_py")


def off_the_clock() -> AbstractContextManager[None]:
    scope = job_scope.get()
    return scope.off_the_clock() if scope else _NO_CLOCK


def is_busy(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def execute_when_free(
    cursor: Any, statement: str, on_busy: Callable[[], None] = lambda: None, parameters: object = ()
) -> None:
    """Run a SQLite statement that needs the write lock. `on_busy` may raise to end a hopeless wait."""
    started, warned = time.monotonic(), False
    while True:
        try:
            cursor.execute(statement, parameters)
            return
        except sqlite3.OperationalError as error:
            if not is_busy(error):
                raise
        on_busy()
        waited = time.monotonic() - started
        if waited > LOCK_PATIENCE:
            raise DatabaseUnavailableError(
                f"Another connection has held SQLite's write lock for over {LOCK_PATIENCE:.0f} s. "
                "Commit or roll back the transaction that holds it."
            )
        if waited > _WARN_AFTER and not warned:
            warned = True
            logger.warning("Waiting for SQLite's write lock, which another connection has held for %.0f s.", waited)
        # Switching to WAL reports a busy database at once, without the handler's pause.
        time.sleep(0.001)
