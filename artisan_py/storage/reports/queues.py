"""How many jobs each queue has, by state, and a job's place in its queue. It reads only the index."""

from typing import NamedTuple

from sqlalchemy import Connection, func, select, tuple_

from artisan_py.model.job import ALL_QUEUES
from artisan_py.storage.backends.statements import first
from artisan_py.storage.database import Database
from artisan_py.storage.jobs.next_due import queue_names
from artisan_py.storage.reports.job import StoredJob
from artisan_py.storage.schema import State

MOST_COUNTED_AHEAD = 10_000


class QueueBacklog(NamedTuple):
    name: str
    ready: int
    delayed: int
    waiting: int
    running: int
    oldest_wait: float | None
    """For how long the oldest job that is ready, or waits for a key, has been due."""
    next_due_in: float | None
    paused: bool

    @property
    def size(self) -> int:
        return self.ready + self.delayed + self.waiting + self.running


def backlog(database: Database, also: tuple[str, ...] = ()) -> list[QueueBacklog]:
    """Every queue that has jobs, is paused or is named in `also`, by name."""
    jobs, pauses = database.tables.jobs, database.tables.queue_pauses

    def read(connection: Connection) -> list[QueueBacklog]:
        now = connection.execute(select(database.now)).scalar_one()
        paused = set(connection.scalars(select(pauses.c.queue)))
        names = {name for state in State for name in queues_in(database, connection, state)}
        found = []
        for name in sorted({*names, *paused, *also} - {ALL_QUEUES}):
            on = {state: (jobs.c.state == state) & (jobs.c.queue == name) for state in State}
            due, later = on[State.READY] & (jobs.c.available_at <= now), on[State.READY] & (jobs.c.available_at > now)
            counts = [select(func.count()).where(one) for one in (due, later, on[State.WAITING], on[State.RUNNING])]
            firsts = [first(jobs.c.available_at, one) for one in (due, on[State.WAITING], later)]
            ready, delayed, waiting, running, *due_since, upcoming = connection.execute(
                select(*(query.scalar_subquery() for query in counts), *firsts)
            ).one()
            oldest = min((since for since in due_since if since is not None), default=None)
            waits = oldest and now - oldest, upcoming and upcoming - now
            is_paused = name in paused or ALL_QUEUES in paused
            found.append(QueueBacklog(name, ready, delayed, waiting, running, *waits, is_paused))
        return found

    return database.read(read)


def queues_in(database: Database, connection: Connection, state: State) -> list[str]:
    """The queues that have jobs in this state."""
    return sorted(name for name in connection.scalars(select(queue_names(database, state))) if name is not None)


def jobs_ahead(database: Database, job: StoredJob) -> int:
    """How many ready jobs of its queue come before this one, up to `MOST_COUNTED_AHEAD`."""
    jobs = database.tables.jobs
    ahead = select(jobs.c.id).where(jobs.c.state == State.READY, jobs.c.queue == job.queue)
    ahead = ahead.where(tuple_(jobs.c.available_at, jobs.c.id) < (job.available_at, job.id))
    ahead = ahead.order_by(jobs.c.available_at, jobs.c.id).limit(MOST_COUNTED_AHEAD)
    counting = select(func.count()).select_from(ahead.subquery())
    return database.read(lambda connection: connection.execute(counting).scalar_one())
