"""The record of jobs that have ended, and of the attempts that did not end them.

The database copies it from the job's own row, in the transaction that settles the job. A failed or cancelled job
needs no record here: `failed_jobs` keeps its whole row, for a retry.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Double,
    Integer,
    Table,
    Text,
    bindparam,
    case,
    cast,
    delete,
    func,
    insert,
    select,
)
from sqlalchemy import literal_column as sql

from artisan_py.model.job import Claim
from artisan_py.model.outcome import Settlement, Verdict
from artisan_py.model.records import storable
from artisan_py.payload.describing import SECRET, abridge
from artisan_py.storage.backends.backend import Answer
from artisan_py.storage.backends.statements import ForJobs, constant
from artisan_py.storage.database import Database

KEPT_CHARACTERS = 1000
MOST_ATTEMPTS = 100
_MOST_ABRIDGED = 256 << 10
_LONGEST_TRACEBACK = 8000
_VERDICTS = {"timeout": "timed out", "crash": "crashed", "cancel": "cancelled"}
_COPIED = ("id", "queue", "name", "batch_id", "chain_id", "parent_id", "cause", "created_at", "available_at")
_ENDING: dict[str, Any] = {"ending": Text, "unentered": Integer, "reason": Text, "arguments": Text, "result": Text}
_ATTEMPT: dict[str, Any] = {"outcome": Text, "error": Text, "trace": Text, "reason": Text}

Pick = Callable[[Any], ColumnElement[bool]]
"""For a row of values, the condition on the jobs table that picks its job."""


class Retention(NamedTuple):
    seconds: float = 0.0
    limit: int = 0


NO_HISTORY = Retention()


class History:
    def __init__(self, database: Database, is_ours: Pick, is_workers: Pick) -> None:
        """`is_ours` checks a claim's token, and `is_workers` only its worker."""
        self._database, self._tables, self._is_ours = database, database.tables, is_ours
        backend, jobs, records = database.backend, database.tables.jobs, database.tables.job_history
        self._end_one = self._moving(is_ours, self._plain, started=Double)
        self._end_plain = self._moving(is_workers, self._plain)
        self._end = self._moving(is_ours, self._detailed, started=Double, **_ENDING)
        self._note = ForJobs(backend, jobs.c.id, self._noting, "worker", started=Double, **_ATTEMPT)
        self._reopen = ForJobs(backend, records.c.id, lambda row: delete(records).where(row.matches))

    def end_plain(self, connection: Connection, plain: Sequence[Settlement], worker_id: int | None) -> Answer:
        """`end` for jobs that are done at their first attempt, and have nothing of their own to store."""
        ids = [
            (one.claim.id,) for one in plain if len(text := one.claim.payload) <= KEPT_CHARACTERS and SECRET not in text
        ]
        if len(ids) < len(plain):
            return self.end(connection, plain, worker_id)
        if len(ids) == 1:
            return self._end_one(connection, [plain[0].claim.token], worker_id)
        return self._end_plain(connection, ids, worker_id)

    def end(self, connection: Connection, ended: Sequence[Settlement], worker_id: int | None) -> Answer:
        """Move the jobs from the queue into history. Answers with the ids of those that were still this worker's."""
        return self._end(connection, [*map(_ending, ended)], worker_id)

    def note_attempts(self, connection: Connection, others: Sequence[Settlement], worker_id: int | None) -> None:
        """For jobs that go back or fail. Call it while they are still this worker's."""
        # Carrying out a verdict is no attempt: the run that it is about has been noted.
        tried = [one for one in others if one.entered or (one.failure and not one.refused and not one.claim.verdict)]
        if worker_id is not None:
            self._note.ask(connection, [*map(_attempt, tried)], worker_id)
            for one in tried:
                if one.claim.attempts > MOST_ATTEMPTS:
                    connection.execute(self._trimming(one.claim.id))

    def reopen(self, connection: Connection, ids: Collection[int]) -> None:
        """The jobs are queued again, as a batch's skipped members can be."""
        self._reopen.ask(connection, [(job_id,) for job_id in ids])

    def _moving(self, pick: Pick, details: Callable[[Any], dict[str, Any]], **columns: Any) -> Callable[..., Answer]:
        backend, jobs, records = self._database.backend, self._tables.jobs, self._tables.job_history

        def values(row: Any) -> dict[str, Any]:
            return {name: jobs.c[name] for name in _COPIED} | {"ended_at": self._database.now} | details(row)

        def moving(row: Any) -> Any:
            taken = [value.label(name) for name, value in values(row).items()]
            gone = delete(jobs).where(pick(row)).returning(*taken).cte("gone")
            return insert(records).from_select(gone.c.keys(), select(gone)).returning(backend.announcing(records.c.id))

        def copying(row: Any) -> Any:
            return insert(records).from_select(list(values(row)), select(*values(row).values()).where(pick(row)))

        def deleting(row: Any) -> Any:
            return delete(jobs).where(pick(row)).returning(jobs.c.id)

        if backend.writes_in_subqueries:
            return ForJobs(backend, jobs.c.id, moving, "worker", **columns).ask
        copy, drop = (ForJobs(backend, jobs.c.id, build, "worker", **columns) for build in (copying, deleting))

        def move(connection: Connection, rows: Sequence[Any], worker_id: int | None) -> Answer:
            copy.ask(connection, rows, worker_id)
            return drop.ask(connection, rows, worker_id)

        return move

    def _plain(self, row: Any) -> dict[str, Any]:
        jobs = self._tables.jobs
        ran = {"started_at": jobs.c.started_at, "attempts": jobs.c.attempts, "worker": self._worker()}
        return ran | {"state": sql("'done'", Text), "arguments": case((self._keeps_arguments(), jobs.c.payload))}

    def _detailed(self, row: Any) -> dict[str, Any]:
        jobs, statuses = self._tables.jobs, self._tables.job_statuses
        has_run = (row.unentered == constant(0)) & jobs.c.worker_id.is_not(None)
        beginning = func.substr(jobs.c.payload, constant(1), constant(KEPT_CHARACTERS))
        arguments = func.coalesce(row.arguments, case((~beginning.contains(SECRET), beginning)))
        progress = select(statuses.c.progress).where(statuses.c.job_id == jobs.c.id).correlate(jobs)
        return {
            "state": row.ending,
            "started_at": case((has_run, jobs.c.started_at)),
            "attempts": jobs.c.attempts - row.unentered,
            "worker": case((has_run, self._worker())),
            "reason": row.reason,
            "arguments": case((self._keeps_arguments(), arguments)),
            "progress": progress.scalar_subquery(),
            "result": row.result,
        }

    def _keeps_arguments(self) -> ColumnElement[bool]:
        options = self._tables.jobs.c.options
        return options.is_(None) | ~(options.contains('"encrypted"') | options.contains('"keep_history"'))

    def _worker(self, workers: Table | None = None) -> Any:
        workers = self._tables.queue_workers if workers is None else workers
        is_it = workers.c.id == bindparam("worker", type_=BigInteger)
        return select(worker_label(workers)).where(is_it).scalar_subquery()

    def _noting(self, row: Any) -> Any:
        jobs = self._tables.jobs
        values: dict[str, Any] = {"job_id": jobs.c.id, "started_at": jobs.c.started_at, "ended_at": self._database.now}
        values["worker"] = func.coalesce(self._worker(), self._worker(self._tables.dead_workers))
        values |= {"outcome": row.outcome, "error": row.error, "traceback": row.trace, "reason": row.reason}
        ours = select(*values.values()).where(self._is_ours(row))
        return insert(self._tables.job_attempts).from_select(list(values), ours)

    def _trimming(self, job_id: int) -> Any:
        attempts = self._tables.job_attempts
        newest = select(attempts.c.position).where(attempts.c.job_id == job_id).order_by(attempts.c.position.desc())
        too_old = newest.offset(MOST_ATTEMPTS).limit(1).correlate(None).scalar_subquery()
        return delete(attempts).where(attempts.c.job_id == job_id, attempts.c.position <= too_old)


def worker_label(workers: Any) -> Any:
    return workers.c.name + " (" + workers.c.host + ", pid " + cast(workers.c.pid, Text) + ")"


def _ending(one: Settlement) -> tuple[object, ...]:
    reason = None if one.reason in (None, one.ending) else storable(one.reason or "", KEPT_CHARACTERS)
    result = one.result and one.result.for_history
    return *one.claim.token, one.ending, int(not one.entered), reason, _abridged(one.claim), result


def _abridged(claim: Claim) -> str | None:
    """None leaves it to the database, which copies the payload's beginning unless that holds a secret."""
    text = claim.payload or ""  # Whoever ends a job without running it may not have read its payload.
    needs_it = len(text) <= _MOST_ABRIDGED and (len(text) > KEPT_CHARACTERS or SECRET in text)
    return abridge(text, KEPT_CHARACTERS) if needs_it else None


def _attempt(one: Settlement) -> tuple[object, ...]:
    outcome: str = one.ending or ("retried" if one.failure else "released")
    error = trace = None
    if one.failure:
        error, trace = f"{one.failure.exception}: {one.failure.message}", one.failure.traceback
    elif one.verdict:
        kind, error, trace = Verdict.load(one.verdict)
        outcome = _VERDICTS.get(kind, outcome)
    trace, reason = trace and storable(trace, _LONGEST_TRACEBACK), one.reason and storable(one.reason, KEPT_CHARACTERS)
    return *one.claim.token, "crashed" if one.crashed else outcome, error, trace or None, reason
