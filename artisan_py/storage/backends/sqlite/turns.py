"""A worker's turn on SQLite. A claim reads and then marks, since RETURNING would copy each row to a temporary table."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sqlalchemy import Connection, Integer, Text, bindparam, cast, select

from artisan_py.model.job import Claim
from artisan_py.storage.backends.backend import Backend, Turns
from artisan_py.storage.backends.claim_statements import FREE, MOST_CLAIMED, as_claim, due, marking, may_claim
from artisan_py.storage.backends.sqlite.write_lock import when_free
from artisan_py.storage.backends.statements import ForJobs, Prepared, constant


class SqliteTurns(Turns):
    def __init__(self, backend: Backend, connection: Connection, worker_id: int) -> None:
        self._backend, self._connection, self._worker_id = backend, connection, worker_id
        self._cursor: Any = connection.connection.cursor()
        self._begin = partial(self._cursor.execute, "BEGIN IMMEDIATE")
        jobs, queue = backend.tables.jobs, bindparam("in_queue", type_=Text)
        # The subquery reads the clock once. All rows must get the time that is stored, which is part of their tokens.
        as_claimed = {"attempts": jobs.c.attempts + constant(1), "started_at": select(backend.now).scalar_subquery()}
        ready = due(backend, jobs, queue, *(as_claimed.get(name, jobs.c[name]) for name in Claim._fields))
        # As a limit of zero, the condition is evaluated once. In the WHERE clause a pause would scan the backlog.
        ready = ready.limit(FREE * cast(may_claim(backend, queue), Integer)).offset(constant(0))
        self._read, mark = Prepared(ready, "worker", "in_queue", "free"), marking(backend, bindparam("started"))
        self._mark = ForJobs(backend, jobs.c.id, lambda row: mark.where(row.matches), "worker", "started")

    def begin(self, is_plain: bool) -> None:
        when_free(self._begin, self._backend.before_waiting)

    def commit(self) -> None:
        self._cursor.execute("COMMIT")

    def abandon(self) -> None:
        # Closing keeps the write lock for as long as an exception's traceback keeps a cursor.
        self._cursor.connection.rollback()

    def claim(self, queues: Sequence[str], free: int, meanwhile: Callable[[], None]) -> list[Claim]:
        connection, worker = self._connection, self._worker_id
        claims: list[Claim] = []
        size = 0
        for queue in queues:
            if len(claims) >= free or size >= MOST_CLAIMED:
                break
            found = []
            for claim in map(as_claim, self._read.stream(connection, worker, queue, free - len(claims))):
                found.append(claim)
                if (size := size + claim.size) >= MOST_CLAIMED:
                    break
            if found:
                self._mark.ask(connection, [(claim.id,) for claim in found], worker, found[0].started_at)
                claims += found
        return claims
