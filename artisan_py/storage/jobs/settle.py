"""Storing outcomes: the ways out of the jobs table, and the way back into the queue."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from sqlalchemy import (
    BigInteger,
    Connection,
    Double,
    Integer,
    Table,
    Text,
    bindparam,
    case,
    delete,
    func,
    insert,
    select,
    true,
    update,
)

from artisan_py.model.guards import Guards
from artisan_py.model.job import Claim
from artisan_py.model.outcome import CANCELLED, Outcome, Settlement
from artisan_py.storage.backends.statements import ForJobs, ForRows, constant
from artisan_py.storage.database import Database
from artisan_py.storage.jobs.history import History
from artisan_py.storage.schema import DESCRIPTION, State

# Well under the clocks' resolution. A time that travels as JSON may come back with another last digit.
_SAME_INSTANT = 2e-6
_WORKER = bindparam("worker", type_=BigInteger)
_FAILURE: dict[str, Any] = {"unentered": Integer, "kind": Text, "text": Text, "trace": Text}
_RETURN: dict[str, Any] = {"delay": Double, "tried": Integer, "crashed": Integer, "verdict": Text, "reason": Text}
_RETURN |= {"interrupted": Integer, "refused": Integer}


class Settler:
    def __init__(self, database: Database, keeps_history: bool) -> None:
        self._database, self._jobs = database, database.tables.jobs
        jobs, statuses, backend = database.tables.jobs, database.tables.job_statuses, database.backend

        def claimed(build: Callable[[Any], Any], **columns: Any) -> ForJobs:
            return ForJobs(backend, jobs.c.id, build, "worker", started=Double, **columns)

        self._confirm = claimed(lambda row: select(jobs.c.id).where(self.is_ours(row)).with_for_update())
        self._delete = claimed(
            lambda row: delete(jobs).where(self.is_ours(row)).returning(backend.announcing(jobs.c.id))
        )
        self._delete_plain = ForJobs(
            backend, jobs.c.id, lambda row: delete(jobs).where(self._is_workers(row)).returning(jobs.c.id), "worker"
        )
        self.history = History(database, self.is_ours, self._is_workers) if keeps_history else None
        self._fail = claimed(self._failing, **_FAILURE, owes_hook=Integer)
        self._set_aside = claimed(self._setting_aside)
        self._requeue = claimed(self._requeuing, **_FAILURE, **_RETURN, unique=BigInteger)
        self._drop_status = ForJobs(backend, statuses.c.job_id, lambda row: delete(statuses).where(row.matches))
        self._drop_belongings = [
            ForJobs(backend, table.c.job_id, partial(self._dropping, table)) for table in database.tables.belongings
        ]
        self._keep_result = ForRows(
            backend, self._keeping, job=BigInteger, name=Text, queue=Text, result=Text, ttl=Double
        )

    def confirm(self, connection: Connection, claims: Sequence[Claim], worker_id: int | None) -> set[int]:
        """The jobs that are still this worker's. They stay so until the transaction ends."""
        return {job_id for (job_id,) in self._confirm.ask(connection, [claim.token for claim in claims], worker_id)()}

    def delete(
        self, connection: Connection, plain: Sequence[Settlement], worker_id: int | None
    ) -> Callable[[], set[int]]:
        """`store` for jobs that only need to leave the table."""
        if self.history:
            deleted = self.history.end_plain(connection, plain, worker_id)
        elif len(plain) == 1:
            deleted = self._delete.ask(connection, [plain[0].claim.token], worker_id)
        else:
            # Only its loop settles several, and that claims none of them anew meanwhile: its id is token enough.
            deleted = self._delete_plain.ask(connection, [(one.claim.id,) for one in plain], worker_id)
        return lambda: {job_id for (job_id,) in deleted()}

    def store(
        self, connection: Connection, settlements: Sequence[Settlement], worker_id: int | None
    ) -> Callable[[], Collection[int]]:
        """Answers with the ids of the jobs that were still this worker's. Nothing is stored for the others."""
        ended, failing, back = list[Settlement](), list[Settlement](), list[Settlement]()
        for one in settlements:
            if one.outcome is Outcome.DONE or one.outcome is Outcome.SKIPPED:
                ended.append(one)
            else:
                (back if one.goes_back else failing).append(one)
        history, tokens = self.history, [] if self.history else [one.claim.token for one in ended]
        if history and (failing or back):
            history.note_attempts(connection, failing + back, worker_id)
        if failing:
            rows = [(*_failure(one), int(one.owes_hook)) for one in failing]
            failed = {job_id for (job_id,) in self._fail.ask(connection, rows, worker_id)()}
            tokens += [one.claim.token for one in failing if one.claim.id in failed]
        self._set_aside.ask(connection, [one.claim.token for one in ended if one.is_halted], worker_id)
        recorded = history.end(connection, ended, worker_id) if history else list
        deleted = self._delete.ask(connection, tokens, worker_id)
        requeued = self._requeue.ask(connection, [*map(_return, back)], worker_id) if back else list
        ours: set[int] = set()

        def stored() -> Collection[int]:
            if not ours:
                ours.update([job_id for (job_id,) in recorded() + deleted() + requeued()])
            return ours

        if with_status := [one for one in ended if _kept(one) or one.has_status or one.claim.attempts > 1]:
            self._store_statuses(connection, [one for one in with_status if one.claim.id in stored()])
        return stored

    def drop_belongings(self, connection: Connection, ids: Collection[int]) -> None:
        """For jobs of which no record is left."""
        for dropping in self._drop_belongings:
            dropping.ask(connection, [(job_id,) for job_id in ids])

    def _store_statuses(self, connection: Connection, ended: Sequence[Settlement]) -> None:
        self._drop_status.ask(connection, [(one.claim.id,) for one in ended if not _kept(one)])
        results = [(one.claim.id, one.claim.name, one.claim.queue, *kept) for one in ended if (kept := _kept(one))]
        self._keep_result.ask(connection, results)
        if not self.history:
            self.drop_belongings(connection, [one.claim.id for one in ended if one.has_status])

    def _dropping(self, table: Table, row: Any) -> Any:
        """A batch keeps its skipped members for a retry beyond their records, and they must then resume."""
        skipped = self._database.tables.skipped_jobs
        kept = select(skipped.c.id).where(skipped.c.id == table.c.job_id).correlate(table).scalar_subquery()
        return delete(table).where(row.matches, kept.is_(None))

    def _is_workers(self, row: Any) -> Any:
        return row.matches & (self._jobs.c.worker_id == _WORKER)

    def is_ours(self, row: Any) -> Any:
        """The claim token. A job that was taken over, cleared or claimed anew no longer matches it."""
        jobs = self._jobs
        is_workers = jobs.c.worker_id.is_not_distinct_from(_WORKER)
        return row.matches & is_workers & (func.abs(func.coalesce(jobs.c.started_at, 0) - row.started) < _SAME_INSTANT)

    def _failing(self, row: Any) -> Any:
        jobs, failed = self._jobs, self._database.tables.failed_jobs
        values = {name: jobs.c[name] for name in (*DESCRIPTION, "id", "created_at", "retry_until")}
        values |= {"attempts": jobs.c.attempts - row.unentered, "failed_at": self._database.now}  # type: ignore[dict-item]
        values |= {"exception": row.kind, "message": row.text, "traceback": row.trace}
        values["hook_worker_id"] = case((row.owes_hook == constant(1), jobs.c.worker_id))  # type: ignore[assignment]
        ours = select(*values.values()).where(self.is_ours(row)).with_for_update(of=jobs)
        return insert(failed).from_select(list(values), ours).returning(failed.c.id)

    def _setting_aside(self, row: Any) -> Any:
        jobs = self._jobs
        values: dict[str, Any] = {name: jobs.c[name] for name in (*DESCRIPTION, "id", "created_at", "retry_until")}
        values["available_at"] = func.coalesce(jobs.c.due_before_skip, jobs.c.available_at)
        ours = select(*values.values()).where(self.is_ours(row)).with_for_update(of=jobs)
        return insert(self._database.tables.skipped_jobs).from_select(list(values), ours)

    def _requeuing(self, row: Any) -> Any:
        jobs = self._jobs
        cancelled = jobs.c.verdict == CANCELLED.dump()
        due = func.coalesce(self._database.now + row.delay, jobs.c.available_at)
        requeuing = update(jobs).values(
            state=constant(State.READY),
            worker_id=None,
            available_at=case((cancelled, jobs.c.available_at), else_=due),
            attempts=jobs.c.attempts - row.unentered,
            exceptions=jobs.c.exceptions + row.tried,
            crashes=jobs.c.crashes + row.crashed,
            interruptions=jobs.c.interruptions + row.interrupted,
            refused_at=case((row.refused == constant(1), func.coalesce(jobs.c.refused_at, self._database.now))),
            verdict=case((cancelled, jobs.c.verdict), else_=row.verdict),
            waiting_for=row.reason,
            last_error=func.coalesce(row.kind + ": " + row.text, jobs.c.last_error),
            last_traceback=func.coalesce(row.trace, jobs.c.last_traceback),
            unique_key=func.coalesce(row.unique, jobs.c.unique_key),
        )
        return requeuing.where(self.is_ours(row)).returning(jobs.c.id)

    def _keeping(self, row: Any) -> Any:
        names = ["job_id", "name", "queue", "result", "expires_at"]
        values = select(row.job, row.name, row.queue, row.result, self._database.now + row.ttl).where(true())
        upsert = self._database.backend.upsert(self._database.tables.job_statuses).from_select(names, values)
        return upsert.on_conflict_do_update(
            index_elements=names[:1], set_={name: upsert.excluded[name] for name in names[1:]}
        )


def _kept(one: Settlement) -> tuple[str, float] | None:
    """The result and its lifetime, if the job sets `keep_result`."""
    return (one.result.text, one.result.keep_for) if one.result and one.result.keep_for else None


def _failure(one: Settlement) -> tuple[object, ...]:
    return *one.claim.token, int(not one.entered), *(one.failure or (None, None, None))


def _return(one: Settlement) -> tuple[object, ...]:
    tried = one.outcome is Outcome.RETRY and not one.crashed
    # A job that is unique until processing, and was held back before `handle`, is unique again.
    unique = None if one.entered or one.claim.verdict else Guards.load(one.claim.guards).unique
    back = one.delay, int(tried), int(one.crashed), one.verdict, one.reason, int(one.interrupted), int(one.refused)
    return *_failure(one), *back, unique and unique.number
