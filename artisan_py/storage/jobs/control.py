"""What an operator does to queues and to the jobs in them."""

from typing import Literal

from sqlalchemy import ColumnElement, Connection, delete, func, select, true, update

from artisan_py.model.job import ALL_QUEUES, Claim, could_be_id
from artisan_py.model.outcome import CANCELLATION, CANCELLED, CLEARED, Failure, Outcome, Settlement
from artisan_py.storage import chunks
from artisan_py.storage.columns import due_by_now, light_claim
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.jobs.transitions import Transitions
from artisan_py.storage.schema import CLAIMABLE, PARKED, State
from artisan_py.storage.workers.lock_notes import LockNotes

_MOST_CLEARED = 1000
_CANCELLATION = Failure(CANCELLATION, CANCELLED.message, "")


class Operations:
    def __init__(self, store: JobStore) -> None:
        self._store, self._database, self._tables = store, store.database, store.database.tables
        jobs = self._tables.jobs
        self._rows = select(jobs.c.worker_id, *light_claim(jobs))

    def size(self, queue: str) -> int:
        counting = select(func.count()).select_from(self._tables.jobs).where(self._on(queue))
        return self._database.read(lambda connection: connection.scalar(counting)) or 0

    def unclaimed(self, job_id: int) -> Claim | None:
        """A job's row, for a caller that runs it without a worker."""
        row = select(*(self._tables.jobs.c[name] for name in Claim._fields)).where(self._tables.jobs.c.id == job_id)
        return next(map(Claim._make, self._database.read(lambda connection: connection.execute(row).all())), None)

    def clear(self, queue: str) -> int:
        jobs = self._tables.jobs
        last = self._database.read(lambda connection: connection.scalar(select(func.max(jobs.c.id)))) or 0
        chosen = (jobs.c.id + 0 <= last) & (true() if queue == ALL_QUEUES else jobs.c.queue == queue)

        def clear_some(transitions: Transitions) -> int | None:
            # Running jobs come last, so that their keys are not handed to jobs that are about to be cleared.
            for state in (*PARKED, *CLAIMABLE, State.RUNNING):
                some = self._rows.where(chosen, jobs.c.state == state).limit(_MOST_CLEARED)
                if rows := transitions.connection.execute(some).all():
                    worker_id = rows[0][0]
                    dropped = [_cleared(Claim._make(row[1:])) for row in rows if row[0] == worker_id]
                    return len(transitions.settle(dropped, worker_id)())
            return None

        return sum(iter(lambda: self._store.change(clear_some), None))

    def cancel(self, job_id: int) -> Literal["cancelled", "stopping"] | None:
        # A job that holds the write lock would keep this very change out until it has ended.
        with LockNotes(self._database).asking_to_stop(job_id) as was_stopped:
            answer, orphans = self._store.change(lambda changes: (self._cancel(changes, job_id), changes.orphans))
            answer = answer or ("stopping" if was_stopped() else None)
        for orphan in orphans[: chunks.ROWS]:  # All are marked, and workers end the others.
            self.cancel(orphan)
        return answer

    def mark_cancelled(self, connection: Connection, job_id: int) -> bool:
        """Keep a queued job from running, in a transaction that may last. Says whether the job exists at all."""
        jobs, due = self._tables.jobs, due_by_now(self._database)
        if not could_be_id(job_id):
            return False
        marking = update(jobs).where(jobs.c.id == job_id, jobs.c.worker_id.is_(None))
        with connection.begin_nested() as savepoint:
            if connection.execute(marking.values(verdict=CANCELLED.dump(), available_at=due)).rowcount:
                return True
            savepoint.rollback()  # A job that was claimed just now would stay locked, and could not end.
        return connection.scalar(select(jobs.c.id).where(jobs.c.id == job_id)) is not None

    def _cancel(self, transitions: Transitions, job_id: int) -> Literal["cancelled", "stopping"] | None:
        jobs, connection = self._tables.jobs, transitions.connection
        # Each round loses only to a worker that moved the job in between.
        while could_be_id(job_id) and (row := connection.execute(self._rows.where(jobs.c.id == job_id)).first()):
            if row[0] is None:
                claim = Claim._make(row[1:])
                if transitions.settle([Settlement(claim, Outcome.FAIL, failure=_CANCELLATION)], None)():
                    transitions.cancelled.append(claim)
                    return "cancelled"
            else:
                marking = update(jobs).where(jobs.c.id == job_id, jobs.c.worker_id == row[0])
                if connection.execute(marking.values(verdict=CANCELLED.dump())).rowcount:
                    return "stopping"
        return None

    def pause(self, queue: str) -> None:
        pausing = self._database.backend.upsert(self._tables.queue_pauses).values(
            queue=queue, paused_at=self._database.now
        )
        self._database.write(lambda connection: connection.execute(pausing.on_conflict_do_nothing()))

    def resume(self, queue: str) -> None:
        pauses = self._tables.queue_pauses
        resuming = delete(pauses).where(true() if queue == ALL_QUEUES else pauses.c.queue == queue)
        self._database.write(lambda connection: connection.execute(resuming))
        self._store.ring()

    def paused(self) -> list[str]:
        names = select(self._tables.queue_pauses.c.queue)
        return self._database.read(lambda connection: list(connection.scalars(names)))

    def set_progress(self, job_id: int, progress: str) -> None:
        upsert = self._database.backend.upsert(self._tables.job_statuses).values(job_id=job_id, progress=progress)
        upsert = upsert.on_conflict_do_update(index_elements=["job_id"], set_={"progress": progress})
        self._database.write(lambda connection: connection.execute(upsert))

    def prune_statuses(self) -> None:
        """Delete results that have expired, and the progress of jobs that are gone."""
        jobs, failed, statuses = self._tables.jobs, self._tables.failed_jobs, self._tables.job_statuses
        is_known = [select(table.c.id).where(table.c.id == statuses.c.job_id).exists() for table in (jobs, failed)]
        orphaned = statuses.c.expires_at.is_(None) & ~is_known[0] & ~is_known[1]
        chunks.delete_all(self._database, statuses.c.job_id, orphaned | (statuses.c.expires_at < self._database.now))

    def _on(self, queue: str) -> ColumnElement[bool]:
        jobs = self._tables.jobs
        # Naming every state lets the index, which starts with the state, find the queue.
        return true() if queue == ALL_QUEUES else jobs.c.state.in_(list(State)) & (jobs.c.queue == queue)


def _cleared(claim: Claim) -> Settlement:
    return Settlement(claim, Outcome.SKIPPED, reason=CLEARED, ends_chain=True)
