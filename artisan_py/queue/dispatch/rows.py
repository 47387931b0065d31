"""From a job or a queued listener to the row that stands for it."""

import inspect
import json
from collections.abc import Sequence
from typing import Any

from artisan_py import context, payload
from artisan_py.container import Container
from artisan_py.durations import seconds, seconds_until
from artisan_py.errors import DispatchError
from artisan_py.model.guards import Guards, Unique, key_number
from artisan_py.model.job import NewJob
from artisan_py.orm.models import References
from artisan_py.queue import lifecycle
from artisan_py.queue.encryption import Cipher
from artisan_py.queue.job import ShouldBeEncrypted, ShouldBeUnique, ShouldBeUniqueUntilProcessing, ShouldQueue
from artisan_py.queue.middleware import stack as middleware
from artisan_py.queue.middleware.without_overlapping import WithoutOverlapping, normalised, told_apart
from artisan_py.queue.options import dump_options, queue_name


class Preparer:
    def __init__(self, container: Container, cipher: Cipher) -> None:
        self._container = container
        self._cipher = cipher
        self.global_middleware: list[Any] = []

    def prepare(
        self,
        job: object,
        references: References,
        queue: object = None,
        delay: object = None,
        method: str | None = None,
        arguments: Sequence[object] = (),
        stored: Sequence[object] = (),
    ) -> NewJob:
        """A listener's own attributes are not stored: its hooks get `arguments`, and its `method` gets `stored`."""
        if not isinstance(job, ShouldQueue) or not hasattr(job, method or "handle"):
            raise DispatchError(_not_a_job(job))
        _refuse_hidden_methods(job, method or "handle")
        name = payload.class_name(type(job))
        text = (
            payload.encode_arguments(stored or arguments, references)
            if method
            else payload.encode_fields(job, references)
        )
        encrypted = isinstance(job, ShouldBeEncrypted)
        if delay is None:
            delay = _option(job.delay, arguments)
        deadline = job.retry_until(*arguments) if callable(job.retry_until) else job.retry_until
        return NewJob(
            queue_name(_option(job.queue, arguments) if queue is None else queue),
            name,
            self._cipher.encrypt(text) if encrypted else text,
            dump_options(job, arguments, method, encrypted, lifecycle.is_about_a_job(arguments)),
            context.dump(),
            self._guards(job, arguments, f"{name}.{method or 'handle'}", text, references),
            0.0 if delay is None else seconds_until(delay, "The delay"),
            None if deadline is None else seconds_until(deadline, "retry_until"),
        )

    def middleware_of(self, job: ShouldQueue, arguments: Sequence[object]) -> list[Any]:
        own = job.middleware(*arguments) if callable(job.middleware) else job.middleware
        if not own and not self.global_middleware:
            return []
        shared = [self._container.make(one) if isinstance(one, type) else one for one in self.global_middleware]
        stack = middleware.as_list(shared, job) + middleware.as_list(own or (), job)
        for one in stack:
            if isinstance(one, WithoutOverlapping):
                one.is_listed = True
        return stack

    def _guards(
        self, job: ShouldQueue, arguments: Sequence[object], name: str, text: str, references: References
    ) -> str | None:
        stack = self.middleware_of(job, arguments)
        if not stack and not isinstance(job, ShouldBeUnique):
            return None
        for one in stack:
            if isinstance(one, middleware.Middleware):
                one.check(job)
        keys = [one.stored_key(job) for one in stack if isinstance(one, WithoutOverlapping)]
        # Of one key given twice, the smaller limit holds.
        distinct = {key.number: key for key in sorted(keys, key=lambda key: -key.limit)}
        unique = _unique(job, arguments, name, text, references) if isinstance(job, ShouldBeUnique) else None
        return Guards(told_apart(distinct.values()), unique).dump()


def _option(value: Any, arguments: Sequence[object]) -> Any:
    return value(*arguments) if inspect.ismethod(value) else value


def _unique(job: ShouldBeUnique, arguments: Sequence[object], name: str, text: str, references: References) -> Unique:
    cls = type(job) if text.startswith("{") else None  # A listener's text is the list of its arguments.
    if hasattr(job, "unique_id"):
        text, cls = payload.encode(normalised(_option(job.unique_id, arguments)), references, name="unique_id"), None
    lifetime = _option(job.unique_for, arguments)
    return Unique(
        key_number(json.dumps(["unique", name, payload.canonical(text, cls)], sort_keys=True)),
        isinstance(job, ShouldBeUniqueUntilProcessing),
        seconds(lifetime, "unique_for") or None if lifetime is not None else None,
    )


def _refuse_hidden_methods(job: ShouldQueue, handler: str) -> None:
    has_hook = inspect.isfunction(hook := getattr(type(job), "failed", None)) and hook is not ShouldQueue.failed
    for name in (handler, "failed") if has_hook else (handler,):
        if not callable(getattr(job, name)):
            raise DispatchError(f"{type(job).__name__}.{name} holds data, but a worker calls it. Rename the attribute.")


def _not_a_job(given: object) -> str:
    if isinstance(given, type):
        return f"{given.__name__} is a class. Queue an instance: {given.__name__}(...)."
    if hasattr(given, "job_class"):
        return f"{given.job_class.__name__} is a function. Queue a call of it: {given.job_class.__name__}.job(...)."
    if isinstance(given, ShouldQueue):
        return f"{type(given).__name__} has no `handle` method, so a worker could not run it."
    return f"{type(given).__name__} is not a job. Make it a subclass of Job."
