"""`Steps`: the parts of a job that are done once, however often it resumes."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, ParamSpec, TypeVar, overload

from artisan_py import bridge, payload
from artisan_py.durations import Delay, seconds_until
from artisan_py.errors import DispatchError, PayloadError, StepError
from artisan_py.model.outcome import Outcome
from artisan_py.model.records import storable
from artisan_py.model.returned import Returned
from artisan_py.model.scope import job_scope
from artisan_py.model.steps import Kind, Step
from artisan_py.orm.job import checkpoints
from artisan_py.queue.job import Job
from artisan_py.queue.run.run import Run
from artisan_py.queue.steps import events, gather, results
from artisan_py.queue.steps.events import ShouldWakeJobs
from artisan_py.queue.steps.stretch import LONGEST_NAME, Stretch

P = ParamSpec("P")
T = TypeVar("T")
E = TypeVar("E", bound=ShouldWakeJobs)


class Steps:
    """Ask for it in `handle`. A job that resumes runs from the top, and finished steps give their stored results."""

    def __init__(self) -> None:
        run = job_scope.get()
        self._stretch: Stretch | None = None
        if isinstance(run, Run):
            self._stretch = run.stretch = run.stretch or Stretch(run)

    @overload
    def run(self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    def run(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    def run(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call the function, and commit its result together with what it wrote and dispatched."""
        if not callable(function):
            raise StepError(f"The step [{name}] takes a function and then its arguments, not what a call returned.")
        if self._stretch is None and job_scope.get() is None:
            return _call(name, function, args, kwargs)  # A test calls `handle` directly.
        stretch, turn = self._enter(name, "run")
        with turn as step:
            if step.finished_at is not None:
                return _stored(stretch, step)
            stretch.require_clean_slate(step)
            run, links, outcome = stretch.run, len(stretch.run.links), stretch.run.outcome
            try:
                run.open_step = name
                result = _call(name, function, args, kwargs)
                if run.outcome is not outcome and run.outcome in (Outcome.RELEASED, Outcome.FAIL):
                    stretch.leave()  # The step has given up, so what it returns is no result.
                if len(run.links) > links:
                    raise StepError(f"The step [{name}] adds to the chain, which a resume would forget. Do it outside.")
                text = _encode(name, result)
                run.open_step = None
                _finish(stretch, step, text)
            except BaseException:
                run.open_step = None
                checkpoints.roll_back(run)
                raise
            return result

    def sleep(self, name: str, duration: Delay) -> None:
        """Suspend the job for a time, or until an aware datetime."""
        length = seconds_until(duration, f"The duration of the step [{name}]")
        stretch, turn = self._enter(name, "sleep")
        with turn as step:
            if step.finished_at is None:
                stretch.require_clean_slate(step)
                due_at = step.started_at + length if step.due_at is None else step.due_at
                if due_at > stretch.now():
                    stretch.suspend(step._replace(due_at=due_at))
                stretch.save(step._replace(finished_at=stretch.now()))

    @overload
    def wait_for(self, event: type[E], wake_id: object, /, *, timeout: None = None, name: str | None = None) -> E: ...
    @overload
    def wait_for(self, event: type[E], wake_id: object, /, *, timeout: Delay, name: str | None = None) -> E | None: ...
    def wait_for(
        self, event: type, wake_id: object, /, *, timeout: Delay | None = None, name: str | None = None
    ) -> Any:
        """The oldest such event that the job has not had yet, or None after the timeout. Suspends it until then."""
        key, awaited = _awaited(event, wake_id, bool(self._stretch and self._stretch.run.handler.options.encrypted))
        patience = None if timeout is None else seconds_until(timeout, "The timeout of wait_for")
        stretch, turn = self._enter(awaited if name is None else name, "wait_for")
        with turn as step:
            if step.finished_at is not None:
                return _stored(stretch, step)
            stretch.require_clean_slate(step)
            store, step = stretch.queue.store, step._replace(wake_key=key, awaits=awaited)
            now = stretch.now()  # Before looking, so that no event can come between the look and the timeout.
            found = store.database.read(lambda own: store.steps.waking.find(own, stretch.run.claim.id, step))
            if found is None:
                due_at = step.started_at + patience if stretch.is_new(step) and patience is not None else step.due_at
                if due_at is None or due_at > now:
                    stretch.suspend(step._replace(due_at=due_at))
            token, text = found or (None, "null")
            _finish(stretch, step._replace(event_token=token), text)
            return results.decode(stretch.run, text)

    def gather(self, name: str, jobs: Iterable[Job]) -> list[Any]:
        """Queue the jobs, suspend this one until they have ended, and give their results in order."""
        stretch, turn = self._enter(name, "gather")
        with turn as step:
            found: list[Any] = _stored(stretch, gather.finish(stretch, step, jobs))
            return found

    @overload
    async def arun(self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    async def arun(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    async def arun(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`run` for async code."""
        return await bridge.run_async(self.run, name, function, *args, **kwargs)

    @overload
    async def await_for(
        self, event: type[E], wake_id: object, /, *, timeout: None = None, name: str | None = None
    ) -> E: ...
    @overload
    async def await_for(
        self, event: type[E], wake_id: object, /, *, timeout: Delay, name: str | None = None
    ) -> E | None: ...
    async def await_for(self, event: Any, wake_id: object, /, *, timeout: Any = None, name: str | None = None) -> Any:
        """`wait_for` for async code."""
        return await bridge.run_async(lambda: self.wait_for(event, wake_id, timeout=timeout, name=name))

    asleep = bridge.async_form(sleep)
    agather = bridge.async_form(gather)

    def _enter(self, name: str, kind: Kind) -> tuple[Stretch, AbstractContextManager[Step]]:
        if self._stretch is None:
            raise StepError(
                f"The step [{name}] needs the Steps that a worker gives to `handle`. In a test, use isolated_queue."
            )
        return self._stretch, self._stretch.step(name, kind)


def _call(name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    async def awaited() -> Any:
        return await result

    result = function(*args, **kwargs)
    if inspect.isawaitable(result):
        coroutine = result if inspect.iscoroutine(result) else awaited()
        return bridge.wait_for(coroutine, f"Use `await steps.arun({name!r}, ...)`.")
    return result


def _encode(name: str, result: object) -> str:
    try:
        return results.encode(result, "its result")
    except PayloadError as error:
        raise StepError(f"The step [{name}] is rolled back. {error}") from None


def _finish(stretch: Stretch, step: Step, text: str) -> None:
    result = stretch.queue.cipher.seal(text, stretch.run.handler.options.encrypted)
    stretch.save(step._replace(finished_at=stretch.now(), wake_key=None, result=result))


def _stored(stretch: Stretch, step: Step) -> Any:
    return results.decode(stretch.run, stretch.queue.cipher.unseal(Returned.load(step.result or "")))


def _awaited(event: type, wake_id: object, is_secret: bool) -> tuple[int, str]:
    """The key that the wait is woken by, and the event's name with its id."""
    if not events.is_awaitable(event):
        given = event.__name__ if isinstance(event, type) else f"{event!r:.100}"
        raise StepError(
            f"wait_for takes an event's class that has ShouldWakeJobs among its bases, and {given} is none."
        )
    try:
        parts = events.parts_of(wake_id, f"The id of the {event.__name__} to wait for")
    except DispatchError as error:
        raise StepError(str(error)) from None
    key = events.wake_key(event, parts)
    name = f"{payload.display_name(events.first_name(event))}({'encrypted' if is_secret else ', '.join(parts)})"
    if is_secret or len(name) > LONGEST_NAME or not name.isprintable():
        name = f"{storable(ascii(name)[1:-1], LONGEST_NAME - 30)} #{key % 2**64:x}"
    return key, name
