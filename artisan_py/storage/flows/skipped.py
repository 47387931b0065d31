"""The members of a cancelled batch: hurrying them out of the queue, and back into it when the batch is retried.

A worker that skips such a member moves it to `skipped_jobs`. The links behind it stay where they are.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Integer, Text, bindparam, case, delete, func, select, update

from artisan_py.model.job import NewJob
from artisan_py.model.outcome import BATCH_CANCELLED
from artisan_py.storage import chunks
from artisan_py.storage.backends.statements import Prepared, constant
from artisan_py.storage.columns import due_by_now
from artisan_py.storage.database import Database
from artisan_py.storage.flows.chains import Baton, Chains
from artisan_py.storage.schema import DESCRIPTION, State

if TYPE_CHECKING:
    from artisan_py.storage.jobs.transitions import Transitions


class SkippedMembers:
    def __init__(self, database: Database, chains: Chains) -> None:
        self._database, self._chains, self._skipped = database, chains, database.tables.skipped_jobs
        self._mark = Prepared(self._marking(), "batch", "spared", "most")

    def mark_some(self, transitions: "Transitions", batch_id: str, cancellation: str) -> bool:
        """Make a chunk of unstarted members due, with a verdict, and say whether there may be more.

        Moving them here would need their keys' locks, which come before a batch's.
        """
        marked = len(self._mark.ask(transitions.connection, batch_id, f"%{cancellation}%", chunks.ROWS)())
        transitions.has_readied |= marked > 0
        return marked == chunks.ROWS

    def requeue_some(self, transitions: "Transitions", batch_id: str) -> int:
        """Queue a chunk again under their ids, and return how many jobs and links that makes pending: 0 at the end."""
        connection, skipped, now = transitions.connection, self._skipped, self._database.now
        stored = select(
            *skipped.c[DESCRIPTION],
            case((skipped.c.available_at > now, skipped.c.available_at - now), else_=0.0).label("delay"),
            (skipped.c.retry_until - skipped.c.created_at).label("retry_for"),
        )
        after = 0
        while rows := self._page(connection, batch_id, after, func.length(skipped.c.payload)):
            ids = chunks.fitting(rows, chunks.BYTES)
            found = connection.execute(stored.where(skipped.c.id.in_(ids)).order_by(skipped.c.id))
            jobs = [NewJob(**job._asdict()) for job in found]
            connection.execute(delete(skipped).where(skipped.c.id.in_(ids)))
            links = self._chains.remaining(connection, [job.chain_id for job in jobs if job.chain_id])
            queued = transitions.enqueue(jobs, ids=ids)
            stalled = [job.chain_id for job, new in zip(jobs, queued, strict=True) if job.chain_id and not new]
            duplicates, _ = self._chains.advance(transitions, dict.fromkeys(stalled, Baton(batch_id)))
            if pending := len(jobs) - queued.count(None) + links.total() - duplicates.total():
                return pending
            after = ids[-1]
        return 0

    def discard(self, connection: Connection, batch_id: str) -> None:
        """With the links behind them."""
        skipped, after = self._skipped, 0
        while rows := self._page(connection, batch_id, after, skipped.c.chain_id):
            for key in (skipped.c.id, *(table.c.job_id for table in self._database.tables.belongings)):
                connection.execute(delete(key.table).where(key.in_([job_id for job_id, _ in rows])))
            self._chains.end(connection, [chain_id for _, chain_id in rows if chain_id])
            after = rows[-1].id

    def _page(self, connection: Connection, batch_id: str, after: int, detail: Any) -> Sequence[Any]:
        """Until the commit, the index still leads to the rows that were deleted, so `after` steps over them."""
        key = self._skipped.c.id
        page = select(key, detail).where(self._skipped.c.batch_id == batch_id, key > after)
        return connection.execute(page.order_by(key).limit(chunks.ROWS)).all()

    def _marking(self) -> Any:
        jobs = self._database.tables.jobs
        unstarted = select(jobs.c.id).where(
            jobs.c.batch_id == bindparam("batch", type_=Text),
            jobs.c.verdict.is_(None),
            jobs.c.worker_id.is_(None),
            func.coalesce(jobs.c.options, "").not_like(bindparam("spared", type_=Text)),
        )
        unstarted = unstarted.limit(bindparam("most", type_=Integer)).with_for_update(key_share=True, skip_locked=True)
        marking = update(jobs).values(
            verdict=BATCH_CANCELLED.dump(),
            state=constant(State.READY),
            available_at=due_by_now(self._database),
            due_before_skip=jobs.c.available_at,
            waiting_for=None,
            unique_key=None,
        )
        return marking.where(self._database.backend.among(jobs.c.id, unstarted)).returning(jobs.c.id)
