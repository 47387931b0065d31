"""Jobs that have failed: retrying them and deleting them, a chunk at a time.

Walks over the table select their condition and do not filter by it. As a filter it would tempt the planner to another
index, and to sort all the matches again for each chunk.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Row, case, delete, false, func, select
from sqlalchemy.exc import StatementError

from artisan_py.model.guards import Guards
from artisan_py.model.job import NewJob, could_be_id
from artisan_py.model.outcome import CANCELLATION
from artisan_py.storage import chunks
from artisan_py.storage.flows import advancing
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.jobs.transitions import Transitions
from artisan_py.storage.reports.failures import has_failed, matching
from artisan_py.storage.schema import DESCRIPTION

T = TypeVar("T")
Condition = ColumnElement[bool]


@dataclass
class RetryReport:
    retried: int = 0
    duplicates: list[int] = field(default_factory=list)
    """Unique jobs that stay failed, because their twin is queued."""
    refused: dict[int, str] = field(default_factory=dict)
    """Rows that stay failed because the jobs table would not take them, and why."""
    reopened: bool = False
    """Of a batch: whether it was cancelled."""
    skipped: int = 0
    """Of a batch: the skipped members and links that are pending again."""


class FailedJobs:
    """The selectors are those of `matching`. A cancelled job is taken only by its id, or with its batch."""

    def __init__(self, store: JobStore) -> None:
        self._store, self._database = store, store.database
        self._failed = failed = self._database.tables.failed_jobs
        self._window = case((failed.c.retry_until > failed.c.created_at, failed.c.retry_until - failed.c.created_at))

    def retry(self, ids: Iterable[int] | None = None, fresh: bool = False, /, **selectors: str | None) -> RetryReport:
        """Queue the jobs again under their ids and in that order, with counters and `retry_until` starting afresh.

        They resume after their last finished steps, unless they are `fresh`.
        """
        chosen = self._chosen(ids, selectors) & self._older_than(0)
        report = RetryReport()

        def retry(chunk: list[int]) -> None:
            try:
                retried, duplicates = self._change(chunk, chosen, partial(self._requeue, fresh=fresh))
            except (StatementError, self._database.engine.dialect.loaded_dbapi.Error) as error:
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

    def retry_batch(self, batch_id: str) -> RetryReport:
        """Lift the batch's cancellation, and queue its failed members again, then its skipped ones.

        If this is cut short, the batch queues the other skipped ones whenever it runs out of pending jobs.
        """
        store = self._store
        reopened = self._database.write(lambda connection: store.batches.reopen(connection, batch_id))
        report = self.retry(batch_id=batch_id)
        requeued = iter(lambda: store.change(lambda transitions: store.batches.requeue_some(transitions, batch_id)), 0)
        report.reopened, report.skipped = reopened, sum(requeued)
        return report

    def forget(self, ids: Iterable[int] | None = None, *, older_than: float = 0, **selectors: str | None) -> int:
        """Delete the jobs, if they failed at least `older_than` seconds ago, and return how many there were."""
        chosen = self._chosen(ids, selectors) & self._older_than(older_than)
        return sum(self._change(chunk, chosen, self._discard) for chunk in self._chunks(ids, chosen))

    def _chosen(self, ids: Iterable[int] | None, selectors: dict[str, str | None]) -> Condition:
        chosen = matching(self._database, **selectors)
        return chosen & has_failed(self._database) if ids is None and not selectors.get("batch_id") else chosen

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
            while found := self._rows(rows.where(key > after).limit(chunks.ROWS)):
                yield found
                after = found[-1].id
        else:
            for some in chunks.of(sorted(set(filter(could_be_id, ids)))):
                yield self._rows(rows.where(key.in_(some)))

    def _change(self, ids: list[int], chosen: Condition, change: Callable[[Transitions, Sequence[Any]], T]) -> T:
        failed = self._failed
        # Whoever locks a row second finds it gone, so two retries cannot both queue it.
        locking = select(*failed.c["id", "batch_id", "chain_id", "guards", "exception"], chosen.label("chosen"))
        locking = locking.where(failed.c.id.in_(ids)).order_by(failed.c.id).with_for_update()

        def lock_and_change(transitions: Transitions) -> T:
            return change(transitions, [row for row in transitions.connection.execute(locking) if row.chosen])

        return self._store.change(lock_and_change)

    def _requeue(self, transitions: Transitions, rows: Sequence[Any], fresh: bool) -> tuple[int, list[int]]:
        failed, connection, queued = self._failed, transitions.connection, set[int | None]()
        uniques = (Guards.load(row.guards).unique for row in rows)
        self._database.backend.lock(connection, (unique.number for unique in uniques if unique))
        for ids in self._by_size(connection, [row.id for row in rows]):
            stored = select(*(failed.c[name] for name in DESCRIPTION), self._window.label("retry_for"))
            jobs = connection.execute(stored.where(failed.c.id.in_(ids)).order_by(failed.c.id))
            again = advancing.before_retry(transitions, [NewJob(**job._asdict()) for job in jobs])
            queued.update(transitions.enqueue(again, ids=ids))
        retried = [row for row in rows if row.id in queued]
        self._delete(connection, retried)
        if fresh:
            self._store.steps.journal.forget(connection, [row.id for row in retried])
        advancing.after_retry(
            transitions, [(row.batch_id, row.chain_id, row.exception == CANCELLATION) for row in retried]
        )
        return len(retried), [row.id for row in rows if row.id not in queued]

    def _by_size(self, connection: Connection, ids: list[int]) -> Iterator[list[int]]:
        """The ids in order, in lists whose payloads fit in memory."""
        failed = self._failed
        read_so_far = func.sum(func.length(failed.c.payload)).over(order_by=failed.c.id)
        rows = connection.execute(select(failed.c.id, read_so_far).where(failed.c.id.in_(ids)).order_by(failed.c.id))
        for _, some in itertools.groupby(rows.all(), key=lambda row: row[1] // chunks.BYTES):
            yield [row.id for row in some]

    def _discard(self, transitions: Transitions, rows: Sequence[Any]) -> int:
        """The links behind the jobs go with them. Their batches still count them."""
        self._delete(transitions.connection, rows)
        self._store.settler.drop_belongings(transitions.connection, [row.id for row in rows])
        self._store.chains.end(transitions.connection, [row.chain_id for row in rows if row.chain_id])
        return len(rows)

    def _delete(self, connection: Connection, rows: Sequence[Any]) -> None:
        ids, statuses = [row.id for row in rows], self._database.tables.job_statuses
        connection.execute(delete(self._failed).where(self._failed.c.id.in_(ids)))
        connection.execute(delete(statuses).where(statuses.c.job_id.in_(ids)))

    def _rows(self, statement: Any) -> Sequence[Row[Any]]:
        return self._database.read(lambda connection: connection.execute(statement).all())
