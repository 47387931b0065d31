"""`Queue.result`: waiting for a job's end, unless that could never come."""

import asyncio
import concurrent.futures
import math
import threading
import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Table, select

from artisan_py import bridge
from artisan_py.errors import DispatchError, JobFailedError, PayloadError
from artisan_py.model.job import could_be_id
from artisan_py.model.returned import NOTHING, Returned
from artisan_py.model.scope import job_scope
from artisan_py.model.states import QUEUED
from artisan_py.orm import blocks
from artisan_py.orm.caller import joining, subtasks, tracking
from artisan_py.payload import decode, display_name
from artisan_py.queue.status import JobStatus
from artisan_py.storage.jobs.endings import Endings
from artisan_py.storage.reports.job import StoredJob, find_job

if TYPE_CHECKING:
    from artisan_py.queue.manager import QueueManager

_POLL = 0.01
_COMMIT_FIRST = "Commit first, or dispatch it with detached=True before you write."


class Results:
    def __init__(self, queue: "QueueManager") -> None:
        self._queue, self._database = queue, queue.store.database
        self.work_one: Callable[[], bool] | None = None
        """In a test that has no worker: runs the next job that is due, and says whether there was one."""

    @cached_property
    def _endings(self) -> Endings:
        return Endings(self._database)

    def wait_for(self, job_id: int, timeout: float | None) -> Any:
        deadline, was_queued = time.monotonic() + (math.inf if timeout is None else timeout), False
        subtasks.as_owner(self._release, job_id)
        while True:
            job, is_held = self._look(job_id)
            if job and job.state not in QUEUED:
                return self._result_of(job)
            if not (job or is_held):
                raise self._unknown(job_id, was_queued)
            subtasks.as_owner(self._refuse_endless_wait, job_id, job)
            was_queued = True
            if (left := deadline - time.monotonic()) <= 0:
                state = job.state if job else "held for a transaction"
                raise TimeoutError(f"Job {job_id} has not ended within {timeout:g} s. It is {state}.")
            self._wait(job, left)

    def _release(self, job_id: int) -> None:
        """A web request that has only read holds its jobs until it responds, or asks for their results."""
        for identity in {self._database.identity, self._queue.sessions.source.identity}:
            for _, work in list(joining.open_transactions(identity)):
                for start in list(work.when_awaited):
                    start(job_id)

    def _look(self, job_id: int) -> tuple[StoredJob | None, bool]:
        """The job, and whether it is held. A job that is released meanwhile shows up as one or the other."""
        if parcel := self._queue.real_receiver.held(job_id):
            if parcel.is_cancelled:
                raise JobFailedError(f"Job {job_id} was cancelled.")
            return None, True
        if job := find_job(self._database, job_id):
            return job, False
        is_held = self._database.read(lambda connection: _has(connection, self._database.tables.held_jobs, job_id))
        return find_job(self._database, job_id), is_held

    def _refuse_endless_wait(self, job_id: int, job: StoredJob | None) -> None:
        scope = job_scope.get()
        if scope and scope.job_id == job_id:
            raise DispatchError(f"Job {job_id} cannot wait for its own result.")
        if job is None and self._queue.real_receiver.held(job_id):
            if scope:
                raise DispatchError(
                    f"Job {job_id} starts only when the job that dispatched it has committed, so waiting for it here "
                    "would never end. Use `steps.gather`, or dispatch it with detached=True."
                )
            if blocks.lent() or tracking.own_records():
                raise _uncommitted(job_id)
        if self._database.is_locked_by_caller():
            raise DispatchError(
                f"Job {job_id} cannot run while your transaction, which is not committed, holds SQLite's write lock. "
                f"Waiting for it would never end. {_COMMIT_FIRST}"
            )

    def _unknown(self, job_id: int, was_queued: bool) -> DispatchError:
        jobs, receiver = self._database.tables.jobs, self._queue.real_receiver
        if job_id == 0 and not receiver.stores_jobs:
            return DispatchError(
                "With QUEUE_CONNECTION=sync, jobs have no ids. Pass the very value that a job's `dispatch` returned, "
                "which carries its result."
            )
        if not self._database.backend.has_one_writer and receiver.in_callers(lambda own: _has(own, jobs, job_id)):
            return _uncommitted(job_id)
        if not self._queue.store.retention.seconds:
            return DispatchError(
                f"Job {job_id} has left no record. With QUEUE_HISTORY=0, only a job that sets keep_result has a result."
            )
        if was_queued:
            return DispatchError(f"Job {job_id} has gone without a record, as when its dispatch is rolled back.")
        return DispatchError(
            f"No job has the id {job_id}. Its dispatch is not committed, or its record has gone from history."
        )

    def _wait(self, job: StoredJob | None, seconds: float) -> None:
        if job and self.work_one and job.state != "running":
            if not self.work_one():
                raise TimeoutError(f"Job {job.id} is {job.state}, and no job of this test can run. Use `travel`.")
        elif job is None or self.work_one or self._database.in_memory:
            bridge.sleep(min(seconds, _POLL))
        else:
            with self._endings.watching(job.id) as ended:
                seconds = min(seconds, threading.TIMEOUT_MAX)
                if bridge.can_suspend():
                    bridge.wait_for(asyncio.wait([asyncio.wrap_future(ended)], timeout=seconds))
                else:
                    concurrent.futures.wait([ended], seconds)

    def _result_of(self, job: StoredJob) -> Any:
        if job.state != "done":
            raise _not_done(display_name(job.name), job.state, job.error, job.waiting_for)
        stored = Returned.load(job.result) if job.result else NOTHING
        if reason := stored.error or stored.not_kept:
            raise PayloadError(
                f"{display_name(job.name)} (job {job.id}) is done, but its result was not kept: {reason}"
            )
        return decode(self._queue.cipher.unseal(stored))


def result_of(status: JobStatus) -> Any:
    """Of a job that has run at once."""
    if status.state != "done":
        raise _not_done(status.name, status.state, status.error, None)
    return status.result


def _not_done(name: str, state: str, error: str | None, reason: str | None) -> JobFailedError:
    return JobFailedError(error or f"{name} was {state}{f': {reason}' if reason else '.'}")


def _has(connection: Connection, table: Table, job_id: int) -> bool:
    finding = select(table.c.id).where(table.c.id == job_id).limit(1)
    return could_be_id(job_id) and connection.scalar(finding) is not None


def _uncommitted(job_id: int) -> DispatchError:
    return DispatchError(
        f"Job {job_id} starts only when your transaction is committed, so the wait would never end. {_COMMIT_FIRST}"
    )
