"""The steps that jobs have finished, or are suspended at."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from sqlalchemy import BigInteger, Connection, Double, Integer, Table, Text, bindparam, delete, func, select, update

from artisan_py.errors import ClaimLostError
from artisan_py.model.job import Claim
from artisan_py.model.steps import Step
from artisan_py.storage.backends.statements import ForJobs, Prepared
from artisan_py.storage.database import Database
from artisan_py.storage.group_commit import GroupCommit
from artisan_py.storage.jobs.settle import Settler

_TYPES: dict[str, Any] = {"position": Integer, "wake_key": BigInteger, "event_token": BigInteger}
_COLUMNS = {name: _TYPES.get(name, Double if name.endswith("_at") else Text) for name in Step._fields}
_MARKS: dict[str, Any] = {"options": Text, "exceptions": Integer, "crashes": Integer, "interruptions": Integer}
_marks = attrgetter(*_MARKS)


class Journal:
    def __init__(self, database: Database, settler: Settler) -> None:
        self._database, self._settler = database, settler
        self._jobs, self._steps = jobs, steps = database.tables.jobs, database.tables.job_steps
        of_jobs = partial(ForJobs, database.backend, jobs.c.id)
        self._write = of_jobs(self._writing, "worker", started=Double, **_COLUMNS)
        self._write_and_mark = of_jobs(self._writing_and_marking, "worker", started=Double, **_COLUMNS, **_MARKS)
        self._mark = of_jobs(self._marking, **_MARKS)
        self._commits = GroupCommit(database)
        self._forget = [
            ForJobs(database.backend, table.c.job_id, partial(_deleting, table))
            for table in (steps, database.tables.gathered_jobs)
        ]
        of_job = select(*steps.c[Step._fields]).where(steps.c.job_id == bindparam("job", type_=BigInteger))
        self._read = Prepared(of_job.order_by(steps.c.position), "job")

    def read(self, connection: Connection, job_id: int) -> list[Step]:
        return list(map(Step._make, self._read.ask(connection, job_id)()))

    def write(self, connection: Connection, claim: Claim, worker_id: int | None, step: Step, marks: bool) -> None:
        """The statement also checks that the job is still this worker's, and keeps it so.

        With `marks` it stores the claim's options and counts of failures too, which the step has changed.
        """
        row = claim.id, claim.started_at, *step
        if marks and self._database.backend.writes_in_subqueries:
            written = self._write_and_mark.ask(connection, [(*row, *_marks(claim))], worker_id)()
        elif (written := self._write.ask(connection, [row], worker_id)()) and marks:
            self._mark.ask(connection, [(claim.id, *_marks(claim))])
        if not written:
            raise ClaimLostError("The job was taken over, cancelled or cleared, so its step is rolled back.")

    def commit(self, writing: Callable[[Connection], None], *, marks: bool) -> None:
        """For a step that has nothing else to commit. Where writers take turns, a worker's jobs share the commit."""

        def sparing_the_others(connection: Connection) -> ClaimLostError | None:
            try:
                writing(connection)
            except ClaimLostError as error:
                return error
            return None

        is_one_statement = not marks or self._database.backend.writes_in_subqueries
        if not self._database.backend.has_one_writer:
            (self._database.write_alone if is_one_statement else self._database.write_apart)(writing)
        elif lost := self._commits.write_apart("", sparing_the_others, is_one_statement=is_one_statement):
            raise lost

    def write_suspended(self, connection: Connection, steps: Sequence[tuple[Claim, Step]]) -> None:
        """For jobs that this transaction has just put back into the queue."""
        self._write.ask(connection, [(claim.id, claim.started_at, *step) for claim, step in steps], None)
        self._mark.ask(connection, [(claim.id, *_marks(claim)) for claim, step in steps if step.position == 0])

    def forget(self, connection: Connection, job_ids: Sequence[int]) -> None:
        for forgetting in self._forget:
            forgetting.ask(connection, [(job_id,) for job_id in job_ids])

    def deadline(self, claim: Claim) -> float | None:
        return deadline_of(self._database, self._jobs, claim.id, self._database.now)

    def _writing(self, row: Any) -> Any:
        ours = self._values(self._jobs, row).where(self._settler.is_ours(row))
        return self._upserting(ours.with_for_update(of=self._jobs))

    def _writing_and_marking(self, row: Any) -> Any:
        marked = self._marking(row).where(self._settler.is_ours(row)).returning(self._jobs.c.id).cte("marked")
        return self._upserting(self._values(marked, row))

    def _values(self, job: Any, row: Any) -> Any:
        return select(job.c.id, *(getattr(row, name) for name in Step._fields))

    def _upserting(self, values: Any) -> Any:
        upsert = self._database.backend.upsert(self._steps).from_select(["job_id", *Step._fields], values)
        changed = {name: upsert.excluded[name] for name in Step._fields[2:]}
        changed["woken_at"] = func.coalesce(upsert.excluded.woken_at, self._steps.c.woken_at)
        upsert = upsert.on_conflict_do_update(index_elements=["job_id", "position"], set_=changed)
        return upsert.returning(self._steps.c.job_id)

    def _marking(self, row: Any) -> Any:
        return update(self._jobs).where(row.matches).values({name: getattr(row, name) for name in _MARKS})


def deadline_of(database: Database, table: Table, job_id: int, until: Any) -> float | None:
    """The job's `retry_until`, moved on to count from the end of the last suspension that was over by then."""
    steps = database.tables.job_steps
    ended_at = func.coalesce(steps.c.woken_at, steps.c.due_at)
    resumed_at = select(func.max(ended_at)).where(
        steps.c.job_id == job_id, ended_at > table.c.created_at, ended_at <= until
    )
    moved_by = func.coalesce(resumed_at.correlate(table).scalar_subquery() - table.c.created_at, 0)
    finding = select(table.c.retry_until + moved_by).where(table.c.id == job_id)
    found: float | None = database.read(lambda connection: connection.scalar(finding))
    return found


def _deleting(table: Table, row: Any) -> Any:
    return delete(table).where(row.matches)
