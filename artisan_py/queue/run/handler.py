"""From a row back to a job, and through its middleware into `handle`. Workers and `dispatch_sync` share this."""

import copy
import functools
import inspect
import logging
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CoroutineType, GeneratorType
from typing import Any

from artisan_py import bridge, context, payload
from artisan_py.container import Container
from artisan_py.errors import ArtisanError, DispatchError, PayloadError
from artisan_py.model.job import Claim, Guards, Verdict
from artisan_py.orm import models
from artisan_py.queue import observer
from artisan_py.queue.dispatch.rows import Preparer
from artisan_py.queue.encryption import Cipher
from artisan_py.queue.job import ShouldQueue
from artisan_py.queue.middleware.stack import run_through
from artisan_py.queue.options import Options
from artisan_py.queue.run import log_records
from artisan_py.queue.run.run import Run, active_runs

logger = logging.getLogger("artisan_py.worker")

single_threaded: ContextVar[bool] = ContextVar("artisan_single_threaded", default=False)
"""Set around a worker whose database only its own thread can reach. Async jobs then run like plain ones."""


@dataclass(frozen=True, slots=True)
class Handler:
    """What all rows of one class and one set of options have in common."""

    cls: type[ShouldQueue] = ShouldQueue
    options: Options = field(default_factory=Options)
    method: str = "handle"
    is_async: bool = False
    problem: str | None = None
    """Why such a row cannot be rebuilt."""
    observes: bool = False
    """An observer's hooks take only the model, whichever of its methods the job is for."""


def handler_for(name: str, options_text: str | None) -> Handler:
    try:
        options = Options.load(options_text)
        cls, method = payload.find_class(name), options.method or "handle"
        handler = getattr(cls, method, None) if issubclass(cls, ShouldQueue) else None
        if not issubclass(cls, ShouldQueue) or not callable(handler) or method.startswith("__"):
            raise PayloadError(f"{name} is not a job or a queued listener with a `{method}` method.")
    except ArtisanError as error:
        return Handler(problem=str(error))
    is_async = inspect.iscoroutinefunction(handler) or inspect.iscoroutinefunction(inspect.unwrap(handler))
    # The job's module is loaded now, and may have replaced the factory.
    log_records.install()
    return Handler(
        cls, options, method, is_async and not single_threaded.get(), observes=issubclass(cls, observer.Observer)
    )


class Performer:
    def __init__(self, container: Container, preparer: Preparer, cipher: Cipher) -> None:
        self.container = container
        self._preparer = preparer
        self._cipher = cipher

    def rebuild(self, run: Run, plan: Handler, *, placeholders: bool = False) -> None:
        claim = run.claim
        if plan.problem:
            raise PayloadError(plan.problem)
        text = self._cipher.decrypt(claim.payload) if plan.options.encrypted else claim.payload

        def load(model: type, key: models.Key) -> object:
            if placeholders:
                return models.load_or_placeholder(run.session(), model, key)
            return models.load(run.session(), model, key, plan.cls.with_relations)

        if plan.options.method is None:
            run.job = payload.decode_fields(plan.cls, text, load)
        else:
            run.arguments = payload.decode_arguments(text, load)
            if plan.observes:
                run.arguments = observer.from_stored(run.arguments)

    def perform(self, run: Run, plan: Handler) -> None:
        """Run a rebuilt job. What it asks for on the way is recorded in `run`."""
        job = self._instance(run, plan)
        active_runs[id(job)] = run
        try:
            stack = self._preparer.middleware_of(job, run.arguments[:1] if plan.observes else run.arguments)
            if stack:
                run_through(stack, job, functools.partial(self._handle, run, plan))
            else:
                self._handle(run, plan, job)
        finally:
            active_runs.pop(id(job), None)

    def call_failed_hook(self, run: Run, plan: Handler, error: BaseException) -> bool:
        """Call `failed` on a fresh copy of the job, and say whether it returned."""
        hook = getattr(plan.cls, "failed", None)
        if hook is ShouldQueue.failed or not callable(hook):
            return False
        try:
            self.rebuild(run, plan, placeholders=True)
            job = self._instance(run, plan)
            active_runs[id(job)] = run
            try:
                _finish(self.container.call(job.failed, *run.arguments[: 1 if plan.observes else None], error))
            finally:
                active_runs.pop(id(job), None)
        except (Exception, SystemExit):
            logger.exception("The `failed` hook of %s did not finish.", run.name)
            return False
        return True

    def _instance(self, run: Run, plan: Handler) -> Any:
        if plan.options.method is not None:
            run.job = self.container.make(plan.cls)
            if id(run.job) in active_runs:
                # A listener bound as a singleton is running elsewhere, and `release` must reach the right run.
                run.job = copy.copy(run.job)
        return run.job

    def _handle(self, run: Run, plan: Handler, job: object) -> None:
        handler = getattr(job, plan.method)
        injected = self.container.parameters_for(handler, len(run.arguments))
        run.entered = True
        result = handler(*run.arguments, **injected)
        run.result = result if result is None else _finish(result)


def _finish(result: object) -> object:
    if type(result) is CoroutineType:
        return bridge.wait_for(result, "Dispatch it with `await job.adispatch()`.")
    if isinstance(result, GeneratorType) or inspect.isasyncgen(result):
        raise DispatchError("`handle` is a generator, so calling it does nothing. Take out its `yield`.")
    return result


def read_side_columns(claim: Claim) -> None:
    """Restore the dispatcher's `Context`, and refuse a row whose keys could not be read and so were not taken."""
    try:
        if claim.context:
            context.restore(claim.context)
        if claim.guards:
            Guards.parse(claim.guards)
        if claim.verdict:
            Verdict.load(claim.verdict)
    except (ValueError, TypeError, RecursionError) as error:
        raise PayloadError(f"The job's context, keys or verdict are corrupt: {error}") from None
