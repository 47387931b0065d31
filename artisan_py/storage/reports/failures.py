"""Failed jobs by kind and by id. `listing/` lists them one by one."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, and_, false, func, literal_column, select, true

from artisan_py.model.job import LARGEST_ID, could_be_id
from artisan_py.model.outcome import CANCELLATION
from artisan_py.model.records import storable
from artisan_py.payload import display_name
from artisan_py.storage import chunks
from artisan_py.storage.database import Database


class FailureGroup(NamedTuple):
    name: str
    exception: str
    queue: str
    jobs: int
    last_failed_at: float


def was_cancelled(database: Database) -> ColumnElement[bool]:
    """`failed_jobs` also keeps the cancelled jobs, for a retry. Only a constant matches their index."""
    return database.tables.failed_jobs.c.exception == literal_column(f"'{CANCELLATION}'")


def has_failed(database: Database) -> ColumnElement[bool]:
    return ~was_cancelled(database)


def matching(
    database: Database, *, name: str | None = None, until: str | None = None, **columns: str | None
) -> ColumnElement[bool]:
    """Selectors narrow each other, and with none every failed job is meant. `name` is a class's stored or bare name.

    `until` is a time in seconds, and leaves out the jobs that failed after it.
    """
    failed = database.tables.failed_jobs
    conditions = [failed.c[key] == storable(text, 10_000) for key, text in columns.items() if text is not None]
    if until is not None:
        conditions.append(failed.c.failed_at <= float(until))
    if name is not None:
        stored = database.read(lambda connection: connection.scalars(select(failed.c.name).distinct()).all())
        names = [one for one in stored if name in (one, display_name(one))]
        conditions.append(failed.c.name.in_(names) if names else false())
    return and_(true(), *conditions)


def failed_ids(database: Database, ids: Iterable[int], ranges: Iterable[range] = ()) -> set[int]:
    """Those of the ids, and of the ids in the ranges, that failed jobs have. A cancelled job counts only by its id."""
    key, possible = database.tables.failed_jobs.c.id, list(filter(could_be_id, ids))
    parts: list[Any] = list(map(key.in_, chunks.of(possible)))
    spans = [key.between(one.start, min(one.stop - 1, LARGEST_ID)) for one in ranges if one.start <= LARGEST_ID]
    parts += [span & has_failed(database) for span in spans]
    return database.read(
        lambda connection: {one for part in parts for one in connection.scalars(select(key).where(part))}
    )


def failure_groups(database: Database) -> list[FailureGroup]:
    """By class, exception and queue, the latest failure first. It reads only an index."""
    failed = database.tables.failed_jobs
    kind, latest = (failed.c.name, failed.c.exception, failed.c.queue), func.max(failed.c.failed_at)
    grouping = select(*kind, func.count(), latest).where(has_failed(database)).group_by(*kind).order_by(latest.desc())
    return database.read(lambda connection: list(map(FailureGroup._make, connection.execute(grouping))))


def last_message(database: Database, group: FailureGroup) -> str:
    failed = database.tables.failed_jobs
    kind = (failed.c.name == group.name) & (failed.c.exception == group.exception) & (failed.c.queue == group.queue)
    query = select(func.substr(failed.c.message, 1, 300)).where(kind, failed.c.failed_at == group.last_failed_at)
    return database.read(lambda connection: connection.scalar(query.limit(1))) or ""
