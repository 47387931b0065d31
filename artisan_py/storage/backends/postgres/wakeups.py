"""Idle workers on Postgres hear of new jobs through LISTEN and NOTIFY."""

import math
import time
from typing import Any

from sqlalchemy import Connection

from artisan_py.storage.backends.backend import WakeUps
from artisan_py.storage.backends.descriptors import readable
from artisan_py.storage.schema import Tables

# NOTIFY makes commits queue up behind one lock, so a producer rings at most this often. After each hint a worker
# looks again at growing intervals, which finds the jobs that were not rung for, or not yet committed.
QUIET_AFTER_RING = 0.002
_POOLED_INTERVAL = 0.25


def channel(tables: Tables) -> str:
    return f"artisan_{tables.jobs.name}"


class PostgresWakeUps(WakeUps):
    hints_mean_work, retry_after = True, _POOLED_INTERVAL

    def __init__(self, channel: str, connection: Connection) -> None:
        driver: Any = connection.connection.driver_connection
        self._driver = driver
        # Whatever was rung for before this connection listened has been missed.
        self._heard = True
        self._heard_at = time.monotonic()
        # Behind a pooler LISTEN succeeds and delivers nothing.
        self._longest = _POOLED_INTERVAL if connection.info["pooled"] else math.inf
        if not connection.info["pooled"]:
            self._driver.add_notify_handler(self._hear)
            self._driver.execute(f'LISTEN "{channel}"')

    def patience(self) -> float:
        return max(QUIET_AFTER_RING, min(time.monotonic() - self._heard_at, self._longest))

    def before_looking(self) -> None:
        if self._heard:
            self._heard, self._heard_at = False, time.monotonic()

    def wait(self, timeout: float, interrupt: int) -> bool:
        connection = self._driver.pgconn
        if not self._heard and readable([connection.socket, interrupt], timeout):
            connection.consume_input()
            while connection.notifies():
                self._heard = True
        return self._heard

    def _hear(self, notification: object) -> None:
        self._heard = True
