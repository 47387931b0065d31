"""Finding, growing and cancelling the batches of the receiver's store."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy import Connection

from artisan_py.durations import Delay
from artisan_py.errors import DispatchError
from artisan_py.queue.dispatch.submission import Submission
from artisan_py.queue.flows.batch import Batch
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.jobs.transitions import Transitions
from artisan_py.storage.reports.batches import BatchList

if TYPE_CHECKING:
    from artisan_py.queue.manager import QueueManager

T = TypeVar("T")


class StoredBatches:
    def __init__(self, queue: "QueueManager", store: JobStore) -> None:
        self._queue, self._store, self._list = queue, store, BatchList(store.database)

    def read(self, connection: Connection, batch_id: str) -> Batch | None:
        row = self._list.find(connection, batch_id)
        return row and Batch.of(row, self)

    def find(self, batch_id: str) -> Batch | None:
        return self._wherever_seen(lambda connection: self.read(connection, batch_id))

    def page(self, limit: int, before: str | None) -> list[Batch]:
        return [Batch.of(row, self) for row in self._list.page(limit, before)]

    def add(self, batch_id: str, jobs: Iterable[Any], delay: Delay | None, session: Any) -> Batch | None:
        options = self._wherever_seen(lambda connection: self._store.batches.options(connection, batch_id), session)
        if options is None:
            raise DispatchError(f"The batch [{batch_id}] was pruned or rolled back, so no job can be added to it.")
        submission = Submission(jobs, options.queue, delay, session, None, batch_id, options.fallback_queue)
        return self._queue.real_receiver.receive(submission).batch

    def cancel(self, batch_id: str) -> None:
        """It commits at once. In the caller's transaction it would hold up every other member until that ends."""
        store = self._store
        if store.change(lambda transitions: store.batches.cancel(transitions, batch_id)):
            while store.change(lambda transitions: store.batches.skip_some(transitions, batch_id)):
                pass
        elif connection := self._queue.real_receiver.joined():
            store.batches.cancel(Transitions(store, connection), batch_id)

    def _wherever_seen(self, read: Callable[[Connection], T | None], session: Any = None) -> T | None:
        """Until it commits, only the transaction that dispatched a batch can see it."""
        found = self._store.database.read(read)
        connection = None if found else self._queue.real_receiver.joined(session)
        return read(connection) if connection else found
