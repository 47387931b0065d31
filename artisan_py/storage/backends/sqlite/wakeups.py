"""Idle workers on SQLite see every commit, so producers need tell them nothing."""

import math
import os
import time
from typing import Any

from sqlalchemy import Connection

from artisan_py.storage.backends.backend import WakeUps
from artisan_py.storage.backends.descriptors import readable
from artisan_py.storage.backends.sqlite.file_watch import FileWatch

_SHORTEST_POLL, _LONGEST_POLL = 0.001, 0.02
_WATCH_AFTER = 0.01


class SqliteWakeUps(WakeUps):
    """Polls `data_version`, less often the longer nothing stirs. A write to the log brings the short pauses back."""

    hints_mean_work, retry_after = False, 0.0

    def __init__(self, file: str, connection: Connection) -> None:
        self._cursor: Any = connection.connection.cursor()
        self._version: object = None
        self._log = FileWatch(f"{os.path.realpath(file)}-wal")
        self._stirred_at = time.monotonic()

    def patience(self) -> float:
        return math.inf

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
            if readable([interrupt, *self._log.descriptors], min(pause, until - now)):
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
