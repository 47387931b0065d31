"""The calls that one kind of event leads to, worked out once so that a dispatch is a plain loop."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from types import CoroutineType
from typing import TYPE_CHECKING, Any, cast

from artisan_py import bridge, tracing
from artisan_py.errors import DispatchError
from artisan_py.events.dispatchable import ShouldDispatchAfterCommit
from artisan_py.events.listener import Listener
from artisan_py.events.registry import EventKey, Registration, event_name, is_wildcard
from artisan_py.queue.steps.events import ShouldWakeJobs

if TYPE_CHECKING:
    from artisan_py.container import Container

Enqueue = Callable[[Any, str, tuple[Any, ...], str], object]
AfterCommit = Callable[[Callable[[], None], object], None]
Runner = Callable[["Plan", object], list[Any]]
Call = Callable[[Any], Any]
"""Takes the subject of a dispatch: the event object, or the payload of a named event."""


@dataclass(frozen=True, slots=True)
class Plan:
    listeners: tuple[Listener, ...]
    calls: tuple[Call, ...]
    named: bool
    after_commit: bool
    wakes_jobs: bool
    first_async: Listener | None
    name: str
    template: str | None
    """The wildcard that stands for a name that nobody listens to exactly. Such a name may hold an id."""

    def refuse_to_block_the_loop(self, advice: str) -> None:
        if self.first_async and bridge.running_loop() and not bridge.can_suspend():
            raise DispatchError(f"{self.first_async.name} is async, and a plain call cannot await it. {advice}")

    def run(self, subject: object) -> list[Any]:
        results = []
        for call in self.calls:
            result = call(subject)
            if result is not None and (result := _finished(result)) is False:
                break
            results.append(result)
        return results

    def run_traced(self, tracer: tracing.Tracer, run: Runner, subject: object) -> list[Any]:
        with tracer.event(self.name, self.template):
            calls = (
                call if listener.after_commit else _in_span(call, self.name, self.template, listener)
                for listener, call in zip(self.listeners, self.calls, strict=True)
            )
            return run(replace(self, calls=tuple(calls)), subject)

    def run_until_answered(self, subject: object) -> list[Any]:
        for call in self.calls:
            if (result := _finished(call(subject))) is not None:
                return [result]
        return []


@dataclass(frozen=True)
class Planner:
    container: "Container"
    enqueue: Enqueue
    after_commit: AfterCommit

    def plan(self, event: EventKey, registrations: list[Registration]) -> Plan:
        listeners = tuple(registration.listener for registration in registrations)
        is_matched = isinstance(event, str) and all(is_wildcard(one.event) for one in registrations)
        template = event_name(registrations[0].event) if registrations and is_matched else None
        return Plan(
            listeners,
            calls=tuple(self._call(event, template, registration) for registration in registrations),
            named=isinstance(event, str),
            after_commit=isinstance(event, type) and issubclass(event, ShouldDispatchAfterCommit),
            wakes_jobs=isinstance(event, type) and issubclass(event, ShouldWakeJobs),
            first_async=next((listener for listener in listeners if listener.is_async and not listener.queued), None),
            name=event_name(event),
            template=template,
        )

    def _call(self, event: EventKey, template: str | None, registration: Registration) -> Call:
        listener, name, named = registration.listener, event_name(event), isinstance(event, str)
        invoke = self._invoker(listener, event, 2 if is_wildcard(registration.event) else 0 if named else 1)
        call: Call
        if is_wildcard(registration.event):
            call = lambda subject: invoke(name, list(subject) if named else [subject])  # noqa: E731
        else:
            call = (lambda payload: invoke(*payload[: listener.most_arguments])) if named else invoke
        if listener.after_commit:
            return lambda subject: self.after_commit(
                functools.partial(_in_span(call, name, template, listener), subject), subject
            )
        return call

    def _invoker(self, listener: Listener, event: EventKey, fewest_arguments: int) -> Callable[..., Any]:
        container, owner, method = self.container, cast(type, listener.owner), listener.method
        make, unit_of_work = container.make, container.unit_of_work
        injects = listener.needs_injection(fewest_arguments)

        def enqueue(*arguments: Any) -> None:
            self.enqueue(owner, method, arguments, event if isinstance(event, str) else event.__name__)

        def invoke(*arguments: Any) -> Any:
            with unit_of_work():
                function = getattr(make(owner), method) if listener.needs_instance else listener.function
                if injects and (len(arguments) == fewest_arguments or listener.needs_injection(len(arguments))):
                    result = container.call(function, *arguments)
                else:
                    result = function(*arguments)
                return result if result is None else _finished(result)

        def invoke_with_event(event: object) -> Any:
            with unit_of_work():
                result = getattr(make(owner), method)(event)
                return result if result is None else _finished(result)

        if listener.queued:
            return enqueue
        if listener.needs_instance and fewest_arguments == 1 and not injects:
            return invoke_with_event
        return invoke if injects or listener.needs_instance else listener.function


def _in_span(call: Call, name: str, template: str | None, listener: Listener) -> Call:
    """For one use, which also waits for an async listener."""
    span = tracing.tracer.listener(name, template, listener) if tracing.tracer else nullcontext()

    def traced(subject: object) -> Any:
        with span:
            return _finished(call(subject))

    return traced


def _finished(result: Any) -> Any:
    return bridge.wait_for(result) if type(result) is CoroutineType else result
