"""Hints that a job has ended, sent only if somebody waits for it: a NOTIFY makes commits queue up behind one lock.

A waiter shows itself by sharing an advisory lock, which leaves the job's row alone and ends with its connection.
"""

from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, Integer, Text, case, cast, func, select
from sqlalchemy import literal_column as sql

from artisan_py.storage.backends.postgres.wakeups import QUIET_AFTER_RING, PostgresWakeUps
from artisan_py.storage.backends.statements import constant
from artisan_py.storage.schema import Tables

_SPACE = constant(0x61727469)
# Jobs share locks, since the server has room for only a few thousand. A hint about another job costs one look.
_LOCKS = 1024


def announcing(tables: Tables, job_id: ColumnElement[int]) -> ColumnElement[int]:
    is_unwanted = func.pg_try_advisory_xact_lock(_SPACE, cast(job_id.op("&")(constant(_LOCKS - 1)), Integer))
    hint = cast(func.pg_notify(sql(f"'{_channel(tables)}'"), sql("''")), Text)
    return case((is_unwanted, job_id), (hint.is_(None), job_id), else_=job_id)


class EndingWakeUps(PostgresWakeUps):
    def __init__(self, tables: Tables, connection: Connection) -> None:
        super().__init__(_channel(tables), connection)
        self._connection, self._held, self._lacks_some = connection, set[int](), False

    def listen_for(self, job_ids: Collection[int]) -> None:
        if self._connection.info["pooled"]:
            return  # The lock would stay with some other client's connection.
        wanted = {job_id % _LOCKS for job_id in job_ids}
        for lock in self._held - wanted:
            self._connection.execute(select(func.pg_advisory_unlock_shared(_SPACE, constant(lock))))
        self._held &= wanted
        for lock in wanted - self._held:
            if self._connection.scalar(select(func.pg_try_advisory_lock_shared(_SPACE, constant(lock)))):
                self._held.add(lock)
        self._lacks_some = self._held != wanted

    def patience(self) -> float:
        """A lock that is not to be had is with a transaction that ends a job, and will send no hint."""
        return QUIET_AFTER_RING if self._lacks_some else super().patience()


def _channel(tables: Tables) -> str:
    return f"artisan_ends_{tables.jobs.name}"
