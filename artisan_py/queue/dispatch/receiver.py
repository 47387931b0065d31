"""Where submissions go: to the database, to a run on the spot with QUEUE_CONNECTION=sync, or to a test's fakes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import Connection

from artisan_py.model.flows import BatchOptions
from artisan_py.model.job import NewJob
from artisan_py.orm.models import References
from artisan_py.queue.dispatch.submission import Composer, Submission
from artisan_py.queue.flows.pending import PendingBatch
from artisan_py.queue.job import Job
from artisan_py.queue.status import JobStatus, find_status
from artisan_py.storage.jobs.control import Operations
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.jobs.transitions import Transitions

if TYPE_CHECKING:
    from artisan_py.queue.flows.batch import Batch
    from artisan_py.queue.manager import QueueManager


class Receipt(NamedTuple):
    queued: int = 0
    first_id: int | None = None
    batch: "Batch | None" = None


class Receiver(ABC):
    stores_jobs = False
    """Whether its jobs go to the queue's own database."""

    def __init__(self, queue: "QueueManager") -> None:
        self.queue = queue

    @property
    def store(self) -> JobStore:
        """Where its waiting jobs and its batches are."""
        return self.queue.store

    @abstractmethod
    def receive(self, submission: Submission) -> Receipt: ...

    def run_now(self, job: Job, session: Any) -> Any:
        composer = self.composer()
        [row] = composer.rows(Submission([job]))
        return self.queue.sync.run_or_raise(row, self.queue.sessions.data_caller(session, composer.references.sessions))

    def joined(self, session: Any = None) -> Connection | None:
        """The caller's transaction on `store`, which alone can see what it has dispatched so far."""
        return None

    def composer(self) -> Composer:
        return Composer(self.queue.preparer, References(self.queue.sessions.source))

    def operations(self) -> Operations:
        return self.queue.operations

    def size(self, queue: str) -> int:
        return Operations(self.store).size(queue)

    def clear(self, queue: str) -> int:
        return Operations(self.store).clear(queue)

    def paused(self) -> list[str]:
        return self.queue.operations.paused()

    def find(self, job_id: int) -> JobStatus | None:
        return find_status(self.queue.store.database, self.queue.cipher, job_id)

    def _insert(
        self,
        transitions: Transitions,
        submission: Submission,
        options: BatchOptions | None,
        chunks: Iterable[Sequence[NewJob]],
    ) -> Receipt:
        store, flow, batch_id = transitions.store, submission.flow, submission.batch_id
        if batch_id is None:
            started = store.chains.start(transitions, chunks)
            return Receipt(started.pending, started.first_id)
        if options and isinstance(flow, PendingBatch):
            store.batches.create(transitions, batch_id, flow.batch_name, options, chunks)
        else:
            store.batches.add(transitions, batch_id, chunks)
        return Receipt(batch=self.queue.batches.read(transitions.connection, batch_id))
