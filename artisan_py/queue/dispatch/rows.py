"""From a job or a queued listener to the row that stands for it."""

import functools
import inspect
import json
from collections.abc import Sequence
from types import MethodType
from typing import Any

from artisan_py import context, laravel, payload
from artisan_py.container import Container
from artisan_py.durations import seconds, seconds_until
from artisan_py.errors import DispatchError
from artisan_py.hints import annotated_names, fitted
from artisan_py.model.guards import Debounce, Guards, Unique
from artisan_py.model.job import NewJob
from artisan_py.model.scope import job_scope
from artisan_py.orm.models import References
from artisan_py.queue import lifecycle
from artisan_py.queue.dispatch import ordering
from artisan_py.queue.encryption import Cipher
from artisan_py.queue.job import NO_DELAY, ShouldBeEncrypted, ShouldBeUnique, ShouldBeUniqueUntilProcessing, ShouldQueue
from artisan_py.queue.middleware import stack as middleware
from artisan_py.queue.middleware.rate_limited import limits_of
from artisan_py.queue.middleware.without_overlapping import WithoutOverlapping, normalised, numbers_of, told_apart
from artisan_py.queue.options import dump_options, queue_name

_LARAVEL_PROPERTIES = frozenset(
    (
        "after_commit",
        "afterCommit",
        "maxExceptions",
        "failOnTimeout",
        "deleteWhenMissingModels",
        "retryUntil",
        "uniqueFor",
    )
)
_SUSPECT_ATTRIBUTES = _LARAVEL_PROPERTIES | {"failed"}


class Preparer:
    def __init__(self, container: Container, cipher: Cipher, *, keeps_history: bool) -> None:
        self._container = container
        self._cipher = cipher
        self.keeps_history = keeps_history
        self.global_middleware: list[Any] = []

    def prepare(
        self,
        job: object,
        references: References,
        queue: object = None,
        delay: object = None,
        priority: object = None,
        method: str | None = None,
        arguments: Sequence[object] = (),
        stored: Sequence[object] = (),
    ) -> NewJob:
        """A listener's own attributes are not stored: its hooks get `arguments`, and its `method` gets `stored`."""
        handler = method or "handle"
        if not isinstance(job, ShouldQueue) or not callable(getattr(job, handler, None)):
            raise DispatchError(_not_a_job(job, handler))
        kind: type = type(job)
        own = getattr(job, "__dict__", ())
        _refuse_ignored_options(kind, method is not None, "debounce_for" in own)
        if not _SUSPECT_ATTRIBUTES.isdisjoint(own):
            _refuse_ignored_attributes(job)
        name = payload.class_name(kind)
        text = (
            payload.encode_arguments(stored or arguments, references)
            if method
            else payload.encode_fields(job, references)
        )
        encrypted = isinstance(job, ShouldBeEncrypted)
        rank, debounce = ordering.PLAIN, None
        if priority is not None or job.fair_by is not None or "priority" in own or hasattr(kind, "priority"):
            rank = ordering.rank_of(job, priority, functools.partial(_option, arguments=arguments), self._cipher)
        wait = job.delay
        if job.debounce_for is not None and (quiet := _option(job.debounce_for, arguments)) is not None:
            ordering.refuse_what_debounce_excludes(job)
            wait = seconds(quiet, f"{kind.__name__}.debounce_for")
            debounce = self._debounce(job, arguments, handler, text, references)
        if delay is None or delay is NO_DELAY:
            delay = None if wait is NO_DELAY else _option(wait, arguments)
        deadline: Any = job.retry_until
        if callable(deadline):
            deadline = deadline(*fitted(deadline, arguments))
        stack, scope = self.middleware_of(job, arguments), job_scope.get()
        is_guarded = stack or debounce or isinstance(job, ShouldBeUnique)
        return NewJob(
            queue_name(_option(job.queue, arguments) if queue is None else queue),
            name,
            self._cipher.encrypt(text) if encrypted else text,
            dump_options(job, arguments, method, encrypted, lifecycle.is_about_a_job(arguments)),
            context.dump(),
            self._guards(job, stack, arguments, handler, text, references, rank, debounce) if is_guarded else None,
            0.0 if delay is NO_DELAY or delay is None else seconds_until(delay, "The delay"),
            None if deadline is None else seconds_until(deadline, "retry_until"),
            parent_id=scope.parent_id if scope and self.keeps_history else None,
            priority=rank.priority,
            fair_group=rank.fair_group,
        )

    def middleware_of(self, job: ShouldQueue, arguments: Sequence[object]) -> list[Any]:
        own: Any = job.middleware
        if callable(own):
            own = own(*fitted(own, arguments))
        if not own and not self.global_middleware:
            return []
        shared = [self._container.make(one) if isinstance(one, type) else one for one in self.global_middleware]
        stack = middleware.as_list(shared, job) + middleware.as_list(own or (), job)
        for one in stack:
            if isinstance(one, WithoutOverlapping):
                one.is_listed = True
        return stack

    def _guards(
        self,
        job: ShouldQueue,
        stack: list[Any],
        arguments: Sequence[object],
        method: str,
        text: str,
        references: References,
        rank: ordering.Rank,
        debounce: Debounce | None,
    ) -> str | None:
        for one in stack:
            if isinstance(one, middleware.Middleware):
                one.check(job)
        keys = [
            key for one in stack if isinstance(one, WithoutOverlapping) for key in one.stored_keys(job, self._cipher)
        ]
        # Of one key given twice, the smaller limit holds.
        distinct = {key.number: key for key in sorted(keys, key=lambda key: -key.limit)}
        unique = self._unique(job, arguments, method, text, references) if isinstance(job, ShouldBeUnique) else None
        return Guards(told_apart(distinct.values()), unique, debounce, limits_of(job, stack, rank)).dump()

    def _unique(
        self, job: ShouldBeUnique, arguments: Sequence[object], method: str, text: str, references: References
    ) -> Unique:
        first, *others = self._twin_numbers("unique", job, arguments, method, text, references)
        lifetime = _option(job.unique_for, arguments)
        return Unique(
            first,
            isinstance(job, ShouldBeUniqueUntilProcessing),
            seconds(lifetime, "unique_for") or None if lifetime is not None else None,
            tuple(others),
        )

    def _debounce(
        self, job: ShouldQueue, arguments: Sequence[object], method: str, text: str, references: References
    ) -> Debounce:
        [number, *_] = self._twin_numbers("debounce", job, arguments, method, text, references)
        longest = _option(job.debounce_max_wait, arguments)
        return Debounce(
            number, None if longest is None else seconds(longest, f"{type(job).__name__}.debounce_max_wait")
        )

    def _twin_numbers(
        self, kind: str, job: object, arguments: Sequence[object], method: str, text: str, references: References
    ) -> list[int]:
        """A renamed job keeps, as its first, the number that an older release looks for."""
        cls = type(job) if text.startswith("{") else None  # A listener's text is the list of its arguments.
        if hasattr(job, option := f"{kind}_id"):
            identity = normalised(_option(getattr(job, option), arguments))
            text, cls = payload.encode(identity, references, name=option), None
        values = [payload.canonical(one, cls) for one in dict.fromkeys([payload.with_first_names(text), text])]
        spellings = [
            json.dumps([kind, f"{name}.{method}", value], sort_keys=True)
            for name in payload.key_names(type(job))
            for value in values
        ]
        numbers = [number for spelling in spellings for number in numbers_of(spelling, job, self._cipher)]
        return list(dict.fromkeys(numbers))


def _option(value: Any, arguments: Sequence[object]) -> Any:
    return value(*fitted(value, arguments)) if type(value) is MethodType else value


@functools.lru_cache(maxsize=1024)
def _refuse_ignored_options(cls: type, is_listener: bool, sets_debounce: bool) -> None:
    """Not as the class is defined: a base may well declare them for those of its subclasses that use them."""
    # A function's defaults are static methods of its job's class.
    own = {name for name, value in vars(cls).items() if not isinstance(value, staticmethod)} - {*annotated_names(cls)}
    if "should_queue" in own and not is_listener:
        raise DispatchError(f"{cls.__name__}.should_queue would be ignored: it is for listeners. Use `dispatch_if`.")
    if "unique_for" in own and not issubclass(cls, ShouldBeUnique):
        raise DispatchError(f"{cls.__name__}.unique_for would be ignored. Add `ShouldBeUnique` to its bases.")
    is_debounced = sets_debounce or getattr(cls, "debounce_for", True) is not None
    if not is_debounced and (idle := own & {"debounce_id", "debounce_max_wait"}):
        raise DispatchError(f"{cls.__name__}.{min(idle)} would be ignored. Give the job a `debounce_for`.")


def _refuse_ignored_attributes(job: ShouldQueue) -> None:
    has_hook = inspect.isfunction(hook := getattr(type(job), "failed", None)) and hook is not ShouldQueue.failed
    if has_hook and not callable(job.failed):
        raise DispatchError(_not_a_job(job, "failed"))
    names = _LARAVEL_PROPERTIES.intersection(vars(job))
    if names and not hasattr(job, "__payload_shape__"):  # A function's parameters are its own business.
        instead = laravel.advice("class ShouldQueue", name := min(names)) or f"Write `{laravel.snake_case(name)}`."
        raise DispatchError(f"{type(job).__name__}.{name} would be ignored. {instead}")


def _not_a_job(given: object, method: str) -> str:
    if isinstance(given, type):
        return f"{given.__name__} is a class. Queue an instance: {given.__name__}(...)."
    if hasattr(given, "job_class"):
        return f"{given.job_class.__name__} is a function. Queue a call of it: {given.job_class.__name__}.job(...)."
    if isinstance(given, ShouldQueue) and hasattr(given, method):
        return f"{type(given).__name__}.{method} holds data, but a worker calls it. Rename the attribute."
    if isinstance(given, ShouldQueue):
        return f"{type(given).__name__} has no `handle` method, so a worker could not run it."
    return f"{type(given).__name__} is not a job. Make it a subclass of Job."
