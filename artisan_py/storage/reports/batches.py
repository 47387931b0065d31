"""Reading batches."""

from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, func, select, tuple_

from artisan_py.model import records
from artisan_py.model.flows import Addition, BatchOptions
from artisan_py.storage.database import Database

_MOST_FAILED = 20


class BatchRow(NamedTuple):
    id: str
    name: str
    total_jobs: int
    pending_jobs: int
    failed_jobs: int
    created_at: float
    cancelled_at: float | None
    finished_at: float | None
    done_jobs: int = 0
    cancelled_jobs: int = 0

    @property
    def skipped_jobs(self) -> int:
        """Those that are no longer pending, and not done, failed or cancelled."""
        return self.total_jobs - self.pending_jobs - self.done_jobs - self.failed_jobs - self.cancelled_jobs


class FailedMember(NamedTuple):
    id: int
    name: str
    exception: str
    message: str


class BatchDetails(NamedTuple):
    row: BatchRow
    options: BatchOptions
    chain_id: str | None
    """Of the chain that goes on after it."""
    failed: list[FailedMember]
    """Some of those that are still kept, cancelled ones included."""


class BatchList:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._batches, self._links = database.tables.job_batches, database.tables.job_links
        columns = {**self._batches.c, "failed_jobs": self._batches.c.failed_jobs - self._batches.c.cancelled_jobs}
        self._rows = select(*(columns[name].label(name) for name in BatchRow._fields))

    def find(self, connection: Connection, batch_id: str) -> BatchRow | None:
        if not batch_id.isprintable():
            return None
        return next(iter(self._read(connection, self._rows.where(self._batches.c.id == batch_id))), None)

    def committed(self, batch_id: str) -> BatchRow | None:
        return self._database.read(lambda connection: self.find(connection, batch_id))

    def details(self, batch_id: str) -> BatchDetails | None:
        batches, failed = self._batches, self._database.tables.failed_jobs
        members = select(failed.c.id, failed.c.name, failed.c.exception, func.substr(failed.c.message, 1, 300))

        def read(connection: Connection) -> BatchDetails | None:
            row, stored = self.find(connection, batch_id), select(batches.c.options, batches.c.chain_id)
            if not row or not (rest := connection.execute(stored.where(batches.c.id == batch_id)).first()):
                return None
            try:
                options = BatchOptions.load(rest.options)
            except records.UNREADABLE:
                options = BatchOptions()
            some = connection.execute(members.where(failed.c.batch_id == batch_id).limit(_MOST_FAILED))
            return BatchDetails(row, options, rest.chain_id, sorted(map(FailedMember._make, some)))

        return self._database.read(read)

    def page(self, limit: int, before: str | None = None) -> list[BatchRow]:
        """The newest first. `before` is the id of the last batch on the page before."""
        batches = self._batches

        def read(connection: Connection) -> list[BatchRow]:
            newest = self._rows.order_by(batches.c.created_at.desc(), batches.c.id.desc()).limit(max(limit, 0))
            if before is not None:
                last = self.find(connection, before)
                if last is None:
                    return []
                newest = newest.where(tuple_(batches.c.created_at, batches.c.id) < (last.created_at, last.id))
            return self._read(connection, newest)

        return self._database.read(read)

    def _read(self, connection: Connection, rows: Select[Any]) -> list[BatchRow]:
        """With the additions that no settle has taken over yet. One statement, so that each counts exactly once."""
        chosen, links = rows.subquery(), self._links
        joined = select(links.c.job, chosen).select_from(chosen.outerjoin(links, links.c.chain_id == chosen.c.id))
        found: dict[str, BatchRow] = {}
        for addition, *fields in connection.execute(joined.order_by(chosen.c.created_at.desc(), chosen.c.id.desc())):
            row = found.get(fields[0]) or BatchRow._make(fields)
            total = pending = 0
            with suppress(*records.UNREADABLE):  # The next settle counts its members again.
                total, pending = records.load(Addition, addition) if addition else (0, 0)
            found[row.id] = row._replace(
                total_jobs=row.total_jobs + total,
                pending_jobs=row.pending_jobs + pending,
                finished_at=None if pending else row.finished_at,
            )
        return list(found.values())
