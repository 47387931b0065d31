"""Hints that there may be new work. Polling is the truth: a lost hint costs time, never a job."""

import math
import os
import time
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, func, select

from artisan_py.errors import DatabaseUnavailableError
from artisan_py.storage.backends import engines
from artisan_py.storage.backends.sqlite.file_watch import FileWatch
from artisan_py.storage.database import Database

# NOTIFY makes commits queue up behind one lock, so a producer rings at most this often. After each hint a worker
# looks again at growing intervals, which finds the jobs that were not rung for, or not yet committed.
QUIET_AFTER_RING = 0.002
_SHORTEST_POLL, _LONGEST_POLL = 0.001, 0.02
_WATCH_AFTER = 0.01
_POOLED_INTERVAL = 0.25


def channel(database: Database) -> str:
    return f"artisan_{database.tables.jobs.name}"


class Bell:
    """The producers' side. SQLite needs none: its workers see every commit."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._quiet_until = 0.0

    def is_due(self) -> bool:
        """Whether to ring now. Saying yes starts a quiet spell."""
        now = time.monotonic()
        if not self._database.is_postgres or now < self._quiet_until:
            return False
        self._quiet_until = now + QUIET_AFTER_RING
        return True

    def ring(self) -> None:
        if self.is_due():
            notify = select(func.pg_notify(channel(self._database), ""))
            with suppress(DatabaseUnavailableError):
                self._database.read(lambda connection: connection.execute(notify).close())


class PostgresListener:
    def __init__(self, database: Database, connection: Connection) -> None:
        driver: Any = connection.connection.driver_connection
        self._driver = driver
        # Whatever was rung for before this connection listened has been missed.
        self._heard = True
        self._heard_at = time.monotonic()
        # Behind a pooler LISTEN succeeds and delivers nothing.
        self._longest = _POOLED_INTERVAL if connection.info["pooled"] else math.inf
        if not connection.info["pooled"]:
            self._driver.add_notify_handler(self._hear)
            self._driver.execute(f'LISTEN "{channel(database)}"')

    def patience(self) -> float:
        """How long the next wait may last before the worker looks without a hint."""
        return max(QUIET_AFTER_RING, min(time.monotonic() - self._heard_at, self._longest))

    def retry_after(self) -> float:
        """How long to wait before claiming a due job that was locked."""
        return _POOLED_INTERVAL

    def before_looking(self) -> None:
        if self._heard:
            self._heard, self._heard_at = False, time.monotonic()

    def wait(self, timeout: float, interrupt: int) -> bool:
        """Wait until there is a hint, `interrupt` is readable or the time is up. Says whether there was a hint."""
        connection = self._driver.pgconn
        if not self._heard and engines.readable([connection.socket, interrupt], timeout):
            connection.consume_input()
            while connection.notifies():
                self._heard = True
        return self._heard

    def close(self) -> None:
        """It has nothing but the connection."""

    def _hear(self, notification: object) -> None:
        self._heard = True


class SqliteListener:
    """Polls `data_version`, less often the longer nothing stirs. A write to the log brings the short pauses back."""

    def __init__(self, database: Database, connection: Connection) -> None:
        self._cursor: Any = connection.connection.cursor()
        self._version: object = None
        self._log = FileWatch(f"{os.path.realpath(database.url.database or '')}-wal")
        self._stirred_at = time.monotonic()

    def patience(self) -> float:
        return math.inf

    def retry_after(self) -> float:
        return 0.0

    def before_looking(self) -> None:
        self._version = self._read_version()
        if not self._log.descriptors:
            self._stirred_at = time.monotonic()

    def wait(self, timeout: float, interrupt: int) -> bool:
        until = time.monotonic() + timeout
        while (now := time.monotonic()) < until:
            quiet_for = now - self._stirred_at
            if quiet_for > _WATCH_AFTER:
                self._log.set()
            # A commit shows only some time after its write, so the watch alone would miss it.
            pause = min(max(quiet_for / 4, _SHORTEST_POLL), math.inf if self._log.descriptors else _LONGEST_POLL)
            if engines.readable([interrupt, *self._log.descriptors], min(pause, until - now)):
                if not self._log.has_fired():
                    return False
                self._stirred_at = time.monotonic()
                self._wait_for_sync()
            if self._read_version() != self._version:
                self._stirred_at = time.monotonic()
                return True
        return False

    def close(self) -> None:
        self._log.close()

    def _wait_for_sync(self) -> None:
        """The writer's sync may take far less than the millisecond to which `poll` rounds up."""
        until = time.monotonic() + _SHORTEST_POLL
        while self._read_version() == self._version and time.monotonic() < until:
            time.sleep(_SHORTEST_POLL / 10)

    def _read_version(self) -> object:
        return self._cursor.execute("PRAGMA data_version").fetchall()
