"""Where submissions go: to the database, to a run on the spot with QUEUE_CONNECTION=sync, or to a test's fakes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from sqlalchemy import Connection

from artisan_py.model.parcel import Parcel
from artisan_py.orm.caller import joining, subtasks
from artisan_py.orm.models import References
from artisan_py.queue.dispatch.submission import Composer, Submission
from artisan_py.queue.job import Job
from artisan_py.queue.status import JobStatus, find_status
from artisan_py.storage.jobs.control import Operations
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.jobs.transitions import Transitions

if TYPE_CHECKING:
    from artisan_py.queue.flows.batch import Batch
    from artisan_py.queue.manager import QueueManager
    from artisan_py.queue.steps.events import ShouldWakeJobs

T = TypeVar("T")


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
        with subtasks.standing_in() as stand_down, joining.apart_if_detached(session):
            [row] = composer.rows(Submission([job]))
            caller = self.queue.sessions.data_caller(session, composer.references.sessions)
            if caller is None or caller.is_a_job:
                stand_down()
            return self.queue.sync.run_or_raise(row, caller).result

    def store_event(self, event: "ShouldWakeJobs") -> None:  # noqa: B027
        """For the jobs that wait for it. One that runs at once cannot wait."""

    def in_callers(self, operation: Callable[[Connection], T], session: Any = None) -> T | None:
        """Run it in the caller's transaction on `store`, which alone can see what it has dispatched so far."""
        return None

    def held(self, key: int | str) -> Parcel | None:
        return None

    def cancel(self, job_id: int, session: Any) -> bool:
        return self.operations().cancel(job_id) is not None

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

    def _insert(self, parcel: Parcel, transitions: Transitions) -> Receipt:
        started = transitions.submit([parcel])
        batch = self.queue.batches.read(transitions.connection, parcel.batch_id) if parcel.batch_id else None
        return Receipt(started.pending, started.first_id, batch)
