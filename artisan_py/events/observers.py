"""Finds the observers in a project's `observers` package, and registers their methods as listeners."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType

from artisan_py import laravel
from artisan_py.errors import DispatchError
from artisan_py.events import model_events
from artisan_py.events.dispatcher import Dispatcher
from artisan_py.events.listener import Listener, dotted_name, has_method
from artisan_py.hints import types_of
from artisan_py.queue.observer import Changes, Observer

KINDS = ("created", "updated", "deleted")


def observer_methods(module: ModuleType) -> Iterator[tuple[type, str]]:
    for cls in list(vars(module).values()):
        if not isinstance(cls, type) or cls.__module__ != module.__name__ or cls.__name__.startswith("_"):
            continue
        kinds = [kind for kind in KINDS if has_method(cls, kind)]
        if not issubclass(cls, Observer):
            if kinds and cls.__name__.endswith("Observer"):
                raise DispatchError(f"{cls.__name__} would never be called. Make it a subclass of Observer.")
        elif not inspect.isabstract(cls):
            for name in sorted(laravel.spellings("class Observer")):
                if has_method(cls, name):
                    instead = laravel.advice("class Observer", name)
                    raise DispatchError(f"{cls.__name__}.{name} would never be called. {instead}")
            yield from ((cls, kind) for kind in kinds)


def observe(listener: Listener, dispatcher: Dispatcher) -> tuple[list[str], Listener]:
    """Have flushes raise the events that an observer's method is for. Returns their names, and what to register."""
    hinted = listener.hinted_events()
    if not hinted:
        raise DispatchError(f"{listener.name} does not say which model it observes. Hint its first parameter.")
    # A row raises an event for each observed class that it is an instance of.
    models = [model for model in hinted if not any(other in model.__mro__[1:] for other in hinted)]
    names = {(listener.method, model): f"model.{listener.method}: {dotted_name(model)}" for model in models}
    model_events.watch_rows()
    dispatcher.observed.update(names)
    wants_changes = listener.method == "updated" and _takes_changes(listener)
    return list(names.values()), replace(listener, most_arguments=2 if wants_changes else 1)


def _takes_changes(listener: Listener) -> bool:
    try:
        second = listener.parameters[1]
        return second.name == "changes" or Changes in types_of(second, listener.function, listener.owner)
    except Exception:  # There is none, or its hint cannot be read, which the container reports.
        return False
