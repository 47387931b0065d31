"""Which keys of `WithoutOverlapping` are held, by whom, and how many jobs wait for them."""

from typing import NamedTuple

from sqlalchemy import Connection, func, select, tuple_

from artisan_py.storage.database import Database
from artisan_py.storage.reports.job import StoredJob
from artisan_py.storage.reports.queues import MOST_COUNTED_AHEAD
from artisan_py.storage.schema import Standing, State


class KeyHolder(NamedTuple):
    job_id: int | None
    """None for a job that runs where it was dispatched, and so has no row."""
    name: str | None
    held_for: float
    expires_in: float | None


class HeldKey(NamedTuple):
    label: str
    holders: list[KeyHolder]
    waiting: int
    """The jobs in its line that are due."""


class KeyLine(NamedTuple):
    """One of a job's keys. A holder with a negative id is a `dispatch_sync`, which has no row."""

    label: str
    holders: list[int]
    first_ahead: int | None
    ahead: int


def held_keys(database: Database) -> list[HeldKey]:
    """The longest line first."""
    keys, jobs, now = database.tables.job_keys, database.tables.jobs, database.now
    line = keys.alias("line")
    waiting = select(func.count()).where(
        line.c.key == keys.c.key, line.c.held == Standing.IN_LINE, line.c.due_at <= now
    )
    holder = jobs.c.id, jobs.c.name, now - func.coalesce(jobs.c.started_at, keys.c.due_at), keys.c.expires_at - now
    holds = (
        select(keys.c.key, keys.c.label, waiting.scalar_subquery(), *holder)
        .outerjoin_from(keys, jobs, jobs.c.id == keys.c.job_id)
        .where(keys.c.held == Standing.HOLDING, func.coalesce(keys.c.expires_at > now, True))
        .order_by(keys.c.label, keys.c.job_id)
    )
    awaited = (
        select(keys.c.key, func.min(keys.c.label), func.count())
        .join_from(keys, jobs, jobs.c.id == keys.c.job_id)
        .where(jobs.c.state == State.WAITING, jobs.c.waiting_for == keys.c.label)
        .group_by(keys.c.key)
    )

    def read(connection: Connection) -> list[HeldKey]:
        found: dict[int, HeldKey] = {}
        for number, label, count, *about in connection.execute(holds):
            found.setdefault(number, HeldKey(label, [], count)).holders.append(KeyHolder._make(about))
        for number, label, count in connection.execute(awaited):
            found.setdefault(number, HeldKey(label, [], count))
        return sorted(found.values(), key=lambda key: -key.waiting)

    return database.read(read)


def key_lines(database: Database, job: StoredJob) -> list[KeyLine]:
    """Who holds each key that the job needs, and who is before it in line, up to `MOST_COUNTED_AHEAD`."""
    keys = database.tables.job_keys
    is_held = (keys.c.held == Standing.HOLDING) & func.coalesce(keys.c.expires_at > database.now, True)

    def read(connection: Connection) -> list[KeyLine]:
        lines = []
        own = select(keys.c.key, keys.c.label, keys.c.due_at).where(keys.c.job_id == job.id).order_by(keys.c.label)
        for number, label, due_at in connection.execute(own).all():
            others = select(keys.c.job_id).where(keys.c.key == number)
            holders = list(connection.scalars(others.where(is_held).limit(MOST_COUNTED_AHEAD)))
            line = others.where(keys.c.held == Standing.IN_LINE, keys.c.queue == job.queue).order_by(
                keys.c.due_at, keys.c.job_id
            )
            line = line.where(tuple_(keys.c.due_at, keys.c.job_id) < (due_at, job.id))
            counting = select(func.count()).select_from(line.limit(MOST_COUNTED_AHEAD).subquery())
            first, ahead = connection.scalar(line.limit(1)), connection.execute(counting).scalar_one()
            lines.append(KeyLine(label, holders, first, ahead))
        return lines

    return database.read(read)
