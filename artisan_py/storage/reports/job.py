"""Everything that is stored about one job, wherever it is."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, Text, case, cast, func, literal, null, select, union_all

from artisan_py.model.job import could_be_id
from artisan_py.model.outcome import CANCELLATION
from artisan_py.model.states import JobState
from artisan_py.storage import chunks
from artisan_py.storage.columns import error_of
from artisan_py.storage.database import Database
from artisan_py.storage.jobs.history import MOST_ATTEMPTS, worker_label
from artisan_py.storage.schema import PARKED, State


class StoredJob(NamedTuple):
    id: int
    state: JobState
    name: str
    queue: str
    payload: str | None
    """Of a job in history: abridged, or None if it was not kept."""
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
    ended_at: float | None
    retry_until: float | None
    worker_id: int | None
    worker: str | None
    """That runs it, or ran it to its end."""
    waiting_for: str | None
    """Or why it was skipped."""
    error: str | None
    traceback: str | None
    progress: str | None
    result: str | None
    refused_at: float | None
    parent_id: int | None
    cause: str | None
    priority: int | None
    fair_group: str | None
    now: float


class Attempt(NamedTuple):
    started_at: float
    ended_at: float | None
    outcome: str
    worker: str | None
    error: str | None = None
    traceback: str | None = None
    reason: str | None = None


class Fate(NamedTuple):
    state: str
    queue: str
    error: str | None
    """Or why it was skipped."""


def states(database: Database) -> dict[Table, ColumnElement[Any]]:
    """The tables that a job with an id can be in, each with the state of its rows."""
    jobs, failed, records = database.tables.jobs, database.tables.failed_jobs, database.tables.job_history
    queued = case(
        (jobs.c.state == State.RUNNING, "running"),
        (jobs.c.state.in_(PARKED), "waiting"),
        (jobs.c.available_at > database.now, "delayed"),
        else_="ready",
    )
    not_done = case((failed.c.exception == CANCELLATION, "cancelled"), else_="failed")
    return {jobs: queued, failed: not_done, records: records.c.state}


def find_job(database: Database, job_id: int) -> StoredJob | None:
    if not could_be_id(job_id):
        return None
    tables, state = database.tables, states(database)
    jobs, failed, records, statuses = tables.jobs, tables.failed_jobs, tables.job_history, tables.job_statuses
    types = {column.name: column.type for table in (jobs, failed, records) for column in table.c}
    is_kept = statuses.c.job_id == job_id, statuses.c.expires_at > database.now
    progress = select(statuses.c.progress).where(is_kept[0]).correlate(None).scalar_subquery()
    kept_result = select(statuses.c.result).where(*is_kept).correlate(None).scalar_subquery()
    worker = select(worker_label(tables.queue_workers)).where(tables.queue_workers.c.id == jobs.c.worker_id)

    def row_of(table: Any, **special: Any) -> Any:
        known = {"progress": progress, **table.c, "state": state.get(table), "now": database.now, **special}
        values = (known.get(name, cast(null(), types.get(name, Text))) for name in StoredJob._fields)
        return select(*values).where(known["id"] == job_id)

    # One statement, so that a job which moves between the tables is never missed.
    statement = union_all(
        row_of(jobs, error=jobs.c.last_error, traceback=jobs.c.last_traceback, worker=worker.scalar_subquery()),
        row_of(failed, error=error_of(failed), ended_at=failed.c.failed_at),
        row_of(
            records,
            payload=records.c.arguments,
            waiting_for=records.c.reason,
            result=func.coalesce(kept_result, records.c.result),
        ),
        row_of(statuses, id=statuses.c.job_id, state=literal("done")).where(
            *is_kept, ~select(records.c.id).where(records.c.id == job_id).exists()
        ),
    )
    row = database.read(lambda connection: connection.execute(statement).first())
    return StoredJob._make(row) if row else None


def attempts_of(database: Database, job: StoredJob) -> list[Attempt]:
    """Oldest first. The one that is running, or that ended the job well, is on the job's own row."""
    attempts = database.tables.job_attempts
    earlier = select(*attempts.c[Attempt._fields]).where(attempts.c.job_id == job.id)
    earlier = earlier.order_by(attempts.c.position.desc()).limit(MOST_ATTEMPTS)
    found = database.read(lambda connection: list(map(Attempt._make, connection.execute(earlier))))[::-1]
    if job.started_at is not None and (job.state == "running" or job.ended_at is not None):
        reason = None if job.state == "running" else job.waiting_for
        found.append(Attempt(job.started_at, job.ended_at, job.state, job.worker, reason=reason))
    return found


def fates(database: Database, ids: Sequence[int]) -> dict[int, Fate]:
    """Where many jobs stand, in brief. Without those of which no record is kept."""
    jobs, failed, history = database.tables.jobs, database.tables.failed_jobs, database.tables.job_history
    errors = {jobs: jobs.c.last_error, failed: error_of(failed), history: history.c.reason}

    def read(connection: Connection) -> dict[int, Fate]:
        found: dict[int, Fate] = {}
        for some in chunks.of(ids):
            parts = (
                select(table.c.id, state, table.c.queue, func.substr(errors[table], 1, 300)).where(table.c.id.in_(some))
                for table, state in states(database).items()
            )
            # One statement, so that a job which moves between the tables is never missed.
            found |= {job_id: Fate(*fate) for job_id, *fate in connection.execute(union_all(*parts))}
        return found

    return database.read(read)
