"""QUEUE_CONNECTION=sync: jobs run inside `dispatch`.

Chains and batches keep their state in a database in memory, and so follow the very rules that they follow in a worker.
"""

import logging
import time
from collections import deque
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from artisan_py import tracing
from artisan_py.model.flows import batch_awaiting
from artisan_py.model.job import Claim
from artisan_py.model.outcome import Settlement
from artisan_py.model.parcel import Parcel
from artisan_py.orm.caller import joining, subtasks
from artisan_py.orm.caller.joining import Caller
from artisan_py.payload import display_name
from artisan_py.queue.dispatch.receiver import Receipt, Receiver
from artisan_py.queue.dispatch.submission import Submission
from artisan_py.queue.job_id import RanAtOnce
from artisan_py.queue.run.run import Run
from artisan_py.queue.status import JobStatus
from artisan_py.storage import temporary_tables
from artisan_py.storage.backends import urls
from artisan_py.storage.database import Database
from artisan_py.storage.flows.pruning import prune_batches
from artisan_py.storage.jobs.control import Operations
from artisan_py.storage.jobs.failed import FailedJobs
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.jobs.transitions import Transitions

logger = logging.getLogger("artisan_py")

_REMEMBERED = 1000
_added: ContextVar[list[Parcel] | None] = ContextVar("artisan_sync_additions", default=None)


class SyncReceiver(Receiver):
    def __init__(self, queue: Any) -> None:
        super().__init__(queue)
        self._due: dict[str | None, deque[int]] = {}
        self._ended_at: deque[float] = deque(maxlen=_REMEMBERED)

    @cached_property
    def store(self) -> JobStore:
        database = Database(urls.of_file(None))
        temporary_tables.create_tables(database)
        # Threads that get here together must all use one store, and since 3.12 `cached_property` has no lock.
        return cast(JobStore, vars(self).setdefault("store", JobStore(database)))

    @tracing.as_dispatch
    def receive(self, submission: Submission) -> Receipt:
        with subtasks.standing_in() as stand_down, joining.apart_if_detached(submission.session):
            composer = self.composer()
            parcel = composer.parcel(submission)
            caller = self.queue.sessions.data_caller(submission.session, composer.references.sessions)
            if caller is None or caller.is_a_job:
                stand_down()
            return self._run_parcel(submission, parcel, caller)

    def _run_parcel(self, submission: Submission, parcel: Parcel, caller: Caller | None) -> Receipt:
        rows = [row for chunk in parcel.chunks for row in chunk]
        if not submission.is_flow:
            job_id = 0
            for row in rows:
                job_id = RanAtOnce.of(_status(self.queue.sync.run_or_raise(row, caller)))
            return Receipt(len(rows), job_id)
        batch_id, added = submission.batch_id, _added.get()
        if batch_id in self._due and added is not None and not joining.is_detached(submission.session):
            added.append(parcel)
            return Receipt(batch=self.queue.batches.with_held(parcel))
        if (job_ids := self._store_parcel(parcel)) is not None:
            self._work_off(deque(job_ids), batch_id, caller)
        return Receipt(len(rows), 0 if job_ids else None, self.queue.batches.find(batch_id) if batch_id else None)

    def _store_parcel(self, parcel: Parcel) -> list[int] | None:
        """Returns the jobs to work off, or None if they wait their turn in a batch that is being worked off."""

        def insert(transitions: Transitions) -> list[int]:
            transitions.submit([parcel])
            return _ids(transitions)

        job_ids = self.store.change(insert)
        if parcel.batch_id not in self._due:
            return job_ids
        self._due[parcel.batch_id] += job_ids
        return None

    def _run(self, claim: Claim, caller: Caller | None) -> Run:
        """As in a worker, what a member adds to its batch goes if the member fails."""
        token = _added.set(added := list[Parcel]())
        try:
            run = self.queue.sync.run(claim, caller)
        finally:
            _added.reset(token)
        for parcel in () if run.exception else added:
            self._store_parcel(parcel)
        return run

    def _work_off(self, due: deque[int], batch_id: str | None, caller: Caller | None) -> None:
        """As with any job that runs at once, an error reaches the caller: here, after the callbacks have run."""
        store, operations, errors = self.store, Operations(self.store), list[BaseException]()
        batch_ids = set[str]()

        def meet(batch_id: str | None) -> None:
            """What is added to this batch from now on waits its turn here."""
            if batch_id and self._due.setdefault(batch_id, due) is due:
                batch_ids.add(batch_id)

        meet(batch_id)
        try:
            while due:
                if claim := self._claim(due[0]):
                    meet(claim.batch_id or batch_awaiting(claim.chain_id))
                    run = self._run(claim, caller)
                    if run.exception and (errors or self._may_fail(claim)):
                        logger.error("%s failed.", display_name(claim.name), exc_info=run.exception)
                    elif run.exception:
                        errors.append(run.exception)
                    settlement = replace(run.settlement, claim=claim)
                due.popleft()
                # What a job's end has queued comes next, so a chain runs to its end before the next member starts.
                due.extendleft(reversed(self._settle(settlement) if claim else []))
        finally:
            for one in batch_ids:
                del self._due[one]
            for job_id in due:
                operations.cancel(job_id)
            FailedJobs(store).forget()
            self._ended_at += [time.monotonic()] * len(batch_ids)
            if len(self._ended_at) == _REMEMBERED:
                prune_batches(store, time.monotonic() - self._ended_at[0])
        if errors:
            raise errors[0]

    def _claim(self, job_id: int) -> Claim | None:
        store, claim = self.store, Operations(self.store).unclaimed(job_id)
        return claim and store.database.read(lambda connection: store.batches.with_halts(connection, [claim]))[0]

    def _settle(self, settlement: Settlement) -> list[int]:
        def settle(transitions: Transitions) -> list[int]:
            transitions.settle([settlement], None)
            return _ids(transitions)

        return self.store.change(settle)

    def _may_fail(self, claim: Claim) -> bool:
        batches = self.store.batches
        options = self.store.database.read(lambda connection: batches.options(connection, claim.batch_id or ""))
        return bool(options and options.allow_failures)


def _status(run: Run) -> JobStatus:
    state = run.settlement.ending or "done"
    return JobStatus(0, run.name, run.claim.queue, state, int(run.entered), None, None, run.result)


def _ids(transitions: Transitions) -> list[int]:
    return [job_id for job_id, _ in transitions.queued if job_id]
