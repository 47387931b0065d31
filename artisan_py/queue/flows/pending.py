"""Chains and batches that are being put together. Nothing is queued before `dispatch`."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Generic, Self, TypeVar

from artisan_py import bridge, laravel
from artisan_py.durations import Delay
from artisan_py.errors import DispatchError
from artisan_py.queue.job import NO_DELAY, Job
from artisan_py.queue.job_id import returned_id
from artisan_py.queue.options import QueueName

if TYPE_CHECKING:
    from artisan_py.orm.joining import AnySession
    from artisan_py.queue.flows.batch import Batch
    from artisan_py.queue.flows.bus import Bus

T = TypeVar("T")

_LONGEST_NAME = 1000


class _Pending(laravel.Explained, Generic[T]):
    queue: QueueName | None = None
    delay: Delay | None = NO_DELAY
    """Both as given to `dispatch`."""

    def __init__(self, bus: "Bus", jobs: Iterable[T]) -> None:
        if not isinstance(jobs, Iterable) or isinstance(jobs, str):
            raise DispatchError(f"A chain or batch takes a list of jobs, not a {type(jobs).__name__}.")
        self._bus = bus
        self._jobs: Iterable[T] | None = jobs
        self.catch_callbacks: list[Job] = []

    @property
    def jobs(self) -> list[T]:
        """For inspection. A dispatch uses `take_jobs`, which does not hold them all in memory."""
        self._jobs = jobs = list(self.take_jobs())
        return jobs

    def take_jobs(self) -> Iterable[T]:
        jobs = self._jobs
        if jobs is None:
            raise DispatchError("These jobs came from a generator, which an earlier dispatch has used up. Use a list.")
        if iter(jobs) is jobs:
            self._jobs = None
        return jobs

    def catch(self, job: Job) -> Self:
        """Queue `job` at the first failure. Its `self.caught()` says what failed."""
        self.catch_callbacks.append(_callback(job, "catch"))
        return self


class PendingChain(_Pending[Job]):
    def dispatch(
        self, *, queue: QueueName | None = None, delay: Delay | None = None, session: "AnySession | None" = None
    ) -> int | None:
        """Queue the first link and return its id, or None if there is none that is not a duplicate.

        `queue` is for the links that name none, and `delay` for the first.
        """
        self.queue, self.delay = queue, delay
        return returned_id(self._bus.dispatch_chain(self, session))

    adispatch = bridge.async_form(dispatch)


Member = Job | Sequence[Job] | PendingChain


class PendingBatch(_Pending[Member]):
    def __init__(self, bus: "Bus", jobs: Iterable[Member]) -> None:
        super().__init__(bus, jobs)
        self.batch_name = ""
        self.allows_failures = False
        self.then_callbacks: list[Job] = []
        self.finally_callbacks: list[Job] = []

    def name(self, name: str) -> Self:
        if not isinstance(name, str) or not name.isprintable() or len(name) > _LONGEST_NAME:
            raise DispatchError(f"A batch's name is up to {_LONGEST_NAME} printable characters, not {name!r:.100}.")
        self.batch_name = name
        return self

    def then(self, job: Job) -> Self:
        """Queue `job` when all members have ended, if none failed and the batch was not cancelled."""
        self.then_callbacks.append(_callback(job, "then"))
        return self

    def finally_(self, job: Job) -> Self:
        """Queue `job` when all members have ended, however they did."""
        self.finally_callbacks.append(_callback(job, "finally_"))
        return self

    def allow_failures(self, allow: bool = True) -> Self:
        """Go on after a member has failed. Otherwise the first failure cancels the batch."""
        self.allows_failures = bool(allow)
        return self

    def dispatch(
        self, *, queue: QueueName | None = None, delay: Delay | None = None, session: "AnySession | None" = None
    ) -> "Batch":
        """Queue all members or, if one is refused, none. `queue` and `delay` replace the members' own."""
        self.queue, self.delay = queue, delay
        return self._bus.dispatch_batch(self, session)

    adispatch = bridge.async_form(dispatch)


def _callback(job: Job, method: str) -> Job:
    if not isinstance(job, Job):
        raise DispatchError(
            f"`{method}` takes a job, as in .{method}(SendReport(7)), not {job!r:.100}. A worker runs it later, "
            "so it cannot be a function or a class."
        )
    return job
