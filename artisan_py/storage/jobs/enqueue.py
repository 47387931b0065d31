"""The one INSERT into the jobs table."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import compress, repeat
from operator import attrgetter, is_not, itemgetter
from typing import Any

from sqlalchemy import BigInteger, Connection, Double, Insert, Integer, Text, func, insert, select

from artisan_py.model.guards import Guards
from artisan_py.model.job import NewJob
from artisan_py.storage.backends.statements import ForRows
from artisan_py.storage.database import Database
from artisan_py.storage.schema import DESCRIPTION

_VALUES: dict[str, Any] = {name: Text if name in DESCRIPTION else Double for name in NewJob._fields}
_VALUES |= {"parent_id": BigInteger, "priority": Integer}
_VALUES |= {"unique_key": BigInteger, "unique_for": Double, "limit_line": BigInteger, "id": BigInteger, "at": Double}
_ENDS = {"delay": "available_at", "retry_for": "retry_until", "unique_for": "unique_until"}
"""Durations, and the columns that store when they end."""

_GUARDS, _FIRST, _NOTHING = attrgetter("guards"), itemgetter(0), repeat(None)

Place = tuple[int, float | None]
"""A job's id and, if it was held, the time of its dispatch, which keeps its place in line."""


class Inserter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._statement_for = cache(self._prepare)

    def insert(self, connection: Connection, jobs: Sequence[NewJob], places: Sequence[Place] = ()) -> Sequence[int]:
        """Returns the jobs' ids, in order."""
        rows: Sequence[Sequence[object]] = jobs
        if places or any(map(_GUARDS, jobs)):
            rows = [(*job, *_guarding(job), *(places and places[at])) for at, job in enumerate(jobs)]
        if len(rows) == 1:
            given = tuple(map(is_not, rows[0], _NOTHING))
        elif not (given := tuple(values.count(None) < len(values) for values in zip(*rows, strict=True))):
            return ()
        statement, pick = self._statement_for(given)
        inserted = statement.ask(connection, [*map(pick, rows)])
        return [*map(_FIRST, places)] or sorted(map(_FIRST, inserted()))

    def _prepare(self, given: tuple[bool, ...]) -> tuple[ForRows, Callable[[Any], Any]]:
        """A statement of only the values that are given. Most jobs have four, and a NULL costs as much as any other."""
        kinds = dict(compress(_VALUES.items(), given))
        statement = ForRows(self._database.backend, partial(self._inserting, list(kinds)), **kinds)
        return statement, itemgetter(*compress(range(len(given)), given))

    def _inserting(self, names: list[str], row: Any) -> Insert:
        jobs, now = self._database.tables.jobs, self._database.now
        dispatched_at = func.coalesce(row.at, now) if "at" in names else now
        values = {"created_at": now}
        for name in names:
            if name in _ENDS:
                values[_ENDS[name]] = dispatched_at + getattr(row, name)
            elif name != "at":
                values[name] = getattr(row, name)
        return insert(jobs).from_select(list(values), select(*values.values())).returning(jobs.c.id)


def _guarding(job: NewJob) -> tuple[object, ...]:
    _, unique, _, limits = Guards.load(job.guards)
    return unique and unique.number, unique and unique.seconds, limits and limits.line_in(job.queue)
