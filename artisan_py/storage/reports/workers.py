"""What the workers are running."""

from typing import NamedTuple

from sqlalchemy import select

from artisan_py.storage.database import Database


class RunningJob(NamedTuple):
    id: int
    name: str
    queue: str
    worker_id: int
    running_for: float
    progress: str | None


def running_jobs(database: Database) -> dict[int, list[RunningJob]]:
    """By worker, the one that has run longest first."""
    jobs, statuses = database.tables.jobs, database.tables.job_statuses
    progress = select(statuses.c.progress).where(statuses.c.job_id == jobs.c.id).scalar_subquery()
    query = select(jobs.c.id, jobs.c.name, jobs.c.queue, jobs.c.worker_id, database.now - jobs.c.started_at, progress)
    query = query.where(database.is_running()).order_by(jobs.c.started_at)
    running: dict[int, list[RunningJob]] = {}
    for row in database.read(lambda connection: connection.execute(query).all()):
        running.setdefault(row.worker_id, []).append(RunningJob._make(row))
    return running
