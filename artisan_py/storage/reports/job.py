"""Everything that is stored about one job, wherever it is."""

from typing import Any, NamedTuple

from sqlalchemy import Text, case, cast, literal, null, select, union_all

from artisan_py.errors import JobCancelledError
from artisan_py.model.states import JobState
from artisan_py.storage.database import Database
from artisan_py.storage.schema import State

LARGEST_ID = 2**63 - 1


class StoredJob(NamedTuple):
    id: int
    state: JobState
    name: str
    queue: str
    payload: str | None
    options: str | None
    context: str | None
    guards: str | None
    batch_id: str | None
    chain_id: str | None
    attempts: int | None
    exceptions: int | None
    crashes: int | None
    created_at: float | None
    available_at: float | None
    started_at: float | None
    failed_at: float | None
    retry_until: float | None
    worker_id: int | None
    waiting_for: str | None
    error: str | None
    traceback: str | None
    progress: str | None
    result: str | None
    refused_at: float | None
    now: float


def find_job(database: Database, job_id: int) -> StoredJob | None:
    if not 0 < job_id <= LARGEST_ID:
        return None
    jobs, failed, statuses = database.tables.jobs, database.tables.failed_jobs, database.tables.job_statuses
    types = {column.name: column.type for table in (jobs, failed, statuses) for column in table.c}
    progress = select(statuses.c.progress).where(statuses.c.job_id == job_id).correlate(None).scalar_subquery()

    def row_of(table: Any, **special: Any) -> Any:
        known = {**table.c, "progress": progress, "now": database.now, **special}
        return select(*(known.get(name, cast(null(), types.get(name, Text))) for name in StoredJob._fields))

    state = case(
        (jobs.c.state == State.RUNNING, "running"),
        (jobs.c.state == State.WAITING, "waiting"),
        (jobs.c.available_at > database.now, "delayed"),
        else_="ready",
    )
    was_cancelled = failed.c.exception == JobCancelledError.__name__
    # One statement, so that a job which moves between the tables is never missed.
    statement = union_all(
        row_of(jobs, state=state, error=jobs.c.last_error, traceback=jobs.c.last_traceback).where(jobs.c.id == job_id),
        row_of(
            failed,
            state=case((was_cancelled, "cancelled"), else_="failed"),
            error=failed.c.exception + ": " + failed.c.message,
        ).where(failed.c.id == job_id),
        row_of(statuses, id=statuses.c.job_id, state=literal("done")).where(
            statuses.c.job_id == job_id, statuses.c.expires_at > database.now
        ),
    )
    row = database.read(lambda connection: connection.execute(statement).first())
    return StoredJob._make(row) if row else None
