"""Where many jobs stand, in brief."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select, union_all

from artisan_py.storage.database import Database
from artisan_py.storage.reports.job import states

_CHUNK = 500


class Fate(NamedTuple):
    state: str
    queue: str
    error: str | None
    """Or why it was skipped."""


def fates(database: Database, ids: Sequence[int]) -> dict[int, Fate]:
    """Without the jobs of which no record is kept."""
    jobs, failed, history = database.tables.jobs, database.tables.failed_jobs, database.tables.job_history
    errors = {jobs: jobs.c.last_error, failed: failed.c.exception + ": " + failed.c.message, history: history.c.reason}

    def read(connection: Connection) -> dict[int, Fate]:
        found: dict[int, Fate] = {}
        for start in range(0, len(ids), _CHUNK):
            some = ids[start : start + _CHUNK]
            parts = (
                select(table.c.id, state, table.c.queue, func.substr(errors[table], 1, 300)).where(table.c.id.in_(some))
                for table, state in states(database).items()
            )
            # One statement, so that a job which moves between the tables is never missed.
            found |= {job_id: Fate(*fate) for job_id, *fate in connection.execute(union_all(*parts))}
        return found

    return database.read(read)
