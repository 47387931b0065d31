"""Registers listeners and calls them."""

import functools
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

from artisan_py import bridge, runtime, tracing
from artisan_py.errors import DispatchError
from artisan_py.events.calls import AfterCommit, Enqueue, Plan, Planner, Runner
from artisan_py.events.deferral import Deferral, HeldEvent
from artisan_py.events.listener import Listener, describe, dotted_name, has_method
from artisan_py.events.listing import EventListing, list_listener, with_subclasses
from artisan_py.events.registry import EventKey, Registration, Registry, event_keys, event_name, without_jobs
from artisan_py.hints import is_function, is_union
from artisan_py.queue.job import Job

if TYPE_CHECKING:
    from types import UnionType

    from artisan_py.container import Container
    from artisan_py.testing.fakes.events import EventFake

    Events = type[Any] | str | UnionType | list[Any] | tuple[Any, ...]


class _HasHandle(Protocol):
    def handle(self, *args: Any, **kwargs: Any) -> Any: ...


ListenerClass = TypeVar("ListenerClass", bound=_HasHandle)
Decorated = TypeVar("Decorated", bound=Callable[..., Any])

_MOST_PLANS = 4096  # Names may hold ids, so their number has no bound of its own.
_USE_ADISPATCH = "Use `await ....adispatch()` (or `await Event.auntil()`) here."
_NOT_GIVEN: Any = object()


class Dispatcher:
    """The listeners of one application. The `Event` facade forwards to it."""

    def __init__(self, container: "Container", enqueue: Enqueue, after_commit: AfterCommit) -> None:
        self.version = 0
        """Changes whenever the registrations do."""
        self.interceptors: list[Callable[[object, tuple[Any, ...]], bool]] = []
        """Each sees an event and its payload just before the listeners would, and returns True to keep it from them."""
        self.observed: dict[tuple[str, type], str] = {}
        """The event that a flush raises for a kind of change to a model, where an observer wants it."""
        self._container, self._after_commit = container, after_commit
        self._planner = Planner(container, enqueue, after_commit)
        self._registry = Registry()
        self._lasting: list[Registry] = []
        self._plans: dict[object, Plan] = {}
        self._subscribers: dict[type, object] = {}
        self._unfinished_scans: list[Callable[[], bool]] = []
        self._deferral: ContextVar[Deferral | None] = ContextVar("deferral", default=None)
        self._lock = threading.RLock()

    @overload
    def listen(self, listener: type[ListenerClass], /) -> type[ListenerClass]: ...
    @overload
    def listen(self, event: "Events", /) -> Callable[[Decorated], Decorated]: ...
    @overload
    def listen(self, listener: Decorated, /) -> Decorated: ...
    @overload
    def listen(self, event: object, /, listener: object) -> None: ...
    def listen(self, event: Any, /, listener: object = _NOT_GIVEN) -> Any:
        """Register a listener for an event, or a listener alone for the events in its hint. Also a decorator."""
        if listener is not _NOT_GIVEN:
            return self._add(without_jobs(event_keys(event)), describe(listener))
        if _names_events(event):
            return functools.partial(self._decorate, event_keys(event))
        described = describe(event)
        if not (events := described.hinted_events()):
            raise DispatchError(
                f"{described.name} does not say which event it listens to. Hint its first parameter with the "
                "event's class, or use Event.listen(TheEvent, listener)."
            )
        return self._decorate(events, event)

    def subscribe(self, subscriber: Any) -> None:
        """Call `subscribe(dispatcher)` on a class or object. It may return a map of events to methods or listeners."""
        if not has_method(subscriber, "subscribe"):
            raise DispatchError(f"{dotted_name(subscriber)} is not a subscriber: it has no `subscribe(self, events)`.")
        instance = subscriber
        if isinstance(subscriber, type):
            # One instance per class, so that subscribing twice registers the same bound methods.
            if subscriber not in self._subscribers:
                self._subscribers.setdefault(subscriber, self._container.make(subscriber))
            instance = self._subscribers[subscriber]
        mapping = instance.subscribe(self)
        if not isinstance(mapping, Mapping | None):
            raise DispatchError(f"{dotted_name(subscriber)}.subscribe must return a dict of events, or nothing.")
        for event, listeners in (mapping or {}).items():
            several = isinstance(listeners, list | tuple) and not _is_pair(listeners)
            for listener in listeners if several else [listeners]:
                self.listen(event, (subscriber, listener) if isinstance(listener, str) else listener)

    def forget(self, event: "Events") -> None:
        """Remove the listeners that were registered for exactly this class, name or wildcard."""
        self.finish_scans()
        with self._lock:
            for key in event_keys(event):
                self._registry.remove(key)
            self._changed()

    def dispatch(self, event: object, /, *payload: Any) -> list[Any]:
        """Call the listeners of an event object, or of a name with its payload, and return their results."""
        plan = self._plans.get(type(event))
        if plan is None or payload:
            plan = self._plan_of_dispatch(event, payload)
        deferral = self._deferral.get()
        if deferral is not None and deferral.hold(event, payload):
            return []
        return self._send(plan, Plan.run, event, payload)

    def until(self, event: object, /, *payload: Any) -> Any:
        """Call listeners until one returns something other than None, and return that."""
        answers = self._send(self._plan_of_dispatch(event, payload), Plan.run_until_answered, event, payload)
        return answers[0] if answers else None

    async def adispatch(self, event: object, /, *payload: Any) -> list[Any]:
        """`dispatch` for async code. It awaits async listeners."""
        return await bridge.run_async(self.dispatch, event, *payload)

    async def auntil(self, event: object, /, *payload: Any) -> Any:
        """`until` for async code. It awaits async listeners."""
        return await bridge.run_async(self.until, event, *payload)

    def defer(self, events: "Events | None" = None) -> Deferral:
        """A block whose events (or only the given ones) are dispatched when it ends, and dropped if it raises."""
        if is_function(events):
            raise DispatchError("Event.defer takes no function. Put the code into `with Event.defer():`.")
        return Deferral(self._deferral, None if events is None else event_keys(events), self._release)

    def fake(self, events: "Events | None" = None, *, except_: "Events | None" = None) -> "EventFake":
        """For tests: a block in which all events, or the given ones, are recorded and reach no listener."""
        from artisan_py.testing.fakes.events import EventFake

        return EventFake(self, events, except_)

    @contextmanager
    def undoing_changes(self) -> Iterator[None]:
        """For tests: undo a block's `listen` and `forget`, except what an import did, which would not happen again."""
        with self._lock:
            self._lasting.append(self._registry.copy())
        try:
            yield
        finally:
            with self._lock:
                self._registry = self._lasting.pop()
                self._changed()

    def has_listeners(self, event: EventKey) -> bool:
        """Whether dispatching this class or name would reach a listener."""
        return bool((self._plans.get(event) or self._plan(event)).calls)

    def listeners_for(self, event: EventKey) -> list[Listener]:
        """The listeners that this class or name reaches, in call order."""
        return list(self._plan(event).listeners)

    def registrations(self) -> list[Registration]:
        self.finish_scans()
        with self._lock:
            return list(self._registry)

    def listing(self) -> list[EventListing]:
        """Every class, name and wildcard that reaches a listener, sorted by name, with its listeners in call order."""
        events = sorted(with_subclasses(registration.event for registration in self.registrations()), key=event_name)
        return [
            EventListing(event_name(event), tuple(list_listener(one, plan.after_commit) for one in plan.listeners))
            for event, plan in zip(events, map(self._plan, events), strict=True)
        ]

    def reserve_place(self) -> Callable[[list[Any], Listener], None]:
        """For discovery: a function that registers listeners at this point of the order, whenever it is called."""
        with self._lock:
            return functools.partial(self._add, discovered_at=self._registry.reserve())

    def repeat_until_finished(self, scan: Callable[[], bool]) -> None:
        """For discovery: call `scan` before each look-up of listeners, until it returns True."""
        with self._lock:
            self._unfinished_scans.append(scan)
            self._changed()

    def _send(self, plan: Plan, run: Runner, event: object, payload: tuple[Any, ...]) -> list[Any]:
        if plan.first_async is not None:
            plan.refuse_to_block_the_loop(_USE_ADISPATCH)
        if plan.wakes_jobs:
            run = self._waking_jobs(run, event)
        if plan.after_commit:
            self._after_commit(functools.partial(self._send_committed, plan, run, event), event)
            return []
        if self.interceptors and self._is_intercepted(event, payload):
            return []
        if tracing.tracer and plan.calls:
            return plan.run_traced(tracing.tracer, run, payload if plan.named else event)
        return run(plan, payload if plan.named else event)

    def _waking_jobs(self, run: Runner, event: Any) -> Runner:
        """The event is stored in the caller's transaction, even if its listeners wait. A fake must see it first."""

        def store_and_run(plan: Plan, subject: object) -> list[Any]:
            store(event)
            return run(plan, subject)

        store = runtime.application().queue.receiver.store_event
        if self.interceptors:
            return store_and_run
        store(event)
        return run

    def _send_committed(self, plan: Plan, run: Runner, event: object) -> None:
        if self._is_intercepted(event, ()):
            return
        if tracing.tracer and plan.calls:
            plan.run_traced(tracing.tracer, run, event)
        else:
            run(plan, event)

    def _is_intercepted(self, event: object, payload: tuple[Any, ...]) -> bool:
        answers = [intercept(event, payload) for intercept in list(self.interceptors)]
        return any(answers)

    def _release(self, held: list[HeldEvent]) -> None:
        for event, payload, _ in held:
            self._plan_of_dispatch(event, payload).refuse_to_block_the_loop("Use `async with Event.defer():` here.")
        for event, payload, resume in held:
            send = functools.partial(self._send, self._plan_of_dispatch(event, payload), Plan.run, event, payload)
            resume(send) if resume else send()

    def _plan_of_dispatch(self, event: object, payload: tuple[Any, ...]) -> Plan:
        if isinstance(event, str):
            return self._plan(event)
        if isinstance(event, type):
            raise DispatchError(f"{event.__name__} is a class. Dispatch an instance: {event.__name__}(...).")
        if payload:
            raise DispatchError(f"Only a named event takes a payload. Put the values in {type(event).__name__} itself.")
        plan = self._plan(type(event))
        if _is_unheard_job(type(event), plan):
            name = type(event).__name__
            raise DispatchError(
                f"{name} has a `handle` method, but is being fired as an event that nobody hears. "
                f"A job is `class {name}(Job)`, and is queued by its own `dispatch`."
            )
        return plan

    def _plan(self, event: EventKey) -> Plan:
        if plan := self._plans.get(event):
            return plan
        self.finish_scans()
        with self._lock:
            plan = self._planner.plan(event, self._registry.matching(event))
            if len(self._plans) >= _MOST_PLANS:
                self._plans = {}
            # `dispatch` looks plans up by the event's type, which must find nothing for a name, a class or a job.
            is_checked = isinstance(event, type) and (issubclass(event, str | type) or _is_unheard_job(event, plan))
            if not self._unfinished_scans and not is_checked:
                self._plans[event] = plan
            return plan

    def finish_scans(self) -> None:
        # Outside the lock: a scan may import, and a module that another thread is importing may call `listen`.
        for scan in list(self._unfinished_scans):
            if scan():
                with self._lock:
                    self._unfinished_scans = [other for other in self._unfinished_scans if other is not scan]

    def _decorate(self, events: list[Any], listener: Decorated) -> Decorated:
        self._add(events, describe(listener))
        return listener

    def _add(self, events: list[Any], listener: Listener, discovered_at: int | None = None) -> None:
        with self._lock:
            if self._registry.add(events, listener, discovered_at):
                self._changed()
            if self._lasting and (discovered_at is not None or _is_importing()):
                for registry in self._lasting:
                    registry.add(events, listener, discovered_at)

    def _changed(self) -> None:
        self._plans = {}
        self.version += 1


def _is_unheard_job(event: type, plan: Plan) -> bool:
    """A wildcard that would be told of a `Job` does not run it."""
    return issubclass(event, Job) or (not plan.calls and has_method(event, "handle"))


def _is_importing() -> bool:
    return any(frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in traceback.walk_stack(None))


def _is_pair(value: object) -> bool:
    if not isinstance(value, list | tuple) or len(value) != 2:
        return False
    return isinstance(value[1], str) and has_method(value[0], value[1]) and not isinstance(value[0], str)


def _names_events(value: object) -> bool:
    """Whether the only argument of `listen` is what to listen to, rather than a listener."""
    if isinstance(value, type):
        return not (has_method(value, "handle") or has_method(value, "__call__"))
    return (
        is_union(value)
        or hasattr(value, "__origin__")
        or (isinstance(value, str | list | tuple) and not _is_pair(value))
    )
