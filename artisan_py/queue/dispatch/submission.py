"""What one call hands to the queue, and the rows that stand for it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from artisan_py import tracing
from artisan_py.durations import Delay, seconds_until
from artisan_py.errors import DispatchError
from artisan_py.model.flows import BatchOptions, LinkedBatch, catch_id, new_id
from artisan_py.model.guards import Guards
from artisan_py.model.job import NewJob
from artisan_py.model.parcel import Parcel
from artisan_py.orm.models import References
from artisan_py.queue.dispatch.rows import Preparer
from artisan_py.queue.dispatch.spool import Spool
from artisan_py.queue.flows.pending import PendingBatch, PendingChain, without_none
from artisan_py.queue.job import Job, ShouldQueue
from artisan_py.queue.options import QueueName, queue_name


class ListenerCall(NamedTuple):
    """A queued listener in the place of a job. Its hooks get `arguments`, and its `method` gets `stored`."""

    listener: ShouldQueue
    method: str
    arguments: Sequence[object]
    stored: Sequence[object]
    event: str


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
    fallback_queue: QueueName | None = None
    """For the members of a batch that name no queue."""
    priority: int | None = None

    @property
    def is_flow(self) -> bool:
        return self.flow is not None or self.batch_id is not None


class Composer:
    def __init__(self, preparer: Preparer, references: References) -> None:
        self._preparer, self.references = preparer, references

    def parcel(self, submission: Submission) -> Parcel:
        members, flow, is_flow = submission.members, submission.flow, submission.is_flow
        if is_flow:
            name, options = flow.batch_name if isinstance(flow, PendingBatch) else "", self.batch_options(submission)
            parcel = Parcel(Spool(self.rows(submission)), True, submission.batch_id, name, options)
        elif type(members) is list and len(members) == 1:
            only = self._loose(submission, members[0])
            parcel = Parcel([[only]], only=only)
        else:
            parcel = Parcel(Spool(self.rows(submission)))
        if tracing.tracer:
            tracing.tracer.describe_dispatch(parcel.chunks, submission.batch_id)
        return parcel

    def rows(self, submission: Submission) -> Iterator[NewJob]:
        """A chain's links come in a row, followed by its callbacks."""
        flow, queue, delay, batch_id = submission.flow, submission.queue, submission.delay, submission.batch_id
        if isinstance(flow, PendingChain):
            yield from self._chain(flow.take_jobs(), flow.catch_callbacks, queue, None, delay, None)
        elif batch_id is not None:
            members = flow.take_jobs() if flow else submission.members
            yield from self._members(
                members, submission.fallback_queue if queue is None else queue, queue, delay, batch_id
            )
        else:
            yield from map(partial(self._loose, submission), submission.members)

    def job(
        self, job: Any, fallback_queue: QueueName | None, queue: QueueName | None = None, delay: Delay | None = None
    ) -> NewJob:
        """`queue` replaces the job's own, and `fallback_queue` is for a job that has none."""
        if isinstance(job, PendingChain | PendingBatch | list | tuple):
            raise DispatchError(
                "A batch holds jobs and chains of jobs, and a chain holds jobs and batches. They nest no deeper: to "
                "run a list side by side within a chain, make it a Bus.batch([...]), and to grow a batch, use `add`."
            )
        prepared = self._preparer.prepare(job, self.references, queue, delay)
        if prepared.guards and Guards.load(prepared.guards).debounce:
            raise DispatchError(
                f"{type(job).__name__} is debounced, so it cannot be part of a chain or batch: a later dispatch "
                "would take it away. Dispatch it from a job of theirs."
            )
        if fallback_queue is not None and queue is None and prepared.queue == Job.queue:
            return prepared._replace(queue=queue_name(fallback_queue))
        return prepared

    def link(
        self,
        link: Any,
        fallback_queue: QueueName | None,
        queue: QueueName | None = None,
        delay: Delay | None = None,
        batch_id: str | None = None,
    ) -> Iterator[NewJob]:
        """The rows of one link. The first needs the chain's id."""
        if batch_id is not None or not isinstance(link, PendingBatch):
            return iter([self.job(link, fallback_queue, queue, delay)._replace(batch_id=batch_id)])
        batch = LinkedBatch(new_id(), link.batch_name, self._options(link, fallback_queue, None).dump())
        members = self._members(link.take_jobs(), fallback_queue, None, None, batch.id)
        return batch.around(members, 0.0 if delay is None else seconds_until(delay, "The delay"))

    def batch_options(self, submission: Submission) -> BatchOptions | None:
        """Those of the batch that the submission creates, if it does."""
        batch, queue = submission.flow, submission.queue
        return self._options(batch, queue, queue) if isinstance(batch, PendingBatch) else None

    def _loose(self, submission: Submission, member: Any) -> NewJob:
        if type(member) is ListenerCall:
            row = self._preparer.prepare(member.listener, self.references, None, None, None, *member[1:4])
            return row.caused_by(event=member.event) if self._preparer.keeps_history else row
        return self._preparer.prepare(member, self.references, submission.queue, submission.delay, submission.priority)

    def _options(self, batch: PendingBatch, fallback_queue: QueueName | None, queue: QueueName | None) -> BatchOptions:
        fallback_queue, queue = (None if name is None else queue_name(name) for name in (fallback_queue, queue))
        given = batch.callbacks().items()
        callbacks = {when: [self.job(job, fallback_queue)._asdict() for job in jobs] for when, jobs in given if jobs}
        return BatchOptions(batch.allows_failures, queue, callbacks, fallback_queue)

    def _members(
        self,
        members: Iterable[Any],
        fallback_queue: QueueName | None,
        queue: QueueName | None,
        delay: Delay | None,
        batch_id: str,
    ) -> Iterator[NewJob]:
        for member in without_none(members):
            if isinstance(member, PendingChain):
                yield from self._chain(
                    member.take_jobs(), member.catch_callbacks, fallback_queue, queue, delay, batch_id
                )
            elif isinstance(member, Job) or not isinstance(member, list | tuple):
                yield self.job(member, fallback_queue, queue, delay)._replace(batch_id=batch_id)
            else:
                yield from self._chain(without_none(member), (), fallback_queue, queue, delay, batch_id)

    def _chain(
        self,
        links: Iterable[Any],
        callbacks: Sequence[Job],
        fallback_queue: QueueName | None,
        queue: QueueName | None,
        delay: Delay | None,
        batch_id: str | None,
    ) -> Iterator[NewJob]:
        chain_id, is_empty = new_id(), True
        for link in links:
            rows = self.link(link, fallback_queue, queue, delay if is_empty else None, batch_id)
            yield next(rows)._replace(chain_id=chain_id)
            yield from rows
            is_empty = False
        for callback in () if is_empty else callbacks:
            yield self.job(callback, fallback_queue)._replace(chain_id=catch_id(chain_id))
