"""Who keeps all writers waiting, on a database that has one writer at a time."""

from typing import NamedTuple

from artisan_py.payload import display_name
from artisan_py.storage.database import Database
from artisan_py.storage.reports.job import find_job
from artisan_py.storage.workers.lock_notes import LockNotes
from artisan_py.storage.workers.register import WorkerStore
from artisan_py.wording import duration

_LATE = 2.0


class WriteLock(NamedTuple):
    text: str
    job_id: int | None = None


HELD_ELSEWHERE = WriteLock(
    "SQLite's write lock is held by another connection, such as an open transaction of the application's."
)


def write_lock(database: Database, register: WorkerStore) -> WriteLock | None:
    """None for a lock that only passes from one quick writer to the next."""
    if not database.backend.has_one_writer:
        return None
    holder = LockNotes(database).holder()
    if holder and (job := find_job(database, holder.job_id)) and job.state == "running":
        since = duration(max(round(holder.seconds), 1))
        return WriteLock(f"{display_name(job.name)} (job {job.id}) has held SQLite's write lock for {since}.", job.id)
    # Heartbeats come four times in a lease.
    has_stood_still = all(row.silent_for > row.lease / 4 + _LATE for row in database.read(register.all))
    return HELD_ELSEWHERE if has_stood_still and database.is_write_locked() else None
