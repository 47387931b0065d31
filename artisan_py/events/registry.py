"""Who listens to what, and in which order. The dispatcher holds its lock around every call."""

import functools
import itertools
import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, get_args, get_origin

from artisan_py import laravel
from artisan_py.errors import DispatchError
from artisan_py.events.listener import Listener, dotted_name
from artisan_py.hints import is_union
from artisan_py.queue.job import Job

EventKey = type | str
"""An event class, a name, or a name with wildcards."""

_OWN_EVENTS = "artisan_py."


@dataclass(frozen=True)
class Registration:
    event: EventKey
    listener: Listener
    position: tuple[int, int]
    discovered: bool


def is_wildcard(event: EventKey) -> bool:
    return isinstance(event, str) and "*" in event


def event_name(event: EventKey) -> str:
    return str.__str__(event) if isinstance(event, str) else dotted_name(event)


def event_keys(events: Any) -> list[EventKey]:
    """The members of a union or list of events."""
    if get_origin(events) is Annotated:
        events = get_args(events)[0]
    if is_union(events):
        events = [member for member in get_args(events) if member is not type(None)]
    if isinstance(events, list | tuple | set | frozenset):
        return [key for member in events for key in event_keys(member)]
    key = get_origin(events) or events
    if key is object or key is Any:
        raise DispatchError(f"{key.__name__} is not an event class. To receive every event, listen to '*'.")
    if not isinstance(key, type | str):
        raise DispatchError(f"{events!r} is not an event class or an event's name. The event comes first.")
    return [key]


def without_jobs(keys: list[EventKey]) -> list[EventKey]:
    for key in keys:
        if isinstance(key, type) and issubclass(key, Job):
            raise DispatchError(
                f"{key.__name__} is a job, and is never dispatched as an event. "
                "`JobQueued` and `JobProcessed` tell of jobs, and `Queue.fake` records them."
            )
    return keys


class Registry:
    def __init__(self) -> None:
        self._by_event: dict[EventKey, dict[Hashable, Registration]] = {}
        self._searched: set[EventKey] = set()  # Keys that a look-up by base class or name would miss.
        self._counter = itertools.count()

    def __iter__(self) -> Iterator[Registration]:
        return (registration for known in self._by_event.values() for registration in known.values())

    def copy(self) -> "Registry":
        twin = Registry()
        twin._by_event = {event: dict(known) for event, known in self._by_event.items()}
        twin._searched, twin._counter = set(self._searched), self._counter
        return twin

    def reserve(self) -> int:
        """A place in the order, for listeners that are added later."""
        return next(self._counter)

    def add(self, events: Iterable[EventKey], listener: Listener, discovered_at: int | None = None) -> bool:
        """Register a listener, and say whether that changed anything."""
        new = [event for event in events if listener.identity not in self._by_event.get(event, ())]
        for event in new:
            _check(event, listener)
        for event in new:
            turn = next(self._counter)
            position = (turn if discovered_at is None else discovered_at, turn)
            registration = Registration(event, listener, position, discovered_at is not None)
            self._by_event.setdefault(event, {})[listener.identity] = registration
            if is_wildcard(event) or (isinstance(event, type) and type(event) is not type):
                self._searched.add(event)
        return bool(new)

    def remove(self, event: EventKey) -> None:
        self._by_event.pop(event, None)
        self._searched.discard(event)

    def matching(self, event: EventKey) -> list[Registration]:
        """An event's listeners in call order, each once."""
        keys: set[EventKey] = {event_name(event), *getattr(event, "__mro__", ())}
        keys.update(key for key in self._searched if covers(key, event))
        found = [registration for key in keys for registration in self._by_event.get(key, {}).values()]
        # An instance that the application registered stands in for the one that discovery would have built.
        by_hand = {each.listener.definition for each in found if not each.discovered}
        once: dict[Hashable, Registration] = {}
        for each in sorted(found, key=lambda registration: registration.position):
            if not (each.discovered and each.listener.definition in by_hand):
                once.setdefault(each.listener.identity, each)
        return list(once.values())


def _check(event: EventKey, listener: Listener) -> None:
    name = event_name(event)
    if isinstance(event, str) and (instead := laravel.advice("event", name)):
        raise DispatchError(f"Nothing dispatches {name!r}. {instead}")
    if is_wildcard(event):
        if not listener.takes(2):
            raise DispatchError(f"{listener.name} listens to {name!r}, so it must take two arguments: (name, payload).")
        if listener.queued and name.startswith(_OWN_EVENTS):
            raise DispatchError(
                f"{listener.name} cannot be queued for {name!r}: each of its jobs would raise events that queue "
                "another. Remove ShouldQueue from it."
            )
    elif isinstance(event, type) and not listener.takes(1):
        raise DispatchError(f"{listener.name} listens to {name}, so it must take the event as its first argument.")


def covers(key: EventKey, event: EventKey) -> bool:
    if isinstance(key, str):
        name = event_name(event)
        if not is_wildcard(key):
            return key == name
        # A `*` listener that queues a job would otherwise be told of that job, and queue another, for ever.
        if name.startswith(_OWN_EVENTS) and not key.startswith(_OWN_EVENTS):
            return False
        return _pattern(key).fullmatch(name) is not None
    try:
        return isinstance(event, type) and issubclass(event, key)
    except TypeError:  # A protocol that cannot be checked at run time covers only the classes that inherit it.
        return False


@functools.cache
def _pattern(wildcard: str) -> re.Pattern[str]:
    first, *middle, last = map(re.escape, wildcard.split("*"))
    # Atomic groups keep a pattern with many stars from backtracking.
    return re.compile(first + "".join(f"(?>.*?{part})" for part in middle) + f".*{last}", re.DOTALL)
