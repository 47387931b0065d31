"""Deleting old batches, with all that they have kept for a retry."""

from sqlalchemy import delete, false, or_, select

from artisan_py.model.flows import members_id
from artisan_py.storage import chunks
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.jobs.transitions import Transitions


def prune_batches(
    store: JobStore, finished: float, unfinished: float | None = None, cancelled: float | None = None
) -> int:
    """Delete the batches that finished, began without finishing, or were cancelled that many seconds ago."""
    batches, jobs, now = store.database.tables.job_batches, store.database.tables.jobs, store.database.now
    # A batch that jobs were added to after its end keeps its old `finished_at` until one of them is settled.
    has_jobs = select(jobs.c.id).where(jobs.c.batch_id == batches.c.id, jobs.c.verdict.is_(None)).exists()
    is_over = batches.c.finished_at.is_not(None) & ~has_jobs
    stale = or_(
        is_over & (batches.c.finished_at <= now - finished),
        false() if unfinished is None else ~is_over & (batches.c.created_at <= now - unfinished),
        false() if cancelled is None else batches.c.cancelled_at <= now - cancelled,
    )
    left = (batches.c.total_jobs - batches.c.done_jobs - batches.c.failed_jobs).label("left_over")
    chosen = select(batches.c.id, batches.c.chain_id, batches.c.cancellation, left).where(stale).limit(chunks.ROWS)

    def prune_some(transitions: Transitions) -> int:
        """A batch goes whole or not at all, since a retry of a part could pass for a success."""
        connection, links = transitions.connection, store.chains.links
        found = connection.execute(chosen.with_for_update(skip_locked=True, of=batches))
        rows = chunks.fitting(((row, row.left_over) for row in found.all()), chunks.ROWS)
        for row in rows:
            # Once the row is gone, only its mark keeps a member of a cancelled batch from running.
            while row.cancellation and store.batches.skipped.mark_some(transitions, row.id, row.cancellation):
                pass
            if row.left_over or row.cancellation:
                store.batches.skipped.discard(connection, row.id)
        ids = [row.id for row in rows]
        links.take_all(connection, ids)()
        links.drop(connection, map(members_id, ids))
        store.chains.end(connection, [row.chain_id for row in rows if row.chain_id])
        connection.execute(delete(batches).where(batches.c.id.in_(ids)))
        return len(ids)

    return sum(iter(lambda: store.change(prune_some), 0))
