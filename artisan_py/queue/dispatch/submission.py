"""What one call hands to the queue, and the rows that stand for it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from artisan_py.durations import Delay
from artisan_py.errors import DispatchError
from artisan_py.model.flows import BatchOptions, catch_id, new_id
from artisan_py.model.job import NewJob
from artisan_py.orm.models import References
from artisan_py.queue.dispatch.rows import Preparer
from artisan_py.queue.flows.pending import PendingBatch, PendingChain
from artisan_py.queue.job import Job, ShouldQueue
from artisan_py.queue.options import QueueName, queue_name


class ListenerCall(NamedTuple):
    """A queued listener in the place of a job. Its hooks get `arguments`, and its `method` gets `stored`."""

    listener: ShouldQueue
    method: str
    arguments: Sequence[object]
    stored: Sequence[object]


@dataclass(slots=True)
class Submission:
    """Jobs that are queued together: all or, if one is refused, none."""

    members: Iterable[Any]
    queue: QueueName | None = None
    delay: Delay | None = None
    session: Any = None
    flow: PendingChain | PendingBatch | None = None
    """The chain or batch that they make up. Its jobs are the members."""
    batch_id: str | None = None
    """The batch that they join: the new one in `flow`, or else one that exists."""

    @property
    def is_flow(self) -> bool:
        return self.flow is not None or self.batch_id is not None


class Composer:
    def __init__(self, preparer: Preparer, references: References) -> None:
        self._preparer, self.references = preparer, references

    def rows(self, submission: Submission) -> Iterator[NewJob]:
        """A chain's links come in a row, followed by its callbacks."""
        flow, queue, delay, batch_id = submission.flow, submission.queue, submission.delay, submission.batch_id
        if isinstance(flow, PendingChain):
            yield from self._links(flow.take_jobs(), flow.catch_callbacks, queue, None, delay, None)
            return
        for member in flow.take_jobs() if flow else submission.members:
            if isinstance(member, ListenerCall):
                yield self._preparer.prepare(member[0], self.references, None, None, *member[1:])
            elif batch_id is None:
                yield self._preparer.prepare(member, self.references, queue, delay)
            elif isinstance(member, PendingChain):
                yield from self._links(member.take_jobs(), member.catch_callbacks, queue, queue, delay, batch_id)
            elif isinstance(member, Job) or not isinstance(member, list | tuple):
                yield self.job(member, None, queue, delay)._replace(batch_id=batch_id)
            else:
                yield from self._links(member, (), queue, queue, delay, batch_id)

    def job(
        self, job: Any, fallback_queue: QueueName | None, queue: QueueName | None = None, delay: Delay | None = None
    ) -> NewJob:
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

    def batch_options(self, submission: Submission) -> BatchOptions | None:
        """Those of the batch that the submission creates, if it does."""
        if not isinstance(batch := submission.flow, PendingBatch):
            return None
        queue = None if batch.queue is None else queue_name(batch.queue)
        given = {"then": batch.then_callbacks, "catch": batch.catch_callbacks, "finally": batch.finally_callbacks}
        callbacks = {when: [self.job(job, queue)._asdict() for job in jobs] for when, jobs in given.items()}
        return BatchOptions(batch.allows_failures, queue, callbacks)

    def _links(
        self,
        jobs: Iterable[Job],
        callbacks: Sequence[Job],
        fallback_queue: QueueName | None,
        queue: QueueName | None,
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
