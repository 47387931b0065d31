"""A worker's turn on SQLite: one commit. It reads and then marks, since RETURNING would build a temporary table."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sqlalchemy import Connection, Integer, Text, bindparam, cast, delete, func, select
from sqlalchemy import literal_column as sql

from artisan_py.model.job import Claim, Settlement
from artisan_py.orm.transactions import refuse_own_lock
from artisan_py.storage.backends.claim_statements import FREE, WORKER, as_claim, due, marking, may_claim
from artisan_py.storage.backends.sqlite.write_lock import execute_when_free
from artisan_py.storage.backends.statements import Positional, constant, positional
from artisan_py.storage.jobs.settle import Settler
from artisan_py.storage.keys.admission import Admission, Turn


class SqliteTurn:
    def __init__(self, settler: Settler, connection: Connection, worker_id: int) -> None:
        self._settler, self._connection, self._worker_id = settler, connection, worker_id
        self._admission = Admission(settler, connection, worker_id)
        self._cursor: Any = connection.connection.cursor()
        database = settler.store.database
        self._refuse_own_lock = partial(refuse_own_lock, database.identity)

        def compiled(statement: Any, *names: str) -> Positional:
            return positional(statement, connection.dialect, ("worker", *names))

        jobs, queue = database.tables.jobs, bindparam("in_queue", type_=Text)
        # The subquery reads the clock once. All rows must get the time that is stored, which is part of their tokens.
        as_claimed = {"attempts": jobs.c.attempts + constant(1), "started_at": select(database.now).scalar_subquery()}
        ready = due(database, jobs, queue, *(as_claimed.get(name, jobs.c[name]) for name in Claim._fields))
        # As a limit of zero, the condition is evaluated once. In the WHERE clause a pause would scan the backlog.
        limit = FREE * cast(may_claim(database, queue), Integer)
        self._read = compiled(ready.limit(limit).offset(constant(0)), "in_queue", "free")

        # IN builds a temporary table too, so a single job has statements of its own.
        one = jobs.c.id == bindparam("ids")
        several = jobs.c.id.in_(select(sql("value")).select_from(func.json_each(bindparam("ids"))))
        deleting, claiming = delete(jobs).where(jobs.c.worker_id == WORKER), marking(database, bindparam("started"))
        self._delete_one, self._delete = (compiled(deleting.where(which), "ids") for which in (one, several))
        self._mark_one, self._mark = (compiled(claiming.where(which), "ids", "started") for which in (one, several))

    def take(
        self,
        done: list[int],
        others: Sequence[Settlement],
        queues: Sequence[str],
        free: int,
        meanwhile: Callable[[], None],
    ) -> Turn:
        meanwhile()
        cursor, worker = self._cursor, self._worker_id
        execute_when_free(cursor, "BEGIN IMMEDIATE", self._refuse_own_lock)
        try:
            lost = self._settler.settle(self._connection, others, worker) if others else ()
            if done:
                (text, arrange), ids = (self._delete_one, done[0]) if len(done) == 1 else (self._delete, str(done))
                cursor.execute(text, arrange((worker, ids)))
            claims: list[Claim] = []
            for queue in queues:
                if len(claims) >= free:
                    break
                claims += self._claim(queue, free - len(claims))
            turn = self._admission.admit(claims, lost)
            cursor.execute("COMMIT")
        except BaseException:
            self._connection.connection.rollback()
            raise
        return turn

    def _claim(self, queue: str, free: int) -> list[Claim]:
        cursor, worker = self._cursor, self._worker_id
        text, arrange = self._read
        claims = list(map(as_claim, cursor.execute(text, arrange((worker, queue, free)))))
        if claims:
            (text, arrange), ids = (
                (self._mark_one, claims[0].id) if len(claims) == 1 else (self._mark, str([c.id for c in claims]))
            )
            cursor.execute(text, arrange((worker, ids, claims[0].started_at)))
        return claims
