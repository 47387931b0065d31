"""Chains and batches with QUEUE_CONNECTION=sync. They run inside `dispatch`, and touch none of the queue's tables."""

import itertools
import logging
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from artisan_py.durations import Delay
from artisan_py.errors import DispatchError
from artisan_py.model.job import Caught, NewJob, Occasion, Outcome
from artisan_py.payload import display_name
from artisan_py.queue.dispatch.members import Composer
from artisan_py.queue.flows.pending import Member, PendingBatch, PendingChain
from artisan_py.queue.manager import QueueManager
from artisan_py.queue.run import failures
from artisan_py.queue.run.run import Run
from artisan_py.storage.flows.batches import BatchOptions, moments
from artisan_py.storage.flows.chains import is_catch, new_id
from artisan_py.storage.reports.batches import BatchRow

logger = logging.getLogger("artisan_py")

_REMEMBERED = 1000


@dataclass
class _Chain:
    links: deque[NewJob] = field(default_factory=deque)
    callbacks: list[NewJob] = field(default_factory=list)


@dataclass
class _Work:
    """A batch, or a chain by itself, which has no id."""

    row: BatchRow
    options: BatchOptions = field(default_factory=BatchOptions)
    chains: deque[_Chain] = field(default_factory=deque)
    is_running: bool = False

    def count(self, total: int = 0, pending: int = 0, failed: int = 0) -> None:
        row = self.row
        pending += row.pending_jobs
        self.row = row._replace(
            total_jobs=row.total_jobs + total,
            pending_jobs=pending,
            failed_jobs=row.failed_jobs + failed,
            finished_at=None if pending else row.finished_at or time.time(),
        )

    def cancel(self) -> None:
        self.row = self.row._replace(cancelled_at=self.row.cancelled_at or time.time())


class InlineBus:
    def __init__(self, manager: QueueManager) -> None:
        self._manager = manager
        self._batches: dict[str, _Work] = {}

    def dispatch_chain(self, chain: PendingChain, session: Any) -> int | None:
        composer, work = Composer(self._manager), _Work(new_row("", ""))
        self._take_on(work, list(composer.chain(chain)), composer, session)
        return 0 if work.row.total_jobs else None

    def dispatch_batch(self, batch: PendingBatch, session: Any) -> BatchRow:
        composer = Composer(self._manager)
        work = _Work(new_row(new_id(), batch.batch_name), composer.options(batch))
        jobs = list(composer.members(batch.take_jobs(), work.row.id, work.options.queue, batch.delay))
        for old in list(self._batches.values())[:-_REMEMBERED]:
            if not old.is_running:
                self._batches.pop(old.row.id, None)
        self._batches[work.row.id] = work
        self._take_on(work, jobs, composer, session)
        return work.row

    def find(self, batch_id: str) -> BatchRow | None:
        work = self._batches.get(batch_id)
        return work.row if work else None

    def page(self, limit: int, before: str | None) -> list[BatchRow]:
        rows = [work.row for work in reversed(list(self._batches.values()))]
        if before is not None:
            rows = list(itertools.dropwhile(lambda row: row.id != before, rows))[1:]
        return rows[: max(limit, 0)]

    def add(self, batch_id: str, jobs: Iterable[Member], delay: Delay | None, session: Any) -> BatchRow:
        composer, work = Composer(self._manager), self._batches.get(batch_id)
        if work is None:
            raise DispatchError(f"The batch [{batch_id}] is no longer known, so no job can be added to it.")
        if work.row.cancelled_at is None:
            self._take_on(work, list(composer.members(jobs, batch_id, work.options.queue, delay)), composer, session)
        return work.row

    def cancel(self, batch_id: str) -> None:
        if (work := self._batches.get(batch_id)) and work.row.pending_jobs:
            work.cancel()

    def _take_on(self, work: _Work, jobs: list[NewJob], composer: Composer, session: Any) -> None:
        last_chain = None
        for job in jobs:
            if is_catch(job):
                work.chains[-1].callbacks.append(job)
                continue
            if job.chain_id is None or job.chain_id != last_chain:
                work.chains.append(_Chain())
            last_chain = job.chain_id
            work.chains[-1].links.append(job)
            work.count(total=1, pending=1)
        if not work.is_running:
            caller = self._manager.sessions.data_caller(session, composer.references.sessions)
            work.is_running = True
            try:
                self._work_off(work, caller)
            finally:
                work.is_running = False

    def _work_off(self, work: _Work, caller: Any) -> None:
        """As with any job that runs at once, an error reaches the caller: here, after the callbacks have run."""
        errors: list[Exception] = []

        def run(job: NewJob, caught: Caught | None = None, *, may_fail: bool = False) -> Run | Caught:
            try:
                return self._manager.inline.run(Occasion(work.row.id or None, caught).given_to(job), caller)
            except Exception as error:
                if errors or may_fail:
                    logger.exception("%s failed.", display_name(job.name))
                else:
                    errors.append(error)
                return Caught(None, display_name(job.name), *failures.describe(error)[:2])

        def call_back(caught: Caught | None) -> None:
            row = work.row
            for moment in moments(bool(caught), row.pending_jobs, row.failed_jobs, row.cancelled_at is not None):
                for callback in work.options.callbacks.pop(moment, ()):
                    run(NewJob(*callback), caught if moment == "catch" else None)

        work.count()
        call_back(None)
        while work.chains:
            chain, caught = work.chains.popleft(), None
            while chain.links and not caught and work.row.cancelled_at is None:
                ended = run(chain.links.popleft(), may_fail=work.options.allow_failures)
                if isinstance(ended, Caught):
                    caught = ended
                    work.count(pending=-1, failed=1)
                    continue
                for link in ended.links:
                    (chain.links.appendleft if link.in_front else chain.links.append)(link.job)
                work.count(total=len(ended.links), pending=len(ended.links) - 1)
                if ended.job is None and ended.outcome is not Outcome.SKIPPED:
                    break  # Its model is gone, which ends a chain.
            work.count(pending=-len(chain.links))
            if caught and not work.options.allow_failures:
                work.cancel()
            for callback in chain.callbacks if caught else ():
                run(callback, caught)
            call_back(caught)
        if errors:
            raise errors[0]


def new_row(batch_id: str, name: str, jobs: int = 0) -> BatchRow:
    return BatchRow(batch_id, name, jobs, jobs, 0, time.time(), None, None)
