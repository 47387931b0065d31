"""Rows for each scheduled task, which say up to which tick it has been dealt with."""

import json
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, delete, select, update

from artisan_py.model import records
from artisan_py.model.flows import BatchOptions, new_id
from artisan_py.model.guards import key_number
from artisan_py.model.job import NewJob
from artisan_py.model.records import storable
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.jobs.transitions import Transitions

_LONGEST_IDENTITY = 400
_FORGET_AFTER = 600
_BATCHES_KEPT = 48 * 3600
_PAUSE = "paused"
"""The row that pauses the schedule. A task's has a timing in its name."""
_ROUND = "last round"
"""The row that shows a scheduler to be running. It is renewed once it is `_ROUND_NOTED_FOR` seconds old."""
_ROUND_NOTED_FOR = 20
_RUNS_KEPT = 10


class Advance(Enum):
    ADVANCED = "advanced"
    TAKEN = "another scheduler took the tick"
    OVERLAPS = "its last job is still queued or running"
    DUPLICATE = "a duplicate of a unique job"


class TickJob(NamedTuple):
    job: NewJob
    batch_name: str = ""
    batch_options: BatchOptions | None = None
    """A job with callbacks is the only member of a batch."""


class TaskRun(NamedTuple):
    """What became of a tick: a job, a reason for letting it pass, or the error that kept it from being dealt with."""

    tick: float
    job_id: int | None = None
    skipped: str | None = None
    error: str | None = None

    @classmethod
    def list_of(cls, stored: str | None) -> list["TaskRun"]:
        """The latest first."""
        return [records.read(cls, run) for run in json.loads(stored or "[]")]

    def before(self, stored: str | None) -> str:
        """It takes the place of an error, which is tried again and again."""
        earlier = [run for run in self.list_of(stored) if run.tick != self.tick]
        return json.dumps([run._asdict() for run in [self, *earlier][:_RUNS_KEPT]])


class Ticks(NamedTuple):
    now: float
    rows: Mapping[str, Row[Any]]
    is_paused: bool
    last_round: float | None

    def of(self, identities: Iterable[str]) -> Row[Any] | None:
        """The latest of a task's rows."""
        rows = (row for identity in identities if (row := self.rows.get(_row_key(identity))))
        return max(rows, key=lambda row: row.last_tick, default=None)


class ScheduleStore:
    def __init__(self, store: JobStore) -> None:
        self._store = store
        self._database = store.database
        self._tasks = store.database.tables.scheduled_tasks

    def ticks(self) -> Ticks:
        def read(connection: Connection) -> Ticks:
            rows = {row.task: row for row in connection.execute(select(self._tasks))}
            is_paused, last_round = rows.pop(_PAUSE, None) is not None, rows.pop(_ROUND, None)
            now = connection.execute(select(self._database.now)).scalar_one()
            return Ticks(now, rows, is_paused, last_round.last_tick if last_round else None)

        return self._database.read(read)

    def pause(self) -> None:
        self._add(_PAUSE, self._database.now)

    def resume(self) -> bool:
        """False if the schedule was not paused."""
        return self._write(delete(self._tasks).where(self._tasks.c.task == _PAUSE)) > 0

    def take_roll(self, ticks: Ticks, identities: Iterable[str]) -> Ticks:
        """Forget a task that has left the schedule, so that it has missed nothing if it comes back.

        Not at once: during a deploy, another scheduler may still have it, or have it already.
        """
        tasks, present, rows = self._tasks, set(map(_row_key, identities)), dict(ticks.rows)
        if ticks.last_round is None or abs(ticks.now - ticks.last_round) > _ROUND_NOTED_FOR:
            noting = self._database.backend.upsert(tasks).values(task=_ROUND, last_tick=ticks.now)
            self._write(noting.on_conflict_do_update(index_elements=["task"], set_={"last_tick": ticks.now}))
        for key, row in ticks.rows.items():
            this = tasks.c.task == key
            if row.absent_since is not None and row.absent_since < ticks.now - _FORGET_AFTER:
                self._write(delete(tasks).where(this, tasks.c.absent_since == row.absent_since))
                del rows[key]
            elif (key in present) != (row.absent_since is None):
                self._write(update(tasks).where(this).values(absent_since=None if key in present else ticks.now))
        return ticks._replace(rows=rows)

    def enrol(self, ticks: Ticks, identities: Sequence[str], since: float) -> float:
        """From now on the task can miss ticks. Returns its last one, which for a new task is `since`."""
        last, job_id = (row.last_tick, row.last_job_id) if (row := ticks.of(identities)) else (since, None)
        for key in map(_row_key, identities):
            if key not in ticks.rows:
                self._add(key, last, job_id)
        return last

    def advance(
        self, identities: Sequence[str], tick: float, job: TickJob | None, may_overlap: bool, excuse: str | None = None
    ) -> tuple[Advance, int | None]:
        """Take the tick and queue its job, if it has one, in one transaction. Returns the job's id too."""
        tasks, jobs = self._tasks, self._database.tables.jobs
        keys = list(map(_row_key, identities))
        taking = update(tasks).where(tasks.c.last_tick < tick).values(last_tick=tick)
        taking = taking.returning(tasks.c.last_job_id, tasks.c.last_runs)

        def decide(transitions: Transitions, last_jobs: list[int | None]) -> tuple[Advance, int | None]:
            unfinished = select(jobs.c.id).where(jobs.c.id.in_(last_jobs)).limit(1)
            if not may_overlap and transitions.connection.scalar(unfinished):
                return Advance.OVERLAPS, None
            if job is None:
                return Advance.ADVANCED, None
            job_id = self._queue(transitions, job)
            return Advance.ADVANCED if job_id else Advance.DUPLICATE, job_id

        def advance(transitions: Transitions) -> tuple[Advance, int | None]:
            connection, rows = transitions.connection, []
            for key in keys:
                # A second scheduler waits for this row, and then no longer finds it behind.
                if (taken := connection.execute(taking.where(tasks.c.task == key)).first()) is None:
                    return Advance.TAKEN, None
                rows.append(taken)
            outcome, job_id = decide(transitions, [row.last_job_id for row in rows])
            run = TaskRun(tick, job_id, excuse or (None if outcome is Advance.ADVANCED else outcome.value))
            noting = update(tasks).where(tasks.c.task.in_(keys)).values(last_runs=run.before(rows[0].last_runs))
            connection.execute(noting.values(last_job_id=job_id) if job_id else noting)
            return outcome, job_id

        return self._store.change(advance)

    def note_error(self, ticks: Ticks, identities: Sequence[str], tick: float, error: str) -> None:
        """The tick stays due."""
        tasks, row = self._tasks, ticks.of(identities)
        runs = TaskRun(tick, error=storable(error, 300)).before(row.last_runs if row else None)
        is_due = tasks.c.task.in_(list(map(_row_key, identities))), tasks.c.last_tick < tick
        self._write(update(tasks).where(*is_due).values(last_runs=runs))

    def _queue(self, transitions: Transitions, tick_job: TickJob) -> int | None:
        (job, name, options), batch_id = tick_job, new_id()
        [job_id] = transitions.enqueue([job._replace(batch_id=batch_id) if options else job], exclusive=True)
        # The job comes first: a batch that had lost its member as a duplicate would report a success.
        if job_id and options:
            batches, now = self._database.tables.job_batches, self._database.now
            self._store.batches.insert(transitions.connection, batch_id, name, options, total_jobs=1, pending_jobs=1)
            is_old = batches.c.created_at < now - _BATCHES_KEPT, batches.c.finished_at < now - _BATCHES_KEPT
            transitions.connection.execute(delete(batches).where(batches.c.name == name, *is_old))
        return job_id

    def _add(self, key: str, last_tick: object, last_job_id: int | None = None) -> None:
        row = self._database.backend.upsert(self._tasks).values(task=key, last_tick=last_tick, last_job_id=last_job_id)
        self._write(row.on_conflict_do_nothing())

    def _write(self, statement: Any) -> int:
        return self._database.write(lambda connection: connection.execute(statement).rowcount)


def _row_key(identity: str) -> str:
    """Postgres cannot index text of any length."""
    if len(identity) <= _LONGEST_IDENTITY:
        return identity
    return f"{storable(identity, _LONGEST_IDENTITY)} #{key_number(identity)}"
