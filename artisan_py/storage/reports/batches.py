"""Reading and pruning batches."""

import json
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, delete, false, or_, select, tuple_

from artisan_py.storage.database import Database

_CHUNK = 500


class BatchRow(NamedTuple):
    id: str
    name: str
    total_jobs: int
    pending_jobs: int
    failed_jobs: int
    created_at: float
    cancelled_at: float | None
    finished_at: float | None


class BatchList:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._batches, self._links = database.tables.job_batches, database.tables.job_links
        self._rows = select(*(self._batches.c[name] for name in BatchRow._fields))

    def find(self, connection: Connection, batch_id: str) -> BatchRow | None:
        if not batch_id.isprintable():
            return None
        return next(iter(self._read(connection, self._rows.where(self._batches.c.id == batch_id))), None)

    def committed(self, batch_id: str) -> BatchRow | None:
        return self._database.read(lambda connection: self.find(connection, batch_id))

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

    def prune(self, finished: float, unfinished: float | None = None, cancelled: float | None = None) -> int:
        """Delete the batches that finished, began without finishing, or were cancelled that many seconds ago."""
        batches, jobs, now = self._batches, self._database.tables.jobs, self._database.now
        # A batch that jobs were added to after its end keeps its old `finished_at` until one of them is settled.
        is_over = (
            batches.c.finished_at.is_not(None) & ~select(jobs.c.id).where(jobs.c.batch_id == batches.c.id).exists()
        )
        stale = or_(
            is_over & (batches.c.finished_at <= now - finished),
            false() if unfinished is None else ~is_over & (batches.c.created_at <= now - unfinished),
            false() if cancelled is None else batches.c.cancelled_at <= now - cancelled,
        )
        chosen = select(batches.c.id).where(stale).limit(_CHUNK).with_for_update(skip_locked=True, of=batches)

        def prune_some(connection: Connection) -> int:
            ids = list(connection.scalars(chosen))
            connection.execute(delete(self._links).where(self._links.c.chain_id.in_(ids)))
            connection.execute(delete(batches).where(batches.c.id.in_(ids)))
            return len(ids)

        return sum(iter(lambda: self._database.write(prune_some), 0))

    def _read(self, connection: Connection, rows: Select[Any]) -> list[BatchRow]:
        """With the additions that no settle has taken over yet. One statement, so that each counts exactly once."""
        chosen, links = rows.subquery(), self._links
        joined = select(links.c.job, chosen).select_from(chosen.outerjoin(links, links.c.chain_id == chosen.c.id))
        found: dict[str, BatchRow] = {}
        for addition, *fields in connection.execute(joined.order_by(chosen.c.created_at.desc(), chosen.c.id.desc())):
            row = found.get(fields[0]) or BatchRow._make(fields)
            added = json.loads(addition) if addition else {"total": 0, "pending": 0}
            total, pending = added["total"], added["pending"]
            found[row.id] = row._replace(
                total_jobs=row.total_jobs + total,
                pending_jobs=row.pending_jobs + pending,
                finished_at=None if pending else row.finished_at,
            )
        return list(found.values())
