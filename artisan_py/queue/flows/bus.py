"""What the `Bus` facade offers."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from artisan_py import bridge
from artisan_py.errors import DispatchError
from artisan_py.model.flows import Link, new_id
from artisan_py.queue.dispatch.submission import Submission
from artisan_py.queue.flows.batch import Batch
from artisan_py.queue.flows.pending import Member, PendingBatch, PendingChain
from artisan_py.queue.job import Job
from artisan_py.queue.manager import QueueManager
from artisan_py.queue.run.run import Run

if TYPE_CHECKING:
    from artisan_py.orm.caller.joining import AnySession
    from artisan_py.testing.fakes.bus import BusFake


class Bus:
    def __init__(self, manager: QueueManager) -> None:
        self._manager = manager

    def chain(self, jobs: Iterable[Job | PendingBatch | None]) -> PendingChain:
        """Jobs and batches that run one after another, each only if the one before did not fail."""
        return PendingChain(self, jobs)

    def batch(self, jobs: Iterable[Member | None]) -> PendingBatch:
        """Jobs that run side by side and are counted together. A list among them is a chain."""
        return PendingBatch(self, jobs)

    def find_batch(self, batch_id: object) -> Batch | None:
        return self._manager.batches.find(_id_of(batch_id))

    def batches(self, limit: int = 50, before: object = None) -> list[Batch]:
        """The newest batches first. For the next page, pass the id of this page's last as `before`."""
        return self._manager.batches.page(limit, None if before is None else _id_of(before))

    afind_batch = bridge.async_form(find_batch)
    abatches = bridge.async_form(batches)

    def fake(self, jobs: object = None, *, except_: object = None) -> "BusFake":
        """For tests: a block in which jobs, chains and batches, or those of the given jobs, are only recorded."""
        from artisan_py.testing.fakes.bus import BusFake

        return BusFake(jobs, except_)

    def dispatch_chain(self, chain: PendingChain, session: "AnySession | None") -> int | None:
        return self._manager.receiver.receive(Submission((), chain.queue, chain.delay, session, chain)).first_id

    def dispatch_batch(self, batch: PendingBatch, session: "AnySession | None") -> Batch:
        receipt = self._manager.receiver.receive(Submission((), batch.queue, batch.delay, session, batch, new_id()))
        assert receipt.batch is not None
        return receipt.batch

    def extend_chain(self, run: Run, job: Job | PendingBatch, *, in_front: bool) -> None:
        if not run.may_add_links:
            raise DispatchError(
                f"{run.name} runs synchronously and by itself, so it has no chain to add to. "
                "Dispatch it as Bus.chain([job]).dispatch()."
            )
        rows = list(self._manager.receiver.composer().link(job, run.claim.queue, batch_id=run.claim.batch_id))
        run.links = [*run.links, *(Link(row, in_front) for row in (reversed(rows) if in_front else rows))]


def _id_of(batch: object) -> str:
    """From a batch, a UUID, or text as it was pasted."""
    return batch.id if isinstance(batch, Batch) else str(batch).strip().lower()
