"""How many jobs each queue has, by state, and a job's place in its queue. It reads only the index."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, case, func, select, true, tuple_

from artisan_py.model.job import ALL_QUEUES
from artisan_py.storage.backends.claim_statements import ranked, unranked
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
    """For how long the oldest job that is ready, or waits for a key or a rate limit, has been due."""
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
            parts = (due, on[State.RANKED]), (later,), (on[State.WAITING], on[State.LIMITED]), (on[State.RUNNING],)
            counts: list[Any] = [
                sum(select(func.count()).where(one).scalar_subquery() for one in part) for part in parts
            ]
            firsts = [first(jobs.c.available_at, one) for one in (*parts[0], *parts[2], later)]
            ready, delayed, waiting, running, *due_since, upcoming = connection.execute(select(*counts, *firsts)).one()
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
    jobs, priority = database.tables.jobs, job.priority or 0
    own = jobs.alias("own")
    own_round = select(own.c.fair_round).where(own.c.id == job.id, own.c.state == State.RANKED).scalar_subquery()
    is_earlier = tuple_(jobs.c.available_at, jobs.c.id) < (job.available_at, job.id)
    # Until a worker has ranked the job, only those of its own group are sure to go first.
    in_group = (jobs.c.fair_group == job.fair_group) & is_earlier
    by_round = tuple_(jobs.c.fair_round, jobs.c.id) < tuple_(own_round, job.id)
    is_level = (jobs.c.priority == priority) & case((own_round.is_(None), in_group), else_=by_round)
    is_ahead = ((jobs.c.priority > priority) | is_level).label("is_ahead")
    plain = jobs.c.state == State.READY, jobs.c.queue == job.queue, jobs.c.priority.is_(None)
    stretches: list[Any] = [
        ranked(jobs, job.queue, jobs.c.id, is_ahead),
        unranked(database.backend, jobs, job.queue, jobs.c.id, is_ahead),
    ]
    if job.priority is None or priority < 0:
        bound = is_earlier if job.priority is None else jobs.c.available_at <= database.now
        stretches.append(
            select(jobs.c.id, true().label("is_ahead")).where(*plain, bound).order_by(jobs.c.available_at, jobs.c.id)
        )
    firsts = [stretch.limit(MOST_COUNTED_AHEAD).subquery() for stretch in stretches]
    counting = select(*(select(func.count()).where(rows.c.is_ahead).scalar_subquery() for rows in firsts))
    return min(sum(database.read(lambda connection: connection.execute(counting).one())), MOST_COUNTED_AHEAD)
