"""Jobs that have failed: retrying them and deleting them, a chunk at a time.

Walks over the table select their condition and do not filter by it. As a filter it would tempt the planner to another
index, and to sort all the matches again for each chunk.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, case, delete, false, func, insert, select
from sqlalchemy.exc import StatementError

from artisan_py.model.job import Guards, NewJob
from artisan_py.storage.flows import batches
from artisan_py.storage.jobs.settle import Settler
from artisan_py.storage.reports.failures import matching
from artisan_py.storage.reports.job import LARGEST_ID

_CHUNK = 500
_KEPT = ("queue", "name", "payload", "options", "context", "guards", "batch_id", "chain_id")

Condition = ColumnElement[bool]


@dataclass
class RetryReport:
    retried: int = 0
    duplicates: list[int] = field(default_factory=list)
    """Unique jobs that stay failed, because their twin is queued."""
    refused: dict[int, str] = field(default_factory=dict)
    """Rows that stay failed because the jobs table would not take them, and why."""


class FailedJobs:
    """The selectors are those of `matching`."""

    def __init__(self, settler: Settler) -> None:
        self._store = settler.store
        self._database = settler.store.database
        self._failed = failed = self._database.tables.failed_jobs
        self._window = case((failed.c.retry_until > failed.c.created_at, failed.c.retry_until - failed.c.created_at))

    def retry(
        self,
        ids: Iterable[int] | None = None,
        *,
        queue: str | None = None,
        batch_id: str | None = None,
        name: str | None = None,
        exception: str | None = None,
    ) -> RetryReport:
        """Queue the jobs again under their ids and in that order, with counters and `retry_until` starting afresh."""
        chosen = matching(
            self._database, queue=queue, batch_id=batch_id, name=name, exception=exception
        ) & self._older_than(0)
        report = RetryReport()

        def retry(chunk: list[int]) -> None:
            try:
                retried, duplicates = self._change(chunk, chosen, self._requeue)
            except (StatementError, OverflowError) as error:
                if len(chunk) == 1:
                    report.refused[chunk[0]] = str(getattr(error, "orig", error)).partition("\n")[0]
                else:
                    retry(chunk[: len(chunk) // 2])
                    retry(chunk[len(chunk) // 2 :])
            else:
                report.retried += retried
                report.duplicates += duplicates

        for chunk in self._chunks(ids, chosen):
            retry(chunk)
        return report

    def forget(
        self,
        ids: Iterable[int] | None = None,
        *,
        queue: str | None = None,
        batch_id: str | None = None,
        name: str | None = None,
        exception: str | None = None,
        older_than: float = 0,
    ) -> int:
        """Delete the jobs, if they failed at least `older_than` seconds ago, and return how many there were."""
        chosen = matching(self._database, queue=queue, batch_id=batch_id, name=name, exception=exception)
        chosen &= self._older_than(older_than)
        return sum(self._change(chunk, chosen, self._discard) for chunk in self._chunks(ids, chosen))

    def _older_than(self, seconds: float) -> Condition:
        """The moment is fixed now, so that a job which fails again meanwhile is left alone."""
        failed_at = self._failed.c.failed_at
        latest = self._rows(select(self._database.now - seconds if seconds else func.max(failed_at)))[0][0]
        return false() if latest is None else failed_at <= latest

    def _chunks(self, ids: Iterable[int] | None, chosen: Condition) -> Iterator[list[int]]:
        """The ids that match, in ascending order."""
        key = self._failed.c.id
        for rows in self._walk(select(key, chosen.label("chosen")).order_by(key), ids):
            if chunk := [row.id for row in rows if row.chosen]:
                yield chunk

    def _walk(self, rows: Any, ids: Iterable[int] | None) -> Iterator[Sequence[Row[Any]]]:
        key, after = self._failed.c.id, 0
        if ids is None:
            while found := self._rows(rows.where(key > after).limit(_CHUNK)):
                yield found
                after = found[-1].id
        else:
            possible = sorted({job_id for job_id in ids if 0 < job_id <= LARGEST_ID})
            for start in range(0, len(possible), _CHUNK):
                yield self._rows(rows.where(key.in_(possible[start : start + _CHUNK])))

    def _change(self, ids: list[int], chosen: Condition, change: Callable[[Connection, Sequence[Any]], Any]) -> Any:
        failed = self._failed
        # Whoever locks a row second finds it gone, so two retries cannot both queue it.
        locking = select(failed.c.id, failed.c.batch_id, failed.c.chain_id, failed.c.guards, chosen.label("chosen"))
        locking = locking.where(failed.c.id.in_(ids)).order_by(failed.c.id).with_for_update()
        result = self._database.write(
            lambda connection: change(connection, [row for row in connection.execute(locking) if row.chosen])
        )
        self._store.bell.ring()
        return result

    def _requeue(self, connection: Connection, rows: Sequence[Any]) -> tuple[int, list[int]]:
        uniques = (Guards.load(row.guards).unique for row in rows)
        self._store.keys.lock(connection, (unique.number for unique in uniques if unique))
        duplicates = []
        for is_guarded, run in itertools.groupby(rows, key=lambda row: row.guards is not None):
            if is_guarded:
                duplicates += [row.id for row in run if not self._insert_guarded(connection, row.id)]
            else:
                self._insert_plain(connection, [row.id for row in run])
        retried = [row for row in rows if row.id not in duplicates]
        self._delete(connection, retried)
        batches.after_retry(connection, self._store, _tied(retried))
        return len(retried), duplicates

    def _insert_guarded(self, connection: Connection, job_id: int) -> bool:
        failed = self._failed
        stored = select(*(failed.c[name] for name in _KEPT), self._window.label("retry_for"))
        job = NewJob(**connection.execute(stored.where(failed.c.id == job_id)).one()._asdict())
        return self._store.insert(connection, job, job_id) is not None

    def _insert_plain(self, connection: Connection, ids: list[int]) -> None:
        failed, now = self._failed, self._database.now
        copies = select(failed.c.id, *(failed.c[name] for name in _KEPT), now, now, now + self._window)
        columns = ["id", *_KEPT, "created_at", "available_at", "retry_until"]
        jobs = self._database.tables.jobs
        connection.execute(insert(jobs).from_select(columns, copies.where(failed.c.id.in_(ids))))

    def _discard(self, connection: Connection, rows: Sequence[Any]) -> int:
        self._delete(connection, rows)
        batches.after_forget(connection, self._store, _tied(rows))
        return len(rows)

    def _delete(self, connection: Connection, rows: Sequence[Any]) -> None:
        ids, statuses = [row.id for row in rows], self._database.tables.job_statuses
        connection.execute(delete(self._failed).where(self._failed.c.id.in_(ids)))
        connection.execute(delete(statuses).where(statuses.c.job_id.in_(ids)))

    def _rows(self, statement: Any) -> Sequence[Row[Any]]:
        return self._database.read(lambda connection: connection.execute(statement).all())


def _tied(rows: Sequence[Any]) -> list[tuple[int, str | None, str | None]]:
    return [(row.id, row.batch_id, row.chain_id) for row in rows if row.batch_id or row.chain_id]
