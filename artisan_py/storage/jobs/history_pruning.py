"""Keeps history within its hours and its limit. The oldest records go first, a few at a time."""

import time
from collections.abc import Callable

from sqlalchemy import Connection, delete, select

from artisan_py.storage.backends.statements import first
from artisan_py.storage.jobs.failed import FailedJobs
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.reports.failures import was_cancelled

STEP = 2000


def prune_history(store: JobStore, pause: Callable[[float], bool] = lambda seconds: True) -> None:
    """`pause` lets other writers in for as long as a step took, and says whether to stop. By default one is taken."""
    for step in (_prune_cancelled, _prune_records, _prune_attempts):
        started = time.monotonic()
        while step(store) and not pause(time.monotonic() - started):
            started = time.monotonic()


def _prune_records(store: JobStore) -> bool:
    database, (seconds, limit), records = store.database, store.retention, store.database.tables.job_history
    position = records.c.position
    # Records are numbered as their jobs end, so the limit needs no counting and the age no index.
    is_stale = (records.c.ended_at <= database.now - seconds) | (position <= first(position, descending=True) - limit)
    oldest = first(position)
    in_front = select(position, records.c.id, is_stale).where(position < oldest + STEP).order_by(position)
    has_stale = select(position).where(position == oldest, is_stale)

    def prune_some(connection: Connection) -> None:
        if stale := [row for row in connection.execute(in_front) if row[2]]:
            some = position.between(stale[0].position, stale[-1].position)
            deleted = connection.scalars(delete(records).where(some, is_stale).returning(records.c.id)).all()
            store.settler.drop_belongings(connection, deleted)

    if has_work := database.read(lambda connection: connection.scalar(has_stale)) is not None:
        database.write_briefly(prune_some)
    return has_work


def _prune_cancelled(store: JobStore) -> bool:
    """They are no failures that someone has to look into, so they go like any other record."""
    database, failed = store.database, store.database.tables.failed_jobs
    old = failed.c.failed_at <= database.now - store.retention.seconds
    some = select(failed.c.id).where(was_cancelled(database), old).limit(STEP)
    ids = database.read(lambda connection: connection.scalars(some).all())
    return bool(ids) and FailedJobs(store).forget(ids) > 0


def _prune_attempts(store: JobStore) -> bool:
    """Once history is turned off, the attempts of jobs that were still queued have no record to go with."""
    database, attempts = store.database, store.database.tables.job_attempts
    oldest = first(attempts.c.position)
    if store.retention.seconds or database.read(lambda connection: connection.scalar(select(oldest))) is None:
        return False
    database.write_briefly(
        lambda connection: connection.execute(delete(attempts).where(attempts.c.position < oldest + STEP))
    )
    return True
