"""A row for each scheduled task, which says up to which tick it has been dealt with."""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

from sqlalchemy import Connection, select, update

from artisan_py.model.guards import key_number
from artisan_py.model.job import NewJob
from artisan_py.model.records import storable
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.jobs.transitions import Transitions

_LONGEST_IDENTITY = 400


class Advance(Enum):
    ADVANCED = "advanced"
    TAKEN = "another scheduler took the tick"
    OVERLAPS = "its last job is still queued or running"
    DUPLICATE = "a duplicate of a unique job"


class Ticks(NamedTuple):
    now: float
    last: Mapping[str, float]

    def of(self, identity: str) -> float | None:
        return self.last.get(_row_key(identity))


class ScheduleStore:
    def __init__(self, store: JobStore) -> None:
        self._store = store
        self._database = store.database
        self._tasks = store.database.tables.scheduled_tasks

    def ticks(self) -> Ticks:
        def read(connection: Connection) -> Ticks:
            rows = connection.execute(select(self._tasks.c.task, self._tasks.c.last_tick))
            last = {task: tick for task, tick in rows}  # noqa: C416  (`dict` would take a result for a mapping)
            return Ticks(connection.execute(select(self._database.now)).scalar_one(), last)

        return self._database.read(read)

    def enrol(self, identity: str, since: float) -> None:
        """From now on the task can miss ticks."""
        row = self._database.backend.upsert(self._tasks).values(task=_row_key(identity), last_tick=since)
        self._database.write(lambda connection: connection.execute(row.on_conflict_do_nothing()))

    def advance(self, identity: str, tick: float, job: NewJob | None, may_overlap: bool) -> tuple[Advance, int | None]:
        """Take the tick and queue its job, if it has one, in one transaction. Returns the job's id too."""
        tasks, jobs = self._tasks, self._database.tables.jobs
        this = update(tasks).where(tasks.c.task == _row_key(identity))

        def advance(transitions: Transitions) -> tuple[Advance, int | None]:
            connection = transitions.connection
            # A second scheduler waits for this row, and then no longer finds it behind.
            taking = this.where(tasks.c.last_tick < tick).values(last_tick=tick).returning(tasks.c.last_job_id)
            taken = connection.execute(taking).first()
            if taken is None:
                return Advance.TAKEN, None
            if not may_overlap and connection.scalar(select(jobs.c.id).where(jobs.c.id == taken.last_job_id)):
                return Advance.OVERLAPS, None
            if job is None:
                return Advance.ADVANCED, None
            [job_id] = transitions.enqueue([job], exclusive=True)
            if job_id is None:
                return Advance.DUPLICATE, None
            connection.execute(this.values(last_job_id=job_id))
            return Advance.ADVANCED, job_id

        return self._store.change(advance)


def _row_key(identity: str) -> str:
    """Postgres cannot index text of any length."""
    if len(identity) <= _LONGEST_IDENTITY:
        return identity
    return f"{storable(identity, _LONGEST_IDENTITY)} #{key_number(identity)}"
