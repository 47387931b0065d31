"""Finding, growing and cancelling the batches of the receiver's store."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy import Connection

from artisan_py.durations import Delay
from artisan_py.errors import DispatchError
from artisan_py.model.flows import is_catch
from artisan_py.model.parcel import Parcel
from artisan_py.queue.dispatch.submission import Submission
from artisan_py.queue.flows.batch import Batch
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.jobs.transitions import Transitions
from artisan_py.storage.reports.batches import BatchList, BatchRow

if TYPE_CHECKING:
    from artisan_py.queue.manager import QueueManager

T = TypeVar("T")


class StoredBatches:
    def __init__(self, queue: "QueueManager", store: JobStore) -> None:
        self._queue, self._store, self._list = queue, store, BatchList(store.database)

    def read(self, connection: Connection, batch_id: str) -> Batch | None:
        row = self._list.find(connection, batch_id)
        return row and Batch.of(row, self)

    def with_held(self, parcel: Parcel) -> Batch | None:
        """The batch as it will stand once the parcel, which creates it or adds to it, is stored."""
        count, now = sum(not is_catch(job) for chunk in parcel.chunks for job in chunk), time.time()
        if parcel.batch_options:
            cancelled_at = now if parcel.is_cancelled else None
            return Batch.of(
                BatchRow(parcel.batch_id or "", parcel.batch_name, count, count, 0, now, cancelled_at, None), self
            )
        if batch := self.find(parcel.batch_id or ""):
            batch.total_jobs, batch.pending_jobs = batch.total_jobs + count, batch.pending_jobs + count
        return batch

    def find(self, batch_id: str) -> Batch | None:
        if parcel := self._queue.real_receiver.held(batch_id):
            return self.with_held(parcel)
        return self._wherever_seen(lambda connection: self.read(connection, batch_id))

    def page(self, limit: int, before: str | None) -> list[Batch]:
        return [Batch.of(row, self) for row in self._list.page(limit, before)]

    def add(self, batch_id: str, jobs: Iterable[Any], delay: Delay | None, session: Any) -> Batch | None:
        held, read = self._queue.real_receiver.held(batch_id), partial(self._store.batches.options, batch_id=batch_id)
        options = held.batch_options if held else self._wherever_seen(read, session)
        if options is None:
            raise DispatchError(f"The batch [{batch_id}] was pruned or rolled back, so no job can be added to it.")
        submission = Submission(jobs, options.queue, delay, session, None, batch_id, options.fallback_queue)
        return self._queue.real_receiver.receive(submission).batch

    def cancel(self, batch_id: str) -> None:
        """It commits at once. In the caller's transaction it would hold up every other member until that ends."""
        store, receiver = self._store, self._queue.real_receiver
        if parcel := receiver.held(batch_id):
            parcel.is_cancelled = True
        elif store.change(lambda transitions: store.batches.cancel(transitions, batch_id)):
            while store.change(lambda transitions: store.batches.skip_some(transitions, batch_id)):
                pass
        else:
            receiver.in_callers(lambda connection: store.batches.cancel(Transitions(store, connection), batch_id))

    def _wherever_seen(self, read: Callable[[Connection], T | None], session: Any = None) -> T | None:
        """Until it commits, only the transaction that dispatched a batch can see it."""
        return self._store.database.read(read) or self._queue.real_receiver.in_callers(read, session)
