"""From a row back to a job, and through its middleware into `handle`."""

import copy
import functools
import inspect
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CoroutineType, GeneratorType
from typing import Any

from artisan_py import bridge, payload
from artisan_py.container import Container
from artisan_py.errors import ArtisanError, DispatchError, JobCancelledError, PayloadError, UnknownCodeError
from artisan_py.hints import fitted, parameters_of
from artisan_py.orm import models
from artisan_py.queue import observer
from artisan_py.queue.dispatch.rows import Preparer
from artisan_py.queue.encryption import Cipher
from artisan_py.queue.job import Job, ShouldQueue
from artisan_py.queue.middleware.stack import run_through
from artisan_py.queue.options import Options
from artisan_py.queue.run import log_records, stored_events
from artisan_py.queue.run.run import Run, active_runs

single_threaded: ContextVar[bool] = ContextVar("artisan_single_threaded", default=False)
"""Set around a worker whose database only its own thread can reach. Async jobs then run like plain ones."""


class Envoy(Job):
    """A job of ours that only names code of the application's."""

    def find_code(self) -> object:
        """Raises UnknownCodeError if this worker lacks it, and the job then waits like one of an unknown class."""
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class Handler:
    """What all rows of one class and one set of options have in common."""

    cls: type[ShouldQueue] = ShouldQueue
    options: Options = field(default_factory=Options)
    method: str = "handle"
    is_async: bool = False
    problem: ArtisanError | None = None
    """Why such a row cannot be rebuilt."""
    observes: bool = False
    """An observer's hooks take only the model, whichever of its methods the job is for."""
    can_be_cancelled: bool = False
    """Whether the method is async, if only under a plain decorator."""

    def calls_failed_hook(self, error: BaseException) -> bool:
        hook = getattr(self.cls, "failed", None)
        return callable(hook) and hook is not ShouldQueue.failed and not isinstance(error, JobCancelledError)


def handler_for(name: str, options_text: str | None) -> Handler:
    try:
        options = Options.load(options_text)
        cls, method = payload.find_class(name), options.method or "handle"
        handler = getattr(cls, method, None) if issubclass(cls, ShouldQueue) else None
        if not issubclass(cls, ShouldQueue) or not callable(handler) or method.startswith("__"):
            # A listener may have gained the method, or `ShouldQueue`, in a later release.
            kind = UnknownCodeError if options.method and not method.startswith("__") else PayloadError
            raise kind(f"{name} is not a job or a queued listener with a `{method}` method.")
    except ArtisanError as error:
        return Handler(problem=error)
    # A plain decorator may run the coroutine itself, which it cannot do on the loop. So it gets a thread.
    is_async = inspect.iscoroutinefunction(handler) and not single_threaded.get()
    can_be_cancelled = is_async or inspect.iscoroutinefunction(
        inspect.unwrap(handler, stop=inspect.iscoroutinefunction)
    )
    # The job's module is loaded now, and may have replaced the factory.
    log_records.install()
    return Handler(
        cls, options, method, is_async, observes=issubclass(cls, observer.Observer), can_be_cancelled=can_be_cancelled
    )


class Performer:
    def __init__(self, container: Container, preparer: Preparer, cipher: Cipher) -> None:
        self.container = container
        self._preparer = preparer
        self.cipher, self.keeps_history = cipher, preparer.keeps_history

    def rebuild(self, run: Run, *, placeholders: bool = False) -> None:
        claim, handler = run.claim, run.handler
        if handler.problem:
            raise copy.copy(handler.problem)
        text = self.cipher.decrypt(claim.payload) if handler.options.encrypted else claim.payload
        run.has_secrets = handler.options.encrypted

        def load(model: type, key: models.Key) -> object:
            if placeholders:
                return models.load_or_placeholder(run.session(), model, key)
            fetched = None if handler.cls.with_relations else run.fetched
            found = fetched.take(run.session(), model, key) if fetched else None
            return models.load(run.session(), model, key, handler.cls.with_relations) if found is None else found

        if handler.options.method is None:
            run.job = payload.decode_fields(handler.cls, text, load)
            if isinstance(run.job, Envoy):
                run.job.find_code()
        else:
            run.arguments = stored_events.from_stored(payload.decode_arguments(text, load))
            if handler.observes:
                run.arguments = observer.from_stored(run.arguments)
            elif len(run.arguments) > 1:
                _refuse_unknown_arguments(handler, run.arguments)

    def perform(self, run: Run) -> None:
        """Run a rebuilt job. What it asks for on the way is recorded in `run`."""
        job = self._activate(run)
        try:
            stack = self._preparer.middleware_of(job, run.arguments[:1] if run.handler.observes else run.arguments)
            if stack:
                run_through(stack, job, functools.partial(self._handle, run))
            else:
                self._handle(run, job)
        finally:
            active_runs.pop(id(job), None)

    def call_failed_hook(self, run: Run, error: BaseException) -> None:
        """Call `failed` on a fresh copy of the job."""
        self.rebuild(run, placeholders=True)
        job = self._activate(run)
        try:
            arguments = [*run.arguments[: 1 if run.handler.observes else None], error]
            _finish(self.container.call(job.failed, *_for_failed_hook(job, run.handler.method, arguments)))
        finally:
            active_runs.pop(id(job), None)

    def _activate(self, run: Run) -> Any:
        if run.handler.options.method is not None:
            run.job = self.container.make(run.handler.cls)
            if id(run.job) in active_runs:
                # A listener bound as a singleton is running elsewhere, and `release` must reach the right run.
                run.job = copy.copy(run.job)
        active_runs[id(run.job)] = run
        return run.job

    def _handle(self, run: Run, job: object) -> None:
        method = getattr(job, run.handler.method)
        injected = self.container.parameters_for(method, len(run.arguments))
        run.entered = True
        result = method(*run.arguments, **injected)
        run.result = result if result is None else _finish(result)


def _refuse_unknown_arguments(handler: Handler, arguments: Sequence[object]) -> None:
    """Dispatch stores as much of a named event's payload as the listener takes, so a newer one has stored these."""
    method = getattr(handler.cls, handler.method)
    given = [None, *arguments] if inspect.isfunction(inspect.getattr_static(handler.cls, handler.method)) else arguments
    if len(fitted(method, given)) < len(given):
        raise UnknownCodeError(
            f"The event has {len(arguments)} values, but in this code {handler.cls.__name__}.{handler.method} "
            "takes fewer."
        )


def _for_failed_hook(job: Any, method: str, arguments: list[object]) -> Sequence[object]:
    """A listener's hook that has one parameter means the error, unless it calls it as its handler calls the event."""
    taken = fitted(job.failed, arguments)
    if len(taken) != 1 or len(arguments) == 1:
        return taken
    event = [parameter.name for parameter in parameters_of(getattr(job, method))[:1]]
    return taken if parameters_of(job.failed)[0].name in ("event", *event) else arguments[-1:]


def _finish(result: object) -> object:
    if type(result) is CoroutineType:
        return bridge.wait_for(result, "Dispatch it with `await job.adispatch()`.")
    if isinstance(result, GeneratorType) or inspect.isasyncgen(result):
        raise DispatchError("`handle` is a generator, so calling it does nothing. Take out its `yield`.")
    return result
