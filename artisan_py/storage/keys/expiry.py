"""Holds that end by the clock: those with `expires_after`, and those of jobs that run synchronously."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, delete, func, insert, select, update

from artisan_py.model.guards import Key
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.jobs.transitions import Transitions
from artisan_py.storage.schema import Standing

MOST_EXPIRED = 500


def hold_without_job(
    store: JobStore, holder: int, keys: Sequence[Key], seconds: float, replacing: Mapping[int, int]
) -> Key | None:
    """For a job that has no row and no worker, so that only an expiry can free its keys if it dies.

    Returns the key that is in the way, if any. `replacing` gives, by key, an earlier holder whose place this one takes.
    """
    table, now = store.database.tables.job_keys, store.database.now
    holders = select(func.count()).where(
        table.c.held == Standing.HOLDING, func.coalesce(table.c.expires_at > now, True)
    )
    earlier = {key.number: table.c.job_id == replacing.get(key.number, holder) for key in keys}

    def hold(connection: Connection) -> Key | None:
        store.database.backend.lock(connection, earlier)
        for key in keys:
            if (connection.scalar(holders.where(table.c.key == key.number, ~earlier[key.number])) or 0) >= key.limit:
                return key
        for key in keys:
            connection.execute(delete(table).where(table.c.key == key.number, earlier[key.number]))
            row = {"job_id": holder, "key": key.number, "label": key.label, "queue": "", "waits": False, "due_at": now}
            expires_at = now + (key.expires_after or seconds)
            connection.execute(insert(table).values(**row, held=Standing.HOLDING, expires_at=expires_at))
        return None

    return store.database.write(hold)


def free_without_job(store: JobStore, holder: int, keys: Sequence[Key]) -> None:
    def free(transitions: Transitions) -> None:
        store.database.backend.lock(transitions.connection, (key.number for key in keys))
        store.keys.leave(transitions.connection, [holder])
        transitions.wake(keys)

    store.change(free)


def expire_holds(store: JobStore) -> None:
    while _expire_some(store) == MOST_EXPIRED:
        pass


def _expire_some(store: JobStore) -> int:
    keys, database = store.database.tables.job_keys, store.database
    lapsed = keys.c.expires_at <= database.now
    some = select(keys.c.key).where(lapsed).limit(MOST_EXPIRED)
    found = database.read(lambda connection: connection.scalars(some).all())
    numbers = set(found)

    def free(transitions: Transitions) -> None:
        connection, ours = transitions.connection, keys.c.key.in_(numbers)
        database.backend.lock(connection, numbers)
        ending = (
            update(keys)
            .where(ours, keys.c.held == Standing.HOLDING, lapsed)
            .values(held=Standing.EXPIRED, expires_at=None)
        )
        freed = list(connection.scalars(ending.returning(keys.c.key)))
        transitions.wake(Key(number, "", max(freed.count(number), 1)) for number in numbers)
        connection.execute(delete(keys).where(ours, keys.c.held == Standing.EXPIRED, keys.c.job_id < 0))

    if numbers:
        store.change(free, database.write_briefly)
    return len(found)
