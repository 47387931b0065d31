"""What claiming means, on either database."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sqlalchemy import BigInteger, Integer, Select, Update, bindparam, select, update
from sqlalchemy import literal_column as sql

from artisan_py.model.job import ALL_QUEUES, Claim
from artisan_py.storage.backends.backend import Backend
from artisan_py.storage.backends.statements import constant
from artisan_py.storage.schema import State

WORKER, FREE = bindparam("worker", type_=BigInteger), bindparam("free", type_=Integer)

MOST_CLAIMED = 8 << 20
"""A claim ends with the job that takes its payloads and contexts past this size."""

as_claim: Callable[[Sequence[Any]], Claim] = partial(tuple.__new__, Claim)


def claiming(backend: Backend) -> Update:
    jobs = backend.tables.jobs
    return marking(backend, backend.now).returning(*(jobs.c[name] for name in Claim._fields))


def marking(backend: Backend, started_at: Any) -> Update:
    jobs = backend.tables.jobs
    attempts = jobs.c.attempts + constant(1)
    return update(jobs).values(
        state=constant(State.RUNNING), worker_id=WORKER, started_at=started_at, attempts=attempts
    )


def due(backend: Backend, jobs: Any, queue: Any, *columns: Any) -> Select[Any]:
    is_due = (jobs.c.state == constant(State.READY), jobs.c.queue == queue, jobs.c.available_at <= backend.now)
    return select(*columns).where(*is_due).order_by(jobs.c.available_at, jobs.c.id)


def may_claim(backend: Backend, queue: Any) -> Any:
    pauses, workers = backend.tables.queue_pauses, backend.tables.queue_workers
    is_paused = (pauses.c.queue == queue, pauses.c.queue == sql(f"'{ALL_QUEUES}'"))
    # Scalar subqueries: Postgres could turn NOT EXISTS into a join, which would lose the order of the queues.
    paused = [select(pauses.c.paused_at).where(one).correlate_except(pauses).scalar_subquery() for one in is_paused]
    is_active = select(workers.c.id).where(workers.c.id == WORKER, ~workers.c.stopping).exists()
    return is_active & paused[0].is_(None) & paused[1].is_(None)
