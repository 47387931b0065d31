"""What jobs and queued listeners inherit."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import artisan_py.orm.caller.listeners  # noqa: F401  (writes made before the first dispatch must be seen too)
from artisan_py import bridge, laravel, runtime
from artisan_py.durations import Delay, Duration, seconds_until
from artisan_py.hints import annotated_names
from artisan_py.queue.dispatch.methods import conditional, dispatch_method
from artisan_py.queue.options import NAMES, Backoff, QueueName, check_relations, refuse_misspelt_options
from artisan_py.queue.run.run import active_runs, run_of

if TYPE_CHECKING:
    from artisan_py.model.flows import Caught
    from artisan_py.orm.caller.joining import AnySession
    from artisan_py.queue.flows.batch import Batch
    from artisan_py.queue.flows.pending import PendingBatch
    from artisan_py.queue.middleware.stack import AnyMiddleware


class _NoDefault:
    """Hides an inherited member from `dataclass`, which would take it for the default of a field of that name."""

    def __init__(self, owner: type, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, job: object, owner: type) -> Any:
        if job is None:
            raise AttributeError(self._name)
        return getattr(super(self._owner, job), self._name)


class _NoDelay(int):
    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(f"`delay` is an option, and cannot be called. {laravel.advice('Job', 'delay')}")


NO_DELAY = _NoDelay()
"""0, but with an answer to Laravel's `job.delay(5)`."""


class ShouldBeUnique:
    """While one such job is queued or running, dispatching its twin does nothing."""

    __slots__ = ()

    unique_for: Duration | None = None
    """After this long a twin is accepted even if the first job is still there."""

    if TYPE_CHECKING:
        unique_id: Any
        """An attribute, property or method that says which jobs are twins. By default, all their arguments."""


class ShouldBeUniqueUntilProcessing(ShouldBeUnique):
    """A twin is accepted as soon as the first job has started."""

    __slots__ = ()


class ShouldQueue:
    """Makes a listener run in a worker. A listener's hooks take the event first; a job's do not."""

    __slots__ = ()

    queue: QueueName = "default"
    delay: Delay | None = NO_DELAY
    tries: int | None = None
    """How many exceptions and timeouts make the job fail. 0 is unlimited; None leaves it to the worker's --tries."""
    max_exceptions: int | None = None
    backoff: Backoff | None = None
    timeout: Duration | None = None
    fail_on_timeout: bool = False
    delete_when_missing_models: bool = False
    keep_result: Duration | None = None
    """For how long what `handle` returned is kept, whatever its size, and however short history is."""
    keep_history: bool = True
    """False leaves neither the job's arguments nor its result in history."""
    with_relations: ClassVar[Mapping[type, Sequence[str]]] = {}
    """The relationships to load with each model, as in `{Note: ["author", "tags.owner"]}`."""

    priority_is_option: bool | None = None
    """For a job with a field named `priority`: whether that orders the jobs, or is only data."""
    fair_by: Any = None
    """A method that names the job's group, such as a tenant. Within a queue and priority, groups take turns."""
    debounce_for: Duration | None = None
    """How long the job waits. A twin that is dispatched meanwhile replaces it."""
    debounce_max_wait: Duration | None = None

    if TYPE_CHECKING:
        priority: Any
        """A whole number, or a method that gives one. Within a queue, higher goes first. By default 0."""
        debounce_id: Any
        """An attribute, property or method that says which jobs are twins. By default, all their arguments."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        unique_id = "unique_id" if issubclass(cls, ShouldBeUnique) else "unique_id?"
        laravel.check_body(cls, "ShouldQueue", (*NAMES, unique_id, "should_queue", "with_relations", "removed_fields"))
        refuse_misspelt_options(cls)
        check_relations(cls)
        for name in annotated_names(cls):
            if name not in vars(cls) and any(name in vars(base) for base in cls.__mro__ if base.__module__ == __name__):
                setattr(cls, name, _NoDefault(cls, name))

    def middleware(self, *args: Any, **kwargs: Any) -> Sequence["AnyMiddleware"]:
        """Called at dispatch, for the keys, and again around each run. The first is outermost."""
        return ()

    def retry_until(self, *args: Any, **kwargs: Any) -> datetime | Duration | None:
        """Retry until then, however many tries that takes."""
        return None

    def should_queue(self, *args: Any, **kwargs: Any) -> bool:
        """For a listener: False skips it for this event."""
        return True

    def failed(self, *args: Any, **kwargs: Any) -> Any:
        """Called with the error once the job has failed for good, on a fresh copy and in a fresh session."""

    @property
    def job_id(self) -> int | None:
        run = active_runs.get(id(self))
        found: int | None = getattr(self, "__dict__", {}).get("job_id", run.job_id if run else None)
        return found

    @job_id.setter
    def job_id(self, value: Any) -> None:
        """For a job that has an attribute of its own by this name."""
        vars(self)["job_id"] = value

    def attempts(self) -> int:
        """How often `handle` has been entered, this time included."""
        run = active_runs.get(id(self))
        return run.claim.attempts if run else 1

    def release(self, delay: Delay = 0) -> None:
        """Put the job back at the end of its queue once `handle` returns. It costs no try."""
        if run := active_runs.get(id(self)):
            run.release(seconds_until(delay, "The delay of release"))

    def delete(self) -> None:
        """End the job without failing it once `handle` returns."""
        if run := active_runs.get(id(self)):
            run.skip()

    def fail(self, error: BaseException | str | None = None) -> None:
        """Fail the job once `handle` returns, whatever tries it has left."""
        if run := active_runs.get(id(self)):
            run.fail(error)

    def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        """Tell `Queue.find` and the dashboard how far the job is."""
        if run := active_runs.get(id(self)):
            runtime.application().queue.report_progress(run, done, total, message)


@laravel.explained
class Job(ShouldQueue):
    """A unit of work. Its attributes are its payload, and the parameters of its `handle` come from the container.

    The `dispatch` methods take the constructor's arguments on the class, and options on an instance.
    """

    __slots__ = ()

    if TYPE_CHECKING:
        handle: Callable[..., Any]

    @dispatch_method
    def dispatch(
        self,
        *,
        queue: QueueName | None = None,
        delay: Delay | None = None,
        priority: int | None = None,
        session: "AnySession | None" = None,
        detached: bool = False,
    ) -> int | None:
        """Queue the job and return its id, or None for a skipped duplicate."""
        return runtime.application().queue.push(
            self, queue, delay=delay, priority=priority, session=session, detached=detached
        )

    @dispatch_method
    async def adispatch(
        self,
        *,
        queue: QueueName | None = None,
        delay: Delay | None = None,
        priority: int | None = None,
        session: "AnySession | None" = None,
        detached: bool = False,
    ) -> int | None:
        """`dispatch` for async code. It never blocks the event loop."""
        return await bridge.run_async(
            self.dispatch, queue=queue, delay=delay, priority=priority, session=session, detached=detached
        )

    @dispatch_method
    def dispatch_sync(self, *, session: "AnySession | None" = None, detached: bool = False) -> Any:
        """Run the job here and now, once, and return what `handle` returns. Its error reaches the caller."""
        return runtime.application().queue.run_now(self, session=session, detached=detached)

    dispatch_if = conditional(dispatch, when=True)
    dispatch_unless = conditional(dispatch, when=False)

    def batch(self) -> "Batch | None":
        """The batch of which this job is a member or a callback, as it stands now."""
        run = active_runs.get(id(self))
        return runtime.application().bus.find_batch(run.batch_id) if run and run.batch_id else None

    async def abatch(self) -> "Batch | None":
        """`batch` for async code. It never blocks the event loop."""
        return await bridge.run_async(self.batch)

    def caught(self) -> "Caught | None":
        """In a catch callback: which job failed, and why."""
        run = active_runs.get(id(self))
        return run.occasion.caught if run else None

    def prepend_to_chain(self, job: "Job | PendingBatch") -> None:
        """Run `job` right after this one, if this run ends it without failing."""
        runtime.application().bus.extend_chain(run_of(self), job, in_front=True)

    def append_to_chain(self, job: "Job | PendingBatch") -> None:
        """Run `job` at the end of this one's chain, if this run ends it without failing."""
        runtime.application().bus.extend_chain(run_of(self), job, in_front=False)


class ShouldBeEncrypted:
    """The job's payload is stored encrypted with APP_KEY."""

    __slots__ = ()


# Pydantic would make a field of each annotation, in a model that is a job.
ShouldQueue.__annotations__ = ShouldBeUnique.__annotations__ = {}
