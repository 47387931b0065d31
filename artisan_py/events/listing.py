"""The map of events to listeners, for `event:list` and the dashboard."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from artisan_py.events.listener import Listener
from artisan_py.events.registry import EventKey
from artisan_py.queue.options import queue_name


@dataclass(frozen=True)
class ListenerListing:
    name: str
    queued: bool
    queue: str | None
    """None when it is not queued, or chooses its queue at dispatch."""
    after_commit: bool


@dataclass(frozen=True)
class EventListing:
    event: str
    listeners: tuple[ListenerListing, ...]


def mermaid(events: Iterable[EventListing]) -> str:
    """A Mermaid flowchart. Arrows are numbered in call order, and dotted for queued listeners."""
    lines = ["flowchart LR"]
    nodes: dict[str, str] = {}
    for number, listing in enumerate(events):
        lines.append(f"    event{number}([{_label(listing.event)}])")
        for turn, listener in enumerate(listing.listeners, 1):
            if listener.name not in nodes:
                nodes[listener.name] = f"listener{len(nodes)}"
                lines.append(f"    {nodes[listener.name]}[{_label(listener.name)}]")
            arrow, note = ("-.->", f", queue {listener.queue or ''}".rstrip()) if listener.queued else ("-->", "")
            lines.append(f"    event{number} {arrow}|{_label(f'call {turn}{note}')}| {nodes[listener.name]}")
    return "\n".join(lines)


def with_subclasses(events: Iterable[EventKey]) -> set[EventKey]:
    """A subclass reaches its bases' listeners, though none names it. Those of `object` and its like are left out."""
    found = set(events)
    bases = [
        one
        for one in found
        if isinstance(one, type) and one.__module__.partition(".")[0] not in sys.stdlib_module_names
    ]
    while bases:
        subclasses = set[type](type.__subclasses__(bases.pop())) - found
        found |= subclasses
        bases += subclasses
    return found


def list_listener(listener: Listener, waits_for_commit: bool = False) -> ListenerListing:
    queue = getattr(listener.owner, "queue", None) if listener.queued else None
    shown = queue_name(queue) if isinstance(queue, Enum) else queue if isinstance(queue, str) else None
    name = listener.name
    if name.endswith("<lambda>") and (code := getattr(listener.function, "__code__", None)):
        name += f":{code.co_firstlineno}"
    return ListenerListing(name, listener.queued, shown, listener.after_commit or waits_for_commit)


def _label(text: str) -> str:
    # Mermaid reads quotes, HTML and Markdown in a label, but shows a numbered entity as its character.
    return '"' + re.sub(r"[^\w ,.]|(?<![^\W_])_|_(?![^\W_])", lambda match: f"#{ord(match[0])};", text) + '"'
