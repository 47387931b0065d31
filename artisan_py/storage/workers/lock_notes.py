"""What is said about the job that holds the write lock. Nobody can write to the database then, so these are files.

They lie beside the workers' lock files. A note that cannot be written or read only means a longer wait.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import select

from artisan_py.model.job import Claim, could_be_id
from artisan_py.storage.database import Database
from artisan_py.storage.workers.liveness import LifeLocks


class LockHolder(NamedTuple):
    job_id: int
    seconds: float


class LockNotes:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._folder = database.backend.liveness_folder() if database.backend.has_one_writer else None
        self._shown: set[Path] = set()

    def show_holders(self, worker_id: int, job_ids: list[int]) -> None:
        """For a worker. These take the place of those that it showed before."""
        wanted = {self._folder / f"{worker_id}.{job_id}.holds" for job_id in job_ids} if self._folder else set()
        with suppress(OSError):
            for note in self._shown - wanted:
                note.unlink(missing_ok=True)
            for note in wanted - self._shown:
                note.touch()
            self._shown = wanted

    def holder(self) -> LockHolder | None:
        for note in self._folder.glob("*.holds") if self._folder else ():
            with suppress(OSError, ValueError):
                worker_id, job_id = map(int, note.stem.split("."))
                if LifeLocks(self._database).probe(worker_id) == "alive":
                    return LockHolder(job_id, time.time() - note.stat().st_mtime)
        return None

    @contextmanager
    def asking_to_stop(self, job_id: int) -> Iterator[Callable[[], bool]]:
        """While the block lasts, a worker stops this job if it holds the lock. Gives a way to ask whether one has."""
        note = None
        with suppress(OSError):
            if wanted := self._stop_note(job_id, self._started_at(job_id)):
                wanted.touch()
                note = wanted
        try:
            yield lambda: note is not None and not note.exists()
        finally:
            _take(note)

    def take_request_to_stop(self, claim: Claim) -> bool:
        return _take(self._stop_note(claim.id, claim.started_at))

    def _started_at(self, job_id: int) -> float | None:
        if not self._folder or not could_be_id(job_id):
            return None
        jobs = self._database.tables.jobs
        running = select(jobs.c.started_at).where(jobs.c.id == job_id, jobs.c.worker_id.is_not(None))
        started_at: float | None = self._database.read(lambda connection: connection.scalar(running))
        return started_at

    def _stop_note(self, job_id: int, started_at: float | None) -> Path | None:
        """It names one run, so that a note which was left behind stops no later one."""
        return self._folder / f"{job_id}.{started_at:.3f}.stop" if self._folder and started_at else None


def _take(note: Path | None) -> bool:
    with suppress(OSError):
        if note:
            note.unlink()
            return True
    return False
