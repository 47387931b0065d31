"""What the `Bus` facade offers."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from artisan_py import bridge
from artisan_py.durations import Delay
from artisan_py.errors import DispatchError
from artisan_py.model.job import Link
from artisan_py.queue.dispatch.enqueue import StoredBus
from artisan_py.queue.dispatch.members import Composer
from artisan_py.queue.dispatch.sync import InlineBus, new_row
from artisan_py.queue.flows.batch import Batch
from artisan_py.queue.flows.pending import Member, PendingBatch, PendingChain
from artisan_py.queue.job import Job
from artisan_py.queue.manager import QueueManager
from artisan_py.queue.run.run import Run
from artisan_py.storage.flows.chains import new_id
from artisan_py.storage.reports.batches import BatchRow

if TYPE_CHECKING:
    from artisan_py.orm.joining import AnySession
    from artisan_py.testing.fakes.bus import BusFake


class Bus:
    def __init__(self, manager: QueueManager) -> None:
        self._manager = manager
        self._home = InlineBus(manager) if manager.is_sync else StoredBus(manager)
        self.intercept: Callable[[PendingChain | PendingBatch], bool] | None = None
        """Sees each chain and batch as it is dispatched, and swallows it by returning True."""

    def chain(self, jobs: Iterable[Job]) -> PendingChain:
        """Jobs that run one after another, each only if the one before did not fail."""
        return PendingChain(self, jobs)

    def batch(self, jobs: Iterable[Member]) -> PendingBatch:
        """Jobs that run side by side and are counted together. A list among them is a chain."""
        return PendingBatch(self, jobs)

    def find_batch(self, batch_id: object) -> Batch | None:
        row = self._home.find(str(batch_id).strip().lower())
        return Batch.of(row, self._home) if row else None

    def batches(self, limit: int = 50, before: str | None = None) -> list[Batch]:
        """The newest batches first. For the next page, pass the id of this page's last as `before`."""
        return [Batch.of(row, self._home) for row in self._home.page(limit, before)]

    afind_batch = bridge.async_form(find_batch)
    abatches = bridge.async_form(batches)

    def fake(self, jobs: object = None, *, except_: object = None) -> "BusFake":
        """For tests: a block in which jobs, chains and batches, or those of the given jobs, are only recorded."""
        from artisan_py.testing.fakes.bus import BusFake

        return BusFake(self._manager, jobs, except_)

    def dispatch_chain(self, chain: PendingChain, session: "AnySession | None") -> int | None:
        if self.intercept and self.intercept(chain):
            return 0
        return self._home.dispatch_chain(chain, session)

    def dispatch_batch(self, batch: PendingBatch, session: "AnySession | None") -> Batch:
        if self.intercept and self.intercept(batch):
            swallowed = _Swallowed(batch)
            return Batch.of(swallowed.row, swallowed)
        return Batch.of(self._home.dispatch_batch(batch, session), self._home)

    def extend_chain(self, run: Run, job: Job, *, in_front: bool) -> None:
        if run.job_id is None and run.occasion is None:
            raise DispatchError(
                f"{run.name} runs synchronously and by itself, so it has no chain to add to. "
                "Dispatch it as Bus.chain([job]).dispatch()."
            )
        run.add_link(Link(Composer(self._manager).job(job, run.claim.queue), in_front))


class _Swallowed:
    """The home of a batch that was never queued. What is added to it shows in the pending batch's `jobs`."""

    def __init__(self, batch: PendingBatch) -> None:
        self._batch = batch
        self.row = new_row(new_id(), batch.batch_name, _count(batch.jobs))

    def find(self, batch_id: str) -> BatchRow:
        return self.row

    def add(self, batch_id: str, jobs: Iterable[Member], delay: Delay | None, session: object) -> BatchRow:
        self._batch.jobs.extend(jobs)
        count = _count(self._batch.jobs)
        self.row = self.row._replace(total_jobs=count, pending_jobs=count)
        return self.row

    def cancel(self, batch_id: str) -> None:
        self.row = self.row._replace(cancelled_at=self.row.created_at)


def _count(members: Iterable[Member]) -> int:
    chains = (member.jobs if isinstance(member, PendingChain) else member for member in members)
    return sum(len(chain) if isinstance(chain, list | tuple) else 1 for chain in chains)
