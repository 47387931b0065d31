"""What the dashboard and `queue:top` ask about failures, running jobs, and one job's place in line."""

from typing import NamedTuple

from sqlalchemy import Connection, func, select, tuple_

from artisan_py.storage.database import Database
from artisan_py.storage.jobs.failed import FailureGroup
from artisan_py.storage.reports.job import StoredJob
from artisan_py.storage.schema import State

MOST_COUNTED_AHEAD = 10_000


class RunningJob(NamedTuple):
    id: int
    name: str
    queue: str
    worker_id: int
    running_for: float
    progress: str | None


class KeyLine(NamedTuple):
    """One of a job's keys. A holder with a negative id is a `dispatch_sync`, which has no row."""

    label: str
    holders: list[int]
    first_ahead: int | None
    ahead: int


def last_message(database: Database, group: FailureGroup) -> str:
    failed = database.tables.failed_jobs
    kind = (failed.c.name == group.name) & (failed.c.exception == group.exception) & (failed.c.queue == group.queue)
    query = select(func.substr(failed.c.message, 1, 300)).where(kind, failed.c.failed_at == group.last_failed_at)
    return database.read(lambda connection: connection.scalar(query.limit(1))) or ""


def running_jobs(database: Database) -> list[RunningJob]:
    """The one that has run longest first."""
    jobs, statuses = database.tables.jobs, database.tables.job_statuses
    progress = select(statuses.c.progress).where(statuses.c.job_id == jobs.c.id).scalar_subquery()
    query = select(jobs.c.id, jobs.c.name, jobs.c.queue, jobs.c.worker_id, database.now - jobs.c.started_at, progress)
    query = query.where(database.is_running()).order_by(jobs.c.started_at)
    return database.read(lambda connection: list(map(RunningJob._make, connection.execute(query))))


def jobs_ahead(database: Database, job: StoredJob) -> int:
    """How many ready jobs of its queue come before this one, up to `MOST_COUNTED_AHEAD`."""
    jobs = database.tables.jobs
    ahead = select(jobs.c.id).where(jobs.c.state == State.READY, jobs.c.queue == job.queue)
    ahead = ahead.where(tuple_(jobs.c.available_at, jobs.c.id) < (job.available_at, job.id))
    ahead = ahead.order_by(jobs.c.available_at, jobs.c.id).limit(MOST_COUNTED_AHEAD)
    counting = select(func.count()).select_from(ahead.subquery())
    return database.read(lambda connection: connection.execute(counting).scalar_one())


def key_lines(database: Database, job: StoredJob) -> list[KeyLine]:
    """Who holds each key that the job needs, and who is before it in line, up to `MOST_COUNTED_AHEAD`."""
    keys = database.tables.job_keys

    def read(connection: Connection) -> list[KeyLine]:
        lines = []
        own = select(keys.c.key, keys.c.label, keys.c.due_at).where(keys.c.job_id == job.id)
        for number, label, due_at in connection.execute(own).all():
            others = select(keys.c.job_id).where(keys.c.key == number)
            holders = list(connection.scalars(others.where(keys.c.held == 1).limit(MOST_COUNTED_AHEAD)))
            line = others.where(keys.c.held == 0, keys.c.queue == job.queue).order_by(keys.c.due_at, keys.c.job_id)
            line = line.where(tuple_(keys.c.due_at, keys.c.job_id) < (due_at, job.id))
            counting = select(func.count()).select_from(line.limit(MOST_COUNTED_AHEAD).subquery())
            first, ahead = connection.scalar(line.limit(1)), connection.execute(counting).scalar_one()
            lines.append(KeyLine(label, holders, first, ahead))
        return lines

    return database.read(read)


def current_time(database: Database) -> float:
    return database.read(lambda connection: connection.execute(select(database.now)).scalar_one())


def queues_with_failures(database: Database) -> list[str]:
    names = select(database.tables.failed_jobs.c.queue).distinct()
    return database.read(lambda connection: sorted(connection.scalars(names)))
