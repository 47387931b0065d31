"""Where one job stands, for `Queue.find`."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from artisan_py import payload
from artisan_py.model.job import NewJob
from artisan_py.model.states import JobState
from artisan_py.queue.encryption import Cipher
from artisan_py.storage.database import Database
from artisan_py.storage.reports import job as lookup


class Progress(NamedTuple):
    done: float
    total: float | None
    message: str


@dataclass(frozen=True)
class JobStatus:
    id: int
    name: str
    queue: str
    state: JobState
    attempts: int | None
    progress: Progress | None
    error: str | None
    """The last exception, as "Type: message"."""
    result: Any

    @property
    def finished(self) -> bool:
        return self.state in ("done", "failed", "cancelled")


def queued_status(job_id: int, job: NewJob) -> JobStatus:
    """Of a job that a fake has recorded."""
    state: JobState = "delayed" if job.delay else "ready"
    return JobStatus(job_id, payload.display_name(job.name), job.queue, state, 0, None, None, None)


def find_status(database: Database, cipher: Cipher, job_id: int) -> JobStatus | None:
    job = lookup.find_job(database, job_id)
    if job is None:
        return None
    result = None
    if job.result is not None:
        encrypted, text = json.loads(job.result)
        result = payload.decode(cipher.decrypt(text) if encrypted else text)
    progress = Progress(*json.loads(job.progress)) if job.progress else None
    name = payload.display_name(job.name)
    return JobStatus(job.id, name, job.queue, job.state, job.attempts, progress, job.error, result)
