"""Where one job stands, for `Queue.find`."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from artisan_py import payload
from artisan_py.errors import ArtisanError
from artisan_py.model.returned import Returned
from artisan_py.model.states import QUEUED, JobState
from artisan_py.queue.encryption import Cipher
from artisan_py.storage.database import Database
from artisan_py.storage.reports import job as lookup


class Progress(NamedTuple):
    done: float
    total: float | None
    message: str

    @classmethod
    def load(cls, text: str) -> "Progress":
        stored = json.loads(text)
        return cls(*(stored[name] for name in cls._fields))


@dataclass(frozen=True)
class JobStatus:
    id: int
    name: str
    queue: str
    state: JobState
    attempts: int | None
    progress: Progress | None
    error: str | None
    """The last exception, as "Type: message". For a job that is done, why its result could not be kept or rebuilt."""
    result: Any

    @property
    def finished(self) -> bool:
        return self.state not in QUEUED


def find_status(database: Database, cipher: Cipher, job_id: int) -> JobStatus | None:
    job = lookup.find_job(database, job_id)
    if job is None:
        return None
    result, error = None, job.error
    if job.result is not None:
        stored = Returned.load(job.result)
        try:
            result, error = payload.decode(cipher.unseal(stored)), stored.error
        except ArtisanError as problem:  # Most callers want only the state, and their code may be another release.
            error = f"{type(problem).__name__}: {problem}"
    progress = Progress.load(job.progress) if job.progress else None
    name = payload.display_name(job.name)
    return JobStatus(job.id, name, job.queue, job.state, job.attempts, progress, error, result)
