"""What an operator does to queues and to the jobs in them."""

from typing import Literal

from sqlalchemy import ColumnElement, Connection, delete, func, select, true, update

from artisan_py.errors import JobCancelledError
from artisan_py.model.job import ALL_QUEUES, CANCELLED, CLEARED, Claim, Failure, Outcome, Settlement, Verdict
from artisan_py.storage.jobs.settle import Settler
from artisan_py.storage.reports.job import LARGEST_ID
from artisan_py.storage.schema import State

_CHUNK = 200
_CANCELLATION = Failure(JobCancelledError.__name__, Verdict.load(CANCELLED).message, "")


class Operations:
    def __init__(self, settler: Settler) -> None:
        self._settler = settler
        self._database = settler.store.database
        self._tables = self._database.tables
        jobs = self._tables.jobs
        self._rows = select(jobs.c.worker_id, *(jobs.c[name] for name in Claim._fields))

    def size(self, queue: str) -> int:
        counting = select(func.count()).select_from(self._tables.jobs).where(self._on(queue))
        return self._database.read(lambda connection: connection.scalar(counting)) or 0

    def clear(self, queue: str) -> int:
        jobs = self._tables.jobs
        last = self._database.read(lambda connection: connection.scalar(select(func.max(jobs.c.id)))) or 0
        chosen = self._on(queue) & (jobs.c.id <= last)
        untied = jobs.c.guards.is_(None) & jobs.c.batch_id.is_(None) & jobs.c.chain_id.is_(None)
        cleared = self._database.write(
            lambda connection: connection.execute(delete(jobs).where(chosen, untied)).rowcount
        )

        def clear_tied(connection: Connection) -> int | None:
            # Running jobs come last, so that their keys are not handed to jobs that are about to be cleared.
            for state in (State.WAITING, State.READY, State.RUNNING):
                rows = connection.execute(self._rows.where(chosen, jobs.c.state == state).limit(_CHUNK)).all()
                if rows:
                    worker_id = rows[0][0]
                    dropped = [_cleared(Claim._make(row[1:])) for row in rows if row[0] == worker_id]
                    return len(dropped) - len(self._settler.settle(connection, dropped, worker_id))
            return None

        while (count := self._database.write(clear_tied)) is not None:
            cleared += count
        self._settler.store.bell.ring()
        return cleared

    def cancel(self, job_id: int) -> Literal["cancelled", "stopping"] | None:
        jobs = self._tables.jobs

        def cancel(connection: Connection) -> Literal["cancelled", "stopping"] | None:
            # Each round loses only to a worker that moved the job in between.
            while row := connection.execute(self._rows.where(jobs.c.id == job_id)).first():
                if row[0] is None:
                    failed = Settlement(Claim._make(row[1:]), Outcome.FAIL, failure=_CANCELLATION)
                    if not self._settler.settle(connection, [failed], None):
                        return "cancelled"
                else:
                    marking = update(jobs).where(jobs.c.id == job_id, jobs.c.worker_id == row[0])
                    if connection.execute(marking.values(verdict=CANCELLED)).rowcount:
                        return "stopping"
            return None

        outcome = self._database.write(cancel) if 0 < job_id <= LARGEST_ID else None
        self._settler.store.bell.ring()
        return outcome

    def pause(self, queue: str) -> None:
        pausing = self._database.upsert(self._tables.queue_pauses).values(queue=queue, paused_at=self._database.now)
        self._database.write(lambda connection: connection.execute(pausing.on_conflict_do_nothing()))

    def resume(self, queue: str) -> None:
        pauses = self._tables.queue_pauses
        resuming = delete(pauses).where(true() if queue == ALL_QUEUES else pauses.c.queue == queue)
        self._database.write(lambda connection: connection.execute(resuming))
        self._settler.store.bell.ring()

    def paused(self) -> list[str]:
        names = select(self._tables.queue_pauses.c.queue)
        return self._database.read(lambda connection: list(connection.scalars(names)))

    def set_progress(self, job_id: int, progress: str) -> None:
        upsert = self._database.upsert(self._tables.job_statuses).values(job_id=job_id, progress=progress)
        upsert = upsert.on_conflict_do_update(index_elements=["job_id"], set_={"progress": progress})
        self._database.write(lambda connection: connection.execute(upsert))

    def prune_statuses(self) -> None:
        """Delete results that have expired, and the progress of jobs that are gone."""
        jobs, failed, statuses = self._tables.jobs, self._tables.failed_jobs, self._tables.job_statuses
        is_known = [select(table.c.id).where(table.c.id == statuses.c.job_id).exists() for table in (jobs, failed)]
        orphaned = statuses.c.expires_at.is_(None) & ~is_known[0] & ~is_known[1]
        stale = orphaned | (statuses.c.expires_at < self._database.now)
        if self._database.read(lambda connection: connection.scalar(select(statuses.c.job_id).where(stale).limit(1))):
            self._database.write(lambda connection: connection.execute(delete(statuses).where(stale)))

    def _on(self, queue: str) -> ColumnElement[bool]:
        jobs = self._tables.jobs
        # Naming every state lets the index, which starts with the state, find the queue.
        return true() if queue == ALL_QUEUES else jobs.c.state.in_(list(State)) & (jobs.c.queue == queue)


def _cleared(claim: Claim) -> Settlement:
    return Settlement(claim, Outcome.SKIPPED, reason=CLEARED, ends_chain=True)
