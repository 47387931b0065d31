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

HEEDS_UNRANKED = bindparam("heeds_unranked", type_=Integer)
"""If 1, a queue with jobs that are yet to be ranked gives no job, but a row without an id."""
BAR = bindparam("bar", type_=Integer)
"""The lowest priority that goes before plain jobs. It swings between 0 and 1, so that they alternate with groups."""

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


def due(backend: Backend, jobs: Any, queue: Any, *columns: Any) -> list[Select[Any]]:
    """The stretches of indexes that a claim reads, in order. Without ranked jobs all but one are empty."""
    others = ranked(jobs, queue, *columns)
    above, below = others.where(jobs.c.priority >= BAR), others.where(jobs.c.priority < BAR)
    return [above, plain(backend, jobs, queue, *columns), below]


def plain(backend: Backend, jobs: Any, queue: Any, *columns: Any) -> Select[Any]:
    return _due(backend, jobs, queue, *columns).where(jobs.c.state == constant(State.READY), jobs.c.priority.is_(None))


def ranked(jobs: Any, queue: Any, *columns: Any) -> Select[Any]:
    found = select(*columns).where(_is_in(jobs, State.RANKED), jobs.c.queue == queue)
    return found.order_by(jobs.c.priority.desc(), jobs.c.fair_round, jobs.c.id)


def unranked(backend: Backend, jobs: Any, queue: Any, *columns: Any) -> Select[Any]:
    return _due(backend, jobs, queue, *columns).where(_is_in(jobs, State.READY), jobs.c.priority.is_not(None))


def needs_ranking(backend: Backend, queue: Any) -> Any:
    jobs = backend.tables.jobs.alias("unranked")
    found = unranked(backend, jobs, queue, jobs.c.id).limit(HEEDS_UNRANKED).correlate_except(jobs)
    return found.scalar_subquery().is_not(None)


def _due(backend: Backend, jobs: Any, queue: Any, *columns: Any) -> Select[Any]:
    is_due = jobs.c.queue == queue, jobs.c.available_at <= backend.now
    return select(*columns).where(*is_due).order_by(jobs.c.available_at, jobs.c.id)


def _is_in(jobs: Any, state: State) -> Any:
    """As the partial indexes spell it. Adding zero keeps the planner off the index of all jobs."""
    return jobs.c.state + constant(0) == constant(state)


def may_claim(backend: Backend, queue: Any) -> Any:
    pauses, workers = backend.tables.queue_pauses, backend.tables.queue_workers
    is_paused = (pauses.c.queue == queue, pauses.c.queue == sql(f"'{ALL_QUEUES}'"))
    # Scalar subqueries: Postgres could turn NOT EXISTS into a join, which would lose the order of the queues.
    paused = [select(pauses.c.paused_at).where(one).correlate_except(pauses).scalar_subquery() for one in is_paused]
    is_active = select(workers.c.id).where(workers.c.id == WORKER, ~workers.c.stopping).exists()
    return is_active & paused[0].is_(None) & paused[1].is_(None)
