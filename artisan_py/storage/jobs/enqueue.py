"""The one INSERT into the jobs table."""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

from sqlalchemy import BigInteger, Connection, Double, Insert, Integer, Text, func, insert, select

from artisan_py.model.guards import Guards
from artisan_py.model.job import NewJob
from artisan_py.storage.backends.statements import ForRows
from artisan_py.storage.database import Database
from artisan_py.storage.schema import DESCRIPTION

_COLUMNS: dict[str, Any] = {name: Text if name in DESCRIPTION else Double for name in NewJob._fields}
_COLUMNS |= {"parent_id": BigInteger, "priority": Integer}
_MORE: dict[str, Any] = {
    "unique_key": BigInteger,
    "unique_for": Double,
    "line": BigInteger,
    "id": BigInteger,
    "at": Double,
}

Place = tuple[int, float | None]
"""A job's id and, if it was held, the time of its dispatch, which keeps its place in line."""


class Inserter:
    def __init__(self, database: Database) -> None:
        self._database = database
        # By how many of the further columns the rows have. Most jobs need none, and each costs time.
        self._inserts = {
            count: ForRows(database.backend, partial(self._insert, count), **_COLUMNS, **dict([*_MORE.items()][:count]))
            for count in (0, 3, 5)
        }

    def insert(self, connection: Connection, jobs: Sequence[NewJob], places: Sequence[Place] = ()) -> Sequence[int]:
        """Returns the jobs' ids, in order."""
        rows: Sequence[Sequence[object]] = jobs
        if places or any(map(attrgetter("guards"), jobs)):
            rows = [(*job, *_guarding(job), *(places and places[at])) for at, job in enumerate(jobs)]
        inserted = self._inserts[5 if places else 0 if rows is jobs else 3].ask(connection, rows)
        return [job_id for job_id, _ in places] or sorted(map(itemgetter(0), inserted()))

    def _insert(self, further: int, row: Any) -> Insert:
        jobs, now = self._database.tables.jobs, self._database.now
        now = func.coalesce(row.at, now) if further == len(_MORE) else now
        values = {name: getattr(row, name) for name in DESCRIPTION}
        values |= {
            "created_at": self._database.now,
            "available_at": now + row.delay,
            "retry_until": now + row.retry_for,
        }
        if further:
            values |= {"unique_key": row.unique_key, "unique_until": now + row.unique_for, "limit_line": row.line}
        if further == len(_MORE):
            values["id"] = row.id
        return insert(jobs).from_select(list(values), select(*values.values())).returning(jobs.c.id)


def _guarding(job: NewJob) -> tuple[object, ...]:
    _, unique, _, limits = Guards.load(job.guards)
    return unique and unique.number, unique and unique.seconds, limits and limits.line_in(job.queue)
