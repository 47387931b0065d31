"""Jobs that wait for a newer worker. Between two claims they are delayed, so they cost other jobs nothing."""

from sqlalchemy import ColumnElement, select, update

from artisan_py.storage.database import Database
from artisan_py.storage.schema import State

PATIENCE = 600.0
"""For how long after its first refusal a job may wait."""
_SHORTEST_PAUSE, LONGEST_PAUSE = 1.0, 15.0
_MOST_OFFERED = 1000


def pause_after(waited: float) -> float:
    """How long until workers are offered the job again."""
    return min(max(waited / 4, _SHORTEST_PAUSE), LONGEST_PAUSE)


def is_pausing(database: Database, queue: ColumnElement[str] | str) -> ColumnElement[bool]:
    """The pause is short, so the index of due times finds these jobs, and they need none of their own."""
    jobs, now = database.tables.jobs, database.now
    is_due_soon = (jobs.c.available_at > now) & (jobs.c.available_at <= now + LONGEST_PAUSE)
    return (jobs.c.state == State.READY) & (jobs.c.queue == queue) & is_due_soon & jobs.c.refused_at.is_not(None)


def offer_now(database: Database, queue: str) -> None:
    """End the pauses, for a worker that has just loaded its code."""
    jobs = database.tables.jobs
    some = select(jobs.c.id).where(is_pausing(database, queue)).limit(_MOST_OFFERED)
    if database.read(lambda connection: connection.scalar(some.limit(1))):
        chosen = database.backend.among(jobs.c.id, some.with_for_update(skip_locked=True))
        database.write(
            lambda connection: connection.execute(update(jobs).where(chosen).values(available_at=database.now))
        )
