"""Workers that died, kept for a day after they have left the register."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, delete, select, update

from artisan_py.model.job import Claim
from artisan_py.storage.database import Database

_KEPT = 24 * 3600
_MOST_JOBS = 10


class Death(NamedTuple):
    cause: str
    was_seen: bool = False
    """Whether it happened just now. If not, the last heartbeat is all that is known of the time."""


class DeadWorker(NamedTuple):
    id: int
    name: str
    host: str
    pid: int
    queues: list[str]
    died_at: float
    cause: str
    jobs: list[dict[str, Any]]
    """The `id` and `name` of some that it was running."""


class Deaths:
    def __init__(self, database: Database) -> None:
        self._database, self._dead = database, database.tables.dead_workers

    def note(self, connection: Connection, worker: Row[Any], death: Death) -> None:
        """`worker` is its row in the register."""
        dead, now = self._dead, self._database.now
        row = {name: getattr(worker, name) for name in DeadWorker._fields[:5]}
        row |= {"died_at": now if death.was_seen else worker.heartbeat_at, "cause": death.cause, "jobs": "[]"}
        connection.execute(self._database.backend.upsert(dead).values(row).on_conflict_do_nothing())
        connection.execute(delete(dead).where(dead.c.died_at < now - _KEPT))

    def note_jobs(self, connection: Connection, worker_id: int, claims: Sequence[Claim]) -> None:
        jobs = json.dumps([{"id": claim.id, "name": claim.name} for claim in claims[:_MOST_JOBS]])
        connection.execute(update(self._dead).where(self._dead.c.id == worker_id).values(jobs=jobs))

    def recent(self, most: int) -> list[DeadWorker]:
        """The latest first."""
        dead = self._dead
        query = select(*dead.c[DeadWorker._fields]).where(dead.c.died_at >= self._database.now - _KEPT)
        query = query.order_by(dead.c.died_at.desc()).limit(most)
        rows = self._database.read(lambda connection: connection.execute(query).all())
        return [
            DeadWorker._make(row)._replace(queues=json.loads(row.queues), jobs=json.loads(row.jobs)) for row in rows
        ]
