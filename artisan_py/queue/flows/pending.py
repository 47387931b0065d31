"""Chains and batches that are being put together. Nothing is queued before `dispatch`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from artisan_py import bridge, laravel
from artisan_py.durations import Delay
from artisan_py.errors import DispatchError
from artisan_py.orm.caller import joining
from artisan_py.queue.dispatch.methods import is_met
from artisan_py.queue.job import NO_DELAY, Job
from artisan_py.queue.job_id import returned_id
from artisan_py.queue.options import QueueName

if TYPE_CHECKING:
    from artisan_py.orm.caller.joining import AnySession
    from artisan_py.queue.flows.batch import Batch
    from artisan_py.queue.flows.bus import Bus

T = TypeVar("T")
Dispatched = TypeVar("Dispatched")

_LONGEST_NAME = 1000


class _Pending(laravel.Explained, ABC, Generic[T, Dispatched]):
    queue: QueueName | None = None
    delay: Delay | None = NO_DELAY
    """Both as given to `dispatch`."""

    def __init__(self, bus: "Bus", jobs: Iterable[T | None]) -> None:
        if not isinstance(jobs, Iterable) or isinstance(jobs, str | Mapping | Job):
            raise DispatchError(f"A chain or batch takes a list of jobs, not a {type(jobs).__name__}.")
        self._bus = bus
        self._jobs: Iterable[T | None] | None = jobs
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
        return without_none(jobs)

    def catch(self, job: Job) -> Self:
        """Queue `job` at the first failure. Its `self.caught()` says what failed."""
        self.catch_callbacks.append(_callback(job, "catch"))
        return self

    @abstractmethod
    def dispatch(
        self,
        *,
        queue: QueueName | None = None,
        delay: Delay | None = None,
        session: "AnySession | None" = None,
        detached: bool = False,
    ) -> Dispatched: ...

    def dispatch_if(
        self,
        condition: object,
        *,
        queue: QueueName | None = None,
        delay: Delay | None = None,
        session: "AnySession | None" = None,
        detached: bool = False,
    ) -> Dispatched | None:
        """`dispatch`, only when the condition is true. A function is called for its answer."""
        if not is_met(condition, self):
            return None
        return self.dispatch(queue=queue, delay=delay, session=session, detached=detached)

    def dispatch_unless(
        self,
        condition: object,
        *,
        queue: QueueName | None = None,
        delay: Delay | None = None,
        session: "AnySession | None" = None,
        detached: bool = False,
    ) -> Dispatched | None:
        """`dispatch`, only when the condition is false. A function is called for its answer."""
        if is_met(condition, self):
            return None
        return self.dispatch(queue=queue, delay=delay, session=session, detached=detached)


class PendingChain(_Pending["Job | PendingBatch", int | None]):
    def __init__(self, bus: "Bus", jobs: "Iterable[Job | PendingBatch | None]") -> None:
        if isinstance(jobs, set | frozenset):
            raise DispatchError("A chain takes a list of jobs, not a set, which has no order.")
        super().__init__(bus, jobs)

    def dispatch(
        self,
        *,
        queue: QueueName | None = None,
        delay: Delay | None = None,
        session: "AnySession | None" = None,
        detached: bool = False,
    ) -> int | None:
        """Queue the first link and return its id, or None if there is none that is not a duplicate.

        `queue` is for the links that name none, and `delay` for the first.
        """
        self.queue, self.delay = queue, delay
        return returned_id(self._bus.dispatch_chain(self, joining.chosen(session, detached)))

    adispatch = bridge.async_form(dispatch)


Member = Job | Sequence[Job | None] | PendingChain


class _BatchName(str):
    """A pending batch's name, as a fake's check reads it. Calling it sets another."""

    batch: "PendingBatch"

    def __call__(self, name: str) -> "PendingBatch":
        if not isinstance(name, str) or not name.isprintable() or len(name) > _LONGEST_NAME:
            raise DispatchError(f"A batch's name is up to {_LONGEST_NAME} printable characters, not {name!r:.100}.")
        self.batch.batch_name = "".join(name)
        return self.batch


class PendingBatch(_Pending[Member, "Batch"]):
    def __init__(self, bus: "Bus", jobs: Iterable[Member | None]) -> None:
        super().__init__(bus, jobs)
        self.batch_name = ""
        self.allows_failures = False
        self.before_callbacks: list[Job] = []
        self.progress_callbacks: list[Job] = []
        self.failure_callbacks: list[Job] = []
        self.then_callbacks: list[Job] = []
        self.finally_callbacks: list[Job] = []

    def __repr__(self) -> str:
        jobs = f"[{len(self._jobs)} members]" if isinstance(self._jobs, list | tuple) else "..."
        return f"Bus.batch({jobs}).name({self.batch_name!r})"

    @property
    def name(self) -> _BatchName:
        """`.name("Import")` names the batch, and `.name` is that text."""
        name = _BatchName(self.batch_name)
        name.batch = self
        return name

    def before(self, job: Job) -> Self:
        """Queue `job` once the batch exists. The members wait until it has ended, however it does."""
        self.before_callbacks.append(_callback(job, "before"))
        return self

    def progress(self, job: Job) -> Self:
        """Queue `job` each time a member has had its turn, unless its failure cancels the batch."""
        self.progress_callbacks.append(_callback(job, "progress"))
        return self

    def then(self, job: Job) -> Self:
        """Queue `job` when all members have ended, if none failed and the batch was not cancelled."""
        self.then_callbacks.append(_callback(job, "then"))
        return self

    def finally_(self, job: Job) -> Self:
        """Queue `job` when all members have ended, however they did."""
        self.finally_callbacks.append(_callback(job, "finally_"))
        return self

    def allow_failures(self, allow: bool | Job | Sequence[Job] = True) -> Self:
        """Go on after a member has failed, and queue the given jobs at each failure. Otherwise the first cancels."""
        if allow is None or isinstance(allow, int):
            self.allows_failures = bool(allow)
        else:
            jobs: Iterable[Any] = allow if isinstance(allow, list | tuple) else [allow]
            self.failure_callbacks += [_callback(job, "allow_failures") for job in jobs]
            self.allows_failures = True
        return self

    def callbacks(self) -> dict[str, list[Job]]:
        return {
            "before": self.before_callbacks,
            "progress": self.progress_callbacks,
            "failure": self.failure_callbacks,
            "catch": self.catch_callbacks,
            "then": self.then_callbacks,
            "finally": self.finally_callbacks,
        }

    def dispatch(
        self,
        *,
        queue: QueueName | None = None,
        delay: Delay | None = None,
        session: "AnySession | None" = None,
        detached: bool = False,
    ) -> "Batch":
        """Queue all members or, if one is refused, none. `queue` and `delay` replace the members' own."""
        self.queue, self.delay = queue, delay
        return self._bus.dispatch_batch(self, joining.chosen(session, detached))

    adispatch = bridge.async_form(dispatch)


def without_none(jobs: Iterable[T | None]) -> Iterator[T]:
    return (job for job in jobs if job is not None)


def _callback(job: Job, method: str) -> Job:
    if not isinstance(job, Job):
        raise DispatchError(
            f"`{method}` takes a job, as in .{method}(SendReport(7)), not {job!r:.100}. A worker runs it later, "
            "so it cannot be a function or a class."
        )
    return job
