"""Jobs that have failed: reading them, retrying them and deleting them, a chunk at a time.

Walks over the table select their condition and do not filter by it. As a filter it would tempt the planner to another
index, and to sort all the matches again for each chunk.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, and_, case, delete, false, func, insert, select, true, tuple_
from sqlalchemy.exc import StatementError

from artisan_py.model.job import Guards, NewJob, storable
from artisan_py.payload import display_name
from artisan_py.storage.flows import batches
from artisan_py.storage.jobs.settle import Settler
from artisan_py.storage.reports.job import LARGEST_ID

_CHUNK = 500
_KEPT = ("queue", "name", "payload", "options", "context", "guards", "batch_id", "chain_id")

Cursor = tuple[float, int]
Condition = ColumnElement[bool]


class FailedJob(NamedTuple):
    """Without its payload and traceback, which `lookup.find_job` has."""

    id: int
    failed_at: float
    queue: str
    name: str
    exception: str
    message: str
    attempts: int
    batch_id: str | None

    @property
    def cursor(self) -> Cursor:
        return self.failed_at, self.id


class FailureGroup(NamedTuple):
    name: str
    exception: str
    queue: str
    jobs: int
    last_failed_at: float


@dataclass
class RetryReport:
    retried: int = 0
    duplicates: list[int] = field(default_factory=list)
    """Unique jobs that stay failed, because their twin is queued."""
    refused: dict[int, str] = field(default_factory=dict)
    """Rows that stay failed because the jobs table would not take them, and why."""


class FailedJobs:
    """Selectors narrow each other, and with none every failed job is meant. `name` is a class's stored or bare name."""

    def __init__(self, settler: Settler) -> None:
        self._store = settler.store
        self._database = settler.store.database
        self._failed = failed = self._database.tables.failed_jobs
        self._window = case((failed.c.retry_until > failed.c.created_at, failed.c.retry_until - failed.c.created_at))

    def page(self, limit: int = 50, *, after: Cursor | None = None, **selectors: str | None) -> list[FailedJob]:
        """Newest first. `after` is the `cursor` of the last job on the page before."""
        newest = self._newest(after).where(self._matching(**selectors)).limit(limit)
        return [FailedJob._make(row) for row in self._rows(newest)]

    def stream(self, **selectors: str | None) -> Iterator[FailedJob]:
        """Newest first. No transaction stays open while the reader takes its time."""
        chosen, after = self._matching(**selectors), None
        while rows := self._rows(self._newest(after).add_columns(chosen.label("chosen")).limit(_CHUNK)):
            yield from (FailedJob._make(row[:-1]) for row in rows if row.chosen)
            after = rows[-1].failed_at, rows[-1].id

    def count(self, **selectors: str | None) -> int:
        counting = select(func.count()).select_from(self._failed).where(self._matching(**selectors))
        return int(self._rows(counting)[0][0])

    def groups(self) -> list[FailureGroup]:
        """By class, exception and queue, the latest failure first. It reads only an index."""
        failed = self._failed
        kind, latest = (failed.c.name, failed.c.exception, failed.c.queue), func.max(failed.c.failed_at)
        grouping = select(*kind, func.count(), latest).group_by(*kind).order_by(latest.desc())
        return [FailureGroup._make(row) for row in self._rows(grouping)]

    def missing(self, ids: Iterable[int]) -> list[int]:
        """Those of the ids that no failed job has."""
        wanted = list(dict.fromkeys(ids))
        found = {job_id for chunk in self._chunks(wanted, true()) for job_id in chunk}
        return [job_id for job_id in wanted if job_id not in found]

    def within(self, ranges: Iterable[range]) -> list[int]:
        """The ids in the ranges that failed jobs have."""
        return [job_id for ids in ranges for chunk in self._chunks(ids, true()) for job_id in chunk]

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
        chosen = self._matching(queue=queue, batch_id=batch_id, name=name, exception=exception) & self._older_than(0)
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
        chosen = self._matching(queue=queue, batch_id=batch_id, name=name, exception=exception)
        chosen &= self._older_than(older_than)
        return sum(self._change(chunk, chosen, self._discard) for chunk in self._chunks(ids, chosen))

    def _matching(self, *, name: str | None = None, **columns: str | None) -> Condition:
        failed = self._failed
        conditions = [failed.c[key] == storable(text, 10_000) for key, text in columns.items() if text is not None]
        if name is not None:
            stored = [row[0] for row in self._rows(select(failed.c.name).distinct())]
            names = [one for one in stored if name in (one, display_name(one))]
            conditions.append(failed.c.name.in_(names) if names else false())
        return and_(true(), *conditions)

    def _older_than(self, seconds: float) -> Condition:
        """The moment is fixed now, so that a job which fails again meanwhile is left alone."""
        failed_at = self._failed.c.failed_at
        latest = self._rows(select(self._database.now - seconds if seconds else func.max(failed_at)))[0][0]
        return false() if latest is None else failed_at <= latest

    def _newest(self, after: Cursor | None) -> Any:
        failed = self._failed
        newest = select(*(failed.c[name] for name in FailedJob._fields))
        if after is not None:
            newest = newest.where(tuple_(failed.c.failed_at, failed.c.id) < after)
        return newest.order_by(failed.c.failed_at.desc(), failed.c.id.desc())

    def _chunks(self, ids: Iterable[int] | None, chosen: Condition) -> Iterator[list[int]]:
        """The ids that match, in ascending order."""
        key = self._failed.c.id
        for rows in self._walk(select(key, chosen.label("chosen")).order_by(key), ids):
            if chunk := [row.id for row in rows if row.chosen]:
                yield chunk

    def _walk(self, rows: Any, ids: Iterable[int] | None) -> Iterator[Sequence[Row[Any]]]:
        """A `range` is never spelled out."""
        key = self._failed.c.id
        if ids is None or (isinstance(ids, range) and ids.step == 1):
            bounds = range(1, LARGEST_ID + 1) if ids is None else ids
            after, last = (max(0, min(bound - 1, LARGEST_ID)) for bound in (bounds.start, bounds.stop))
            while found := self._rows(rows.where(key > after).limit(_CHUNK)) if after < last else ():
                yield [row for row in found if row.id <= last]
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
