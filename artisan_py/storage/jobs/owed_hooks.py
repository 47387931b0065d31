"""`failed` is called after its job's failure is committed. Until then the row names the worker that owes the call."""

import json
from collections.abc import Collection
from contextlib import suppress

from sqlalchemy import Connection, select, update

from artisan_py.model import records
from artisan_py.model.job import NewJob
from artisan_py.storage.database import Database
from artisan_py.storage.jobs.transitions import Transitions

_HOOK_JOB = "artisan_py.queue.run.failed_hook:CallFailedHook"


def strike_off(database: Database, connection: Connection, worker_id: int, job_ids: Collection[int]) -> None:
    failed = database.tables.failed_jobs
    called = update(failed).where(failed.c.id.in_(job_ids), failed.c.hook_worker_id == worker_id)
    connection.execute(called.values(hook_worker_id=None))


def queue_as_jobs(transitions: Transitions, worker_id: int, overran: Collection[int]) -> None:
    """For a worker that has ended. A hook that `overran` has had its time."""
    database, connection = transitions.store.database, transitions.connection
    failed = database.tables.failed_jobs
    owed = select(failed.c.id, failed.c.queue, failed.c.options).where(failed.c.hook_worker_id == worker_id)
    if rows := connection.execute(owed.with_for_update()).all():
        strike_off(database, connection, worker_id, [row.id for row in rows])
        transitions.enqueue([_hook_job(*row) for row in rows if row.id not in overran])


def _hook_job(job_id: int, queue: str, options: str | None) -> NewJob:
    job = NewJob(queue, _HOOK_JOB, json.dumps({"failed_job": job_id})).with_options(tries=1)
    with suppress(*records.UNREADABLE):
        job = job.with_options(timeout=json.loads(options or "{}")["timeout"])
    return job
