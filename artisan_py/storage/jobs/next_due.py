"""What a worker asks when it found less work than it had room for."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import CTE, Connection, Integer, Text, bindparam, cast, null, select, union_all

from artisan_py.model.job import ALL_QUEUES
from artisan_py.model.steps import SUSPENDED
from artisan_py.storage.backends.statements import Prepared, constant, first
from artisan_py.storage.database import Database
from artisan_py.storage.jobs import refused
from artisan_py.storage.schema import State


class Outlook(NamedTuple):
    registered: bool
    stopping: bool
    due_in: dict[str, float]
    """For each queue that is not paused: in how many seconds its first job is due."""


def queue_names(database: Database, state: State) -> CTE:
    """The queues that have jobs in this state, found by skipping through the index. The last row is NULL."""
    jobs = database.tables.jobs
    in_state = jobs.c.state == constant(state)
    names = select(first(jobs.c.queue, in_state).label("name")).cte(f"{state.name.lower()}_queues", recursive=True)
    return names.union_all(
        select(first(jobs.c.queue, in_state, jobs.c.queue > names.c.name)).where(names.c.name.is_not(None))
    )


class Forecaster:
    def __init__(self, database: Database) -> None:
        self._database = database
        tables, now = database.tables, database.now
        jobs, workers = tables.jobs, tables.queue_workers
        outlook = union_all(
            *map(self._heads, (State.READY, State.RANKED)),
            # The row without a queue's name is the worker's own.
            select(cast(null(), Text), cast(workers.c.stopping, Integer)).where(workers.c.id == bindparam("worker")),
        )
        self._outlook = Prepared(outlook, "worker")

        names = queue_names(database, State.WAITING)
        waiting = select(names.c.name).where(names.c.name.is_not(None), ~self._is_paused(names.c.name))
        # With no job running, a key that is awaited is kept by a job that waits for a newer worker.
        has_refused = select(jobs.c.id).where(refused.is_pausing(database, names.c.name)).correlate(names).exists()
        # Or by one that waits for its rate limit, which is as good as delayed.
        has_limited = select(jobs.c.id).where(jobs.c.limit_line.is_not(None), jobs.c.available_at > now)
        has_limited = has_limited.where(
            jobs.c.queue == names.c.name, jobs.c.waiting_for.not_like(f"{SUSPENDED}%")
        ).correlate(names)
        is_stuck = has_refused | has_limited.order_by(jobs.c.limit_line).limit(1).scalar_subquery().is_not(None)
        waiting = waiting.where(select(jobs.c.id).where(database.is_running()).exists() | ~is_stuck)
        alive = select(workers.c.id)
        if database.backend.spans_hosts:
            alive = alive.where(workers.c.heartbeat_at + workers.c.lease >= now)
        stranded = select(jobs.c.queue).where(database.is_running(), jobs.c.worker_id.not_in(alive))
        self._expected = Prepared(union_all(waiting, stranded))

    def outlook(self, connection: Connection, worker_id: int) -> Outlook:
        # Of a queue's two heads, the earlier one comes last.
        due_in = dict(sorted(self._outlook.ask(connection, worker_id)(), key=itemgetter(1), reverse=True))
        stopping = due_in.pop(None, None)
        return Outlook(stopping is not None, bool(stopping), due_in)

    def expects_more(self, connection: Connection, queues: Sequence[str]) -> bool:
        """Whether due jobs on these queues wait only for a key, or for the takeover of a worker that seems dead."""
        found = {queue for (queue,) in self._expected.ask(connection)()}
        return bool(found) if ALL_QUEUES in queues else not found.isdisjoint(queues)

    def _heads(self, state: State) -> Any:
        jobs, names = self._database.tables.jobs, queue_names(self._database, state)
        head = first(jobs.c.available_at, jobs.c.state == constant(state), jobs.c.queue == names.c.name)
        heads = select(names.c.name, head - self._database.now)
        return heads.where(names.c.name.is_not(None), ~self._is_paused(names.c.name))

    def _is_paused(self, queue: Any) -> Any:
        pauses = self._database.tables.queue_pauses
        return select(pauses.c.queue).where((pauses.c.queue == queue) | (pauses.c.queue == ALL_QUEUES)).exists()
