"""Which keys of `WithoutOverlapping` are held, by whom, and how many jobs wait for them."""

from typing import NamedTuple

from sqlalchemy import Connection, func, select

from artisan_py.storage.database import Database
from artisan_py.storage.schema import State


class Holder(NamedTuple):
    job_id: int | None
    """None for a job that runs where it was dispatched, and so has no row."""
    name: str | None
    held_for: float
    expires_in: float | None


class HeldKey(NamedTuple):
    label: str
    holders: list[Holder]
    waiting: int
    """The jobs in its line that are due."""


def held_keys(database: Database, *, of_job: int | None = None) -> list[HeldKey]:
    """The longest line first. With `of_job`, only the held keys that this job needs or holds."""
    keys, jobs, now = database.tables.job_keys, database.tables.jobs, database.now
    line = keys.alias("line")
    waiting = select(func.count()).where(line.c.key == keys.c.key, line.c.held == 0, line.c.due_at <= now)
    holder = jobs.c.id, jobs.c.name, now - func.coalesce(jobs.c.started_at, keys.c.due_at), keys.c.expires_at - now
    holds = (
        select(keys.c.key, keys.c.label, waiting.scalar_subquery(), *holder)
        .outerjoin_from(keys, jobs, jobs.c.id == keys.c.job_id)
        .where(keys.c.held == 1, func.coalesce(keys.c.expires_at > now, True))
        .order_by(keys.c.label, keys.c.job_id)
    )
    if of_job is not None:
        holds = holds.where(keys.c.key.in_(select(line.c.key).where(line.c.job_id == of_job)))

    awaited = (
        select(keys.c.key, func.min(keys.c.label), func.count())
        .join_from(keys, jobs, jobs.c.id == keys.c.job_id)
        .where(jobs.c.state == State.WAITING, jobs.c.waiting_for == keys.c.label)
        .group_by(keys.c.key)
    )

    def read(connection: Connection) -> list[HeldKey]:
        found: dict[int, HeldKey] = {}
        for number, label, count, *about in connection.execute(holds):
            found.setdefault(number, HeldKey(label, [], count)).holders.append(Holder._make(about))
        for number, label, count in connection.execute(awaited) if of_job is None else ():
            found.setdefault(number, HeldKey(label, [], count))
        return sorted(found.values(), key=lambda key: -key.waiting)

    return database.read(read)
