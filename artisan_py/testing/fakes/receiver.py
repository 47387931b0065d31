"""Stands before the real receiver while a fake is active. It checks each job as a dispatch would, and records it."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, cast

from artisan_py.durations import Delay
from artisan_py.errors import DispatchError
from artisan_py.model.flows import BATCH_BEGINS, BATCH_ENDS, is_catch
from artisan_py.model.job import ALL_QUEUES, NewJob
from artisan_py.orm.models import References
from artisan_py.orm.sources.source import SessionSource
from artisan_py.payload import display_name
from artisan_py.queue.dispatch.receiver import Receipt, Receiver
from artisan_py.queue.dispatch.submission import Composer, ListenerCall, Submission
from artisan_py.queue.flows.batch import Batch
from artisan_py.queue.flows.pending import PendingBatch, PendingChain, without_none
from artisan_py.queue.job import Job
from artisan_py.queue.manager import active_fakes
from artisan_py.queue.options import queue_name
from artisan_py.queue.status import JobStatus
from artisan_py.storage.jobs.control import Operations
from artisan_py.storage.reports.batches import BatchRow
from artisan_py.testing.fakes.recorder import Recorded, Recorder, first_batch_of, jobs_in, lines_of


class FakeReceiver(Receiver):
    def receive(self, submission: Submission) -> Receipt:
        if flow := submission.flow:
            fakes = [fake for fake in active_fakes if fake.takes_flow(flow)]
            return self._record_flow(fakes, flow, submission) if fakes else self.queue.real_receiver.receive(submission)
        members = list(submission.members)
        faked = [(fakes, self._entry(submission, one)) for one in members if (fakes := _fakes_for(one))]
        real = [one for one in members if not _fakes_for(one)]
        receipt = self.queue.real_receiver.receive(replace(submission, members=real)) if real else Receipt()
        ids = [entry.id for fakes, entry in faked if sum(fake.record(entry) for fake in fakes)]
        return Receipt(receipt.queued + len(ids), ids[0] if ids else receipt.first_id)

    def run_now(self, job: Job, session: Any) -> Any:
        if not (fakes := _fakes_for(job, is_sync=True)):
            return self.queue.real_receiver.run_now(job, session)
        entry = replace(self._entry(Submission(()), job), is_sync=True)
        for fake in fakes:
            fake.record(entry)
        return None

    def store_event(self, event: Any) -> None:
        if not _is_all_fake():
            self.queue.real_receiver.store_event(event)

    def composer(self) -> Composer:
        return Composer(self.queue.preparer, References(cast(SessionSource, _AnyDatabase())))

    def operations(self) -> Operations:
        if _is_all_fake():
            raise DispatchError(
                "A fake only records jobs, and this call would change the real queue. Use isolated_queue."
            )
        return self.queue.operations

    def size(self, queue: str) -> int:
        faked = sum(queue in (entry.row.queue, ALL_QUEUES) for entry in _faked_jobs().values())
        return faked + (0 if _is_all_fake() else self.queue.real_receiver.size(queue))

    def clear(self, queue: str) -> int:
        self.operations()
        return self.queue.real_receiver.clear(queue)

    def cancel(self, job_id: int, session: Any) -> bool:
        self.operations()
        return self.queue.real_receiver.cancel(job_id, session)

    def paused(self) -> list[str]:
        return [] if _is_all_fake() else super().paused()

    def find(self, job_id: int) -> JobStatus | None:
        if not _is_all_fake():
            return self.queue.real_receiver.find(job_id)
        if (entry := _faked_jobs().get(job_id)) is None:
            return None
        row = entry.row
        return JobStatus(
            job_id, display_name(row.name), row.queue, "delayed" if row.delay else "ready", 0, None, None, None
        )

    def _entry(self, submission: Submission, member: Any) -> Recorded:
        [row] = self.composer().rows(replace(submission, members=[member]))
        return (
            Recorded(member.listener, row, member.arguments)
            if isinstance(member, ListenerCall)
            else Recorded(member, row, options=_options(submission, row))
        )

    def _record_flow(self, fakes: list[Recorder], flow: PendingChain | PendingBatch, submission: Submission) -> Receipt:
        jobs_in(flow)  # Generators become lists, which can be read again.
        composer, first = self.composer(), first_batch_of(flow)
        composer.batch_options(submission)
        rows, heads, at = list(composer.rows(submission)), [], 0
        delay = rows[0].delay if first and first is not flow else 0
        rows = [row for row in rows if row.name not in (BATCH_BEGINS, BATCH_ENDS) and not is_catch(row)]
        for line in filter(None, lines_of(first or flow)):
            row = rows[at]._replace(delay=max(rows[at].delay, delay))
            heads.append(Recorded(line[0], row, chain=line[1:], options=_options(submission, row)))
            at += len(line)
        for fake in fakes:
            fake.record_flow(flow, heads)
        batch = _Swallowed(flow, composer).find(submission.batch_id or "") if isinstance(flow, PendingBatch) else None
        return Receipt(len(heads), 0, batch)


class _Swallowed:
    """The home of a batch that was never queued. What is added to it shows in the pending batch's `jobs`."""

    def __init__(self, batch: PendingBatch, composer: Composer) -> None:
        self._batch, self._composer, self._created_at = batch, composer, time.time()
        self._cancelled_at: float | None = None

    def find(self, batch_id: str) -> Batch:
        count, times = len(jobs_in(self._batch)), (self._created_at, self._cancelled_at, None)
        return Batch.of(BatchRow(batch_id, self._batch.batch_name, count, count, 0, *times), self)

    def add(self, batch_id: str, jobs: Iterable[Any], delay: Delay | None, session: object) -> Batch:
        members = list(without_none(jobs))
        for member in members:
            if isinstance(member, PendingChain):
                jobs_in(member)
        list(self._composer.rows(Submission(members, delay=delay, batch_id=batch_id)))
        self._batch.jobs.extend(members)
        return self.find(batch_id)

    def cancel(self, batch_id: str) -> None:
        self._cancelled_at = self._created_at


class _AnyDatabase:
    """No worker loads the models of a faked job, so they may live wherever the test keeps them."""

    def covers(self, bind: object) -> bool:
        return True


def _options(submission: Submission, row: NewJob) -> dict[str, object]:
    options: dict[str, object] = {"delay": submission.delay} if submission.delay else {}
    if submission.priority is not None:
        options["priority"] = submission.priority
    # A chain's queue is only for the links that name none.
    if submission.queue is not None and queue_name(submission.queue) == row.queue:
        options["queue"] = submission.queue
    return options


def _fakes_for(member: object, *, is_sync: bool = False) -> list[Recorder]:
    kind = type(member.listener if isinstance(member, ListenerCall) else member)
    return [fake for fake in active_fakes if fake.takes(kind, is_sync=is_sync)]


def _faked_jobs() -> dict[int, Recorded]:
    return {entry.id: entry for fake in active_fakes for entry in fake.recorded if not entry.is_sync}


def _is_all_fake() -> bool:
    return any(fake.fakes_everything for fake in active_fakes)
