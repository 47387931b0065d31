"""The jobs that a step has gathered. Each reports its end to a row of its own, so they never wait for each other."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import BigInteger, Connection, Integer, Text, bindparam, case, delete, insert, select, update

from artisan_py.model.job import NewJob
from artisan_py.model.outcome import CANCELLED, CLEARED, Outcome, Settlement
from artisan_py.model.parcel import in_chunks
from artisan_py.model.steps import ChildState
from artisan_py.payload import display_name
from artisan_py.storage.backends.statements import ForJobs, ForRows, Prepared, constant
from artisan_py.storage.columns import due_by_now
from artisan_py.storage.database import Database
from artisan_py.storage.schema import PARKED, State

if TYPE_CHECKING:
    from artisan_py.storage.jobs.transitions import Transitions

_PENDING, _DROPPED = constant(ChildState.PENDING), constant(ChildState.DROPPED)


class GatheredJob(NamedTuple):
    child_id: int
    state: int
    result: str | None
    error: str | None


class Gathering:
    def __init__(self, database: Database) -> None:
        self._database, backend = database, database.backend
        self._children = children = database.tables.gathered_jobs
        of_step = children.c.job_id == bindparam("job", type_=BigInteger), children.c.step == bindparam("at_step")
        reading = select(*children.c[GatheredJob._fields]).where(*of_step).order_by(children.c.position)
        self._read = Prepared(reading, "job", "at_step")
        self._drop = Prepared(delete(children).where(*of_step), "job", "at_step")
        self._insert = ForRows(backend, self._inserting, child=BigInteger, job=BigInteger, step=Integer, place=Integer)
        self._report = ForJobs(backend, children.c.child_id, self._reporting, state=Integer, result=Text, error=Text)
        reopening = update(children).values(state=_PENDING, error=None)
        self._reopen = ForJobs(backend, children.c.child_id, lambda row: reopening.where(row.matches))

    def queue(self, transitions: "Transitions", parent_id: int, step: int, jobs: Sequence[NewJob]) -> None:
        ids = [job_id for chunk in in_chunks(jobs) for job_id in transitions.enqueue(chunk)]
        self._insert.ask(transitions.connection, [(job_id, parent_id, step, at) for at, job_id in enumerate(ids)])

    def read(self, connection: Connection, parent_id: int, step: int) -> list[GatheredJob]:
        return list(map(GatheredJob._make, self._read.ask(connection, parent_id, step)()))

    def drop(self, connection: Connection, parent_id: int, step: int) -> None:
        self._drop.ask(connection, parent_id, step)

    def report(self, connection: Connection, ended: Sequence[Settlement]) -> set[int]:
        """Returns the parents."""
        return {parent_id for (parent_id,) in self._report.ask(connection, list(map(_report, ended)))()}

    def reopen(self, connection: Connection, child_ids: Sequence[int]) -> None:
        self._reopen.ask(connection, [(child_id,) for child_id in child_ids])

    def cancel(self, transitions: "Transitions", parent_ids: Sequence[int]) -> list[int]:
        """Mark the pending children, and return them. Ending them here would need their keys' locks."""
        tables, children = self._database.tables, self._children
        jobs, steps, connection = tables.jobs, tables.job_steps, transitions.connection
        is_pending = children.c.job_id.in_(parent_ids), children.c.state == _PENDING
        pending = self._database.backend.among(jobs.c.id, select(children.c.child_id).where(*is_pending))
        marking = update(jobs).values(
            verdict=CANCELLED.dump(),
            state=case((jobs.c.state.in_(PARKED), constant(State.READY)), else_=jobs.c.state),
            available_at=due_by_now(self._database),
        )
        if marked := list(connection.scalars(marking.where(pending).returning(jobs.c.id))):
            # As after a failure, so that a retry of the parent retries them.
            error = "A gathered job was cancelled with its parent."
            connection.execute(update(children).where(*is_pending).values(state=ChildState.FAILED, error=error))
            is_open = steps.c.job_id.in_(parent_ids), steps.c.kind == "gather", steps.c.finished_at.is_(None)
            connection.execute(update(steps).where(*is_open).values(error=error))
            transitions.has_readied = True
        return marked

    def _inserting(self, row: Any) -> Any:
        values = select(row.child, row.job, row.step, row.place, _PENDING)
        return insert(self._children).from_select(["child_id", "job_id", "step", "position", "state"], values)

    def _reporting(self, row: Any) -> Any:
        children = self._children
        reporting = update(children).where(row.matches, (children.c.state == _PENDING) | (row.state != _DROPPED))
        return reporting.values(state=row.state, result=row.result, error=row.error).returning(children.c.job_id)


def _report(one: Settlement) -> tuple[int, int, str | None, str | None]:
    if one.outcome is Outcome.DONE:
        return one.claim.id, int(ChildState.DONE), one.result_for_parent, None
    if one.is_cancelled:
        state, how = ChildState.DROPPED, "was cancelled."
    elif one.failure:
        state, how = ChildState.FAILED, f"failed with {one.failure.exception}: {one.failure.message}"
    else:
        why = f": {one.reason.rstrip('.')}." if one.reason else "."
        state, how = ChildState.DROPPED, "was cleared." if one.reason == CLEARED else f"was skipped{why}"
    return one.claim.id, int(state), None, f"{display_name(one.claim.name)} (job {one.claim.id}) {how}"
