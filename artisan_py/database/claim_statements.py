"""The statements that every job pays for: deleting the finished ones and claiming the next."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sqlalchemy import BigInteger, Integer, Select, Text, Update, any_, bindparam, cast, delete, func, select, update
from sqlalchemy import literal_column as sql
from sqlalchemy.dialects.postgresql import ARRAY

from artisan_py.database.database import Database
from artisan_py.database.driver import Prepared, constant, driver_sql
from artisan_py.database.records import ALL_QUEUES, Claim
from artisan_py.database.schema import State

_worker, _free = bindparam("worker", type_=BigInteger), bindparam("free", type_=Integer)
as_claim: Callable[[Sequence[Any]], Claim] = partial(tuple.__new__, Claim)


def claiming(database: Database) -> Update:
    jobs = database.tables.jobs
    return _marking(database, database.now).returning(*(jobs.c[name] for name in Claim._fields))


def postgres_turn(database: Database) -> Prepared:
    """Deletes the jobs in `done` and claims from `queues`, both lists with commas, in one round trip."""
    jobs = database.tables.jobs
    names = func.unnest(func.string_to_array(bindparam("queues", type_=Text), sql("','")))
    queues = names.table_valued("name").render_derived("queues")
    candidate = jobs.alias("candidate")
    ready = _ready(database, candidate, queues.c.name, candidate.c.id)
    heads = ready.limit(_free).with_for_update(skip_locked=True).correlate(queues).lateral("heads")
    chosen = select(heads.c.id).select_from(queues.join(heads, sql("true")))
    chosen = chosen.where(_may_claim(database, queues.c.name)).limit(_free)
    done = cast(func.string_to_array(bindparam("done", type_=Text), sql("','")), ARRAY(BigInteger))
    deleting = delete(jobs).where(jobs.c.worker_id == _worker, jobs.c.id == any_(done))
    statement = claiming(database).where(jobs.c.id == any_(func.array(chosen.scalar_subquery())))
    return Prepared(statement.add_cte(deleting.cte("done")))


class SqliteTurn:
    """Reads and then marks, under the write lock. RETURNING and IN would each build a temporary table."""

    def __init__(self, database: Database, cursor: Any, worker_id: int) -> None:
        self._cursor, self._worker_id = cursor, worker_id
        jobs, dialect, queue = database.tables.jobs, database.engine.dialect, bindparam("in_queue", type_=Text)
        # The subquery reads the clock once. All rows must get the time that is stored, which is part of their tokens.
        as_claimed = {"attempts": jobs.c.attempts + constant(1), "started_at": select(database.now).scalar_subquery()}
        ready = _ready(database, jobs, queue, *(as_claimed.get(name, jobs.c[name]) for name in Claim._fields))
        # As a limit of zero, the condition is evaluated once. In the WHERE clause a pause would scan the backlog.
        limit = _free * cast(_may_claim(database, queue), Integer)
        self._read = driver_sql(ready.limit(limit).offset(constant(0)), dialect).text

        one, several = (
            jobs.c.id == bindparam("ids"),
            jobs.c.id.in_(select(sql("value")).select_from(func.json_each(bindparam("ids")))),
        )
        deleting, marking = delete(jobs).where(jobs.c.worker_id == _worker), _marking(database, bindparam("started"))
        self._delete_one, self._delete = (driver_sql(deleting.where(which), dialect).text for which in (one, several))
        self._mark_one, self._mark = (driver_sql(marking.where(which), dialect).text for which in (one, several))

    def delete(self, ids: list[int]) -> None:
        statement, which = (self._delete_one, ids[0]) if len(ids) == 1 else (self._delete, str(ids))
        self._cursor.execute(statement, {"ids": which, "worker": self._worker_id})

    def claim(self, queue: str, free: int) -> list[Claim]:
        cursor, worker = self._cursor, self._worker_id
        rows = cursor.execute(self._read, {"worker": worker, "in_queue": queue, "free": free}).fetchall()
        claims = list(map(as_claim, rows))
        if claims:
            statement, which = (
                (self._mark_one, claims[0].id) if len(claims) == 1 else (self._mark, str([c.id for c in claims]))
            )
            cursor.execute(statement, {"ids": which, "worker": worker, "started": claims[0].started_at})
        return claims


def _marking(database: Database, started_at: Any) -> Update:
    jobs = database.tables.jobs
    attempts = jobs.c.attempts + constant(1)
    return update(jobs).values(
        state=constant(State.RUNNING), worker_id=_worker, started_at=started_at, attempts=attempts
    )


def _ready(database: Database, jobs: Any, queue: Any, *columns: Any) -> Select[Any]:
    is_due = (jobs.c.state == constant(State.READY), jobs.c.queue == queue, jobs.c.available_at <= database.now)
    return select(*columns).where(*is_due).order_by(jobs.c.available_at, jobs.c.id)


def _may_claim(database: Database, queue: Any) -> Any:
    pauses, workers = database.tables.queue_pauses, database.tables.queue_workers
    is_paused = (pauses.c.queue == queue, pauses.c.queue == sql(f"'{ALL_QUEUES}'"))
    # Scalar subqueries: Postgres could turn NOT EXISTS into a join, which would lose the order of the queues.
    paused = [select(pauses.c.paused_at).where(one).correlate_except(pauses).scalar_subquery() for one in is_paused]
    is_active = select(workers.c.id).where(workers.c.id == _worker, ~workers.c.stopping).exists()
    return is_active & paused[0].is_(None) & paused[1].is_(None)
