"""From the jobs of one chain or batch to their rows."""

from collections.abc import Iterable, Iterator, Sequence

from artisan_py.durations import Delay
from artisan_py.errors import DispatchError
from artisan_py.model.job import NewJob
from artisan_py.orm.models import References
from artisan_py.queue.flows.pending import Member, PendingBatch, PendingChain
from artisan_py.queue.job import Job
from artisan_py.queue.manager import QueueManager
from artisan_py.queue.options import queue_name
from artisan_py.storage.flows.batches import BatchOptions
from artisan_py.storage.flows.chains import catch_id, new_id


class Composer:
    def __init__(self, manager: QueueManager) -> None:
        self._preparer = manager.preparer
        self.references = References(manager.sessions.source)

    def job(self, job: Job, fallback_queue: str | None, queue: str | None = None, delay: Delay | None = None) -> NewJob:
        """`queue` replaces the job's own, and `fallback_queue` is for a job that has none."""
        if isinstance(job, PendingChain | PendingBatch | list | tuple):
            raise DispatchError(
                "A batch holds jobs and chains, and a chain holds only jobs. "
                "To start a batch after other work, dispatch it from a job."
            )
        prepared = self._preparer.prepare(job, self.references, queue, delay)
        if fallback_queue is not None and queue is None and prepared.queue == Job.queue:
            return prepared._replace(queue=queue_name(fallback_queue))
        return prepared

    def chain(self, chain: PendingChain) -> Iterator[NewJob]:
        return self._links(chain.take_jobs(), chain.catch_callbacks, chain.queue, None, chain.delay, None)

    def members(
        self, members: Iterable[Member], batch_id: str, queue: str | None, delay: Delay | None
    ) -> Iterator[NewJob]:
        for member in members:
            if isinstance(member, PendingChain):
                yield from self._links(member.take_jobs(), member.catch_callbacks, queue, queue, delay, batch_id)
            elif isinstance(member, Job) or not isinstance(member, list | tuple):
                yield self.job(member, None, queue, delay)._replace(batch_id=batch_id)  # type: ignore[arg-type]
            else:
                yield from self._links(member, (), queue, queue, delay, batch_id)

    def options(self, batch: PendingBatch) -> BatchOptions:
        queue = None if batch.queue is None else queue_name(batch.queue)
        given = {"then": batch.then_callbacks, "catch": batch.catch_callbacks, "finally": batch.finally_callbacks}
        return BatchOptions(
            batch.allows_failures, queue, {when: [self.job(job, queue) for job in jobs] for when, jobs in given.items()}
        )

    def _links(
        self,
        jobs: Iterable[Job],
        callbacks: Sequence[Job],
        fallback_queue: str | None,
        queue: str | None,
        delay: Delay | None,
        batch_id: str | None,
    ) -> Iterator[NewJob]:
        chain_id, is_empty = new_id(), True
        for job in jobs:
            link = self.job(job, fallback_queue, queue, delay if is_empty else None)
            yield link._replace(chain_id=chain_id, batch_id=batch_id)
            is_empty = False
        for callback in () if is_empty else callbacks:
            yield self.job(callback, fallback_queue)._replace(chain_id=catch_id(chain_id))
