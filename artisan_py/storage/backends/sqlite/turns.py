"""A worker's turn on SQLite. A claim reads and then marks, since RETURNING would copy each row to a temporary table."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sqlalchemy import Connection, Integer, Text, bindparam, cast, null, select, union_all

from artisan_py.model.job import Claim
from artisan_py.storage.backends.backend import Backend, Turns
from artisan_py.storage.backends.claim_statements import (
    FREE,
    MOST_CLAIMED,
    as_claim,
    due,
    marking,
    may_claim,
    needs_ranking,
)
from artisan_py.storage.backends.ranking import Ranking
from artisan_py.storage.backends.sqlite.write_lock import when_free
from artisan_py.storage.backends.statements import ForJobs, Prepared, constant


class SqliteTurns(Turns):
    def __init__(self, backend: Backend, connection: Connection, worker_id: int) -> None:
        self._backend, self._connection, self._worker_id = backend, connection, worker_id
        self._cursor: Any = connection.connection.cursor()
        self._begin = partial(self._cursor.execute, "BEGIN IMMEDIATE")
        jobs, queue = backend.tables.jobs, bindparam("in_queue", type_=Text)
        # The subquery reads the clock once for each stretch.
        as_claimed = {"attempts": jobs.c.attempts + constant(1), "started_at": select(backend.now).scalar_subquery()}
        columns = [as_claimed.get(name, jobs.c[name]).label(name) for name in Claim._fields]
        stretches = (one.limit(FREE).offset(constant(0)).subquery() for one in due(backend, jobs, queue, *columns))
        no_job = select(*(null().label(name) for name in Claim._fields)).where(needs_ranking(backend, queue))
        ready: Any = union_all(no_job, *map(select, stretches))
        # As a limit of zero, the condition is evaluated once. In the WHERE clause a pause would scan the backlog.
        ready = ready.limit(FREE * cast(may_claim(backend, queue), Integer)).offset(constant(0))
        self._read = Prepared(ready, "worker", "in_queue", "free", "bar", "heeds_unranked")
        self._ranking, self._bar = Ranking(backend, connection), 0
        mark = marking(backend, bindparam("started"))
        self._mark = ForJobs(backend, jobs.c.id, lambda row: mark.where(row.matches), "worker", "started")

    def begin(self, is_plain: bool) -> None:
        when_free(self._begin, self._backend.before_waiting)

    def commit(self) -> None:
        self._cursor.execute("COMMIT")

    def abandon(self) -> None:
        # Closing keeps the write lock for as long as an exception's traceback keeps a cursor.
        self._cursor.connection.rollback()

    def claim(self, queues: Sequence[str], free: int, meanwhile: Callable[[], None]) -> list[Claim]:
        claims: list[Claim] = []
        self._bar ^= 1
        room = MOST_CLAIMED
        for queue in queues:
            if len(claims) >= free or room <= 0:
                break
            found = self._find(queue, free - len(claims), room, 1)
            if found is None:
                if not self._ranking.catch_up(queue):
                    break
                found = self._find(queue, free - len(claims), room, 0)
            if found:
                # All must have the time that is stored, which is part of their tokens.
                if (started := found[0].started_at) != found[-1].started_at:
                    found = [claim._replace(started_at=started) for claim in found]
                self._mark.ask(self._connection, [(claim.id,) for claim in found], self._worker_id, started)
                claims += sorted(found)
                room -= sum(claim.size for claim in found) if queue != queues[-1] else 0
        return claims

    def _find(self, queue: str, most: int, room: int, heeds_unranked: int) -> list[Claim] | None:
        """None if the queue needs ranking first."""
        found = []
        for row in self._read.stream(self._connection, self._worker_id, queue, most, self._bar, heeds_unranked):
            if row[0] is None:
                return None
            found.append(claim := as_claim(row))
            if (room := room - claim.size) <= 0:
                break
        return found
