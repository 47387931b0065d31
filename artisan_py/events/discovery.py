"""Finds the listeners and observers in a project's packages of those names, by their type hints."""

import logging
from abc import ABC
from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from artisan_py import laravel
from artisan_py.errors import DiscoveryError, DispatchError
from artisan_py.events import observers
from artisan_py.events.dispatcher import Dispatcher
from artisan_py.events.listener import describe, has_method
from artisan_py.hints import is_abstract
from artisan_py.project import is_being_imported
from artisan_py.queue.job import Job

if TYPE_CHECKING:
    from artisan_py.project import Project

logger = logging.getLogger("artisan_py")


def discover(project: "Project", dispatcher: Dispatcher) -> None:
    """Register the project's listeners, sorted by path, after those that are registered already."""
    modules = [(_Scan, module) for module in project.modules("listeners")]
    modules += [(_ObserverScan, module) for module in project.modules("observers")]
    registered = _registered(dispatcher)
    for kind, module in modules:
        scan = kind(project, module, dispatcher)
        if is_being_imported(module):
            # Its own `Event.listen` may be what booted the project, so most of it may not exist yet.
            dispatcher.repeat_until_finished(scan.catch_up)
        else:
            scan.finish(registered)


class _Scan:
    def __init__(self, project: "Project", module: ModuleType, dispatcher: Dispatcher) -> None:
        self._module, self._dispatcher = module, dispatcher
        self._file = project.relative(Path(module.__file__)) if module.__file__ else module.__name__
        self._register = dispatcher.reserve_place()
        self._finished = False

    def catch_up(self) -> bool:
        """Register what the module has defined so far, and say whether that is all."""
        if is_being_imported(self._module):
            self._register_all(forgiving=True)
            return False
        if not self._finished:
            self._register_all()
            self._finished = True  # Asking for the registrations comes back here.
            self.finish(_registered(self._dispatcher))
        return True

    def finish(self, registered: set[Hashable]) -> None:
        unhinted = [describe(target) for target in self._register_all()]
        for cls, name, ours in _misnamed_handlers(self._module):
            if (cls, name) not in registered:
                raise DiscoveryError(f"{self._file}: {cls.__name__}.{name} would not be found. Name it `{ours}`.")
        if names := [each.name for each in unhinted if registered.isdisjoint((each.definition, each.identity))]:
            logger.warning(
                "%s: no event reaches %s. Hint the first parameter with an event class, register it with "
                "Event.listen, or start its name with an underscore if it is no listener.",
                self._file,
                ", ".join(names),
            )

    def _register_all(self, forgiving: bool = False) -> list[object]:
        """Returns the handlers whose hints name no event."""
        unhinted = []
        for target in _handlers(self._module):
            try:
                listener = describe(target)
                if events := listener.hinted_events():
                    self._register(events, listener)
                else:
                    unhinted.append(target)
            except DispatchError as error:
                if not forgiving:
                    raise DiscoveryError(f"{self._file}: {error}") from error
        return unhinted


class _ObserverScan(_Scan):
    def _register_all(self, forgiving: bool = False) -> list[object]:
        try:
            for target in observers.observer_methods(self._module):
                self._register(*observers.observe(describe(target), self._dispatcher))
        except DispatchError as error:
            if not forgiving:
                raise DiscoveryError(f"{self._file}: {error}") from error
        return []


def _registered(dispatcher: Dispatcher) -> set[Hashable]:
    listeners = [registration.listener for registration in dispatcher.registrations()]
    return {key for listener in listeners for key in (listener.definition, listener.identity)}


def _handlers(module: ModuleType) -> Iterator[object]:
    for name, value in list(vars(module).items()):
        if isinstance(value, type):
            if value.__module__ == module.__name__ and _is_listener_class(value):
                yield from ((value, method) for method in _handler_methods(value))
        elif _is_handler_name(name) and callable(value) and not _is_imported(value, module):
            yield value


def _misnamed_handlers(module: ModuleType) -> Iterator[tuple[type, str, str]]:
    """Methods such as `handlePaid` and `__invoke` whose hint names an event, each with the name that would be found."""
    for cls in list(vars(module).values()):
        if isinstance(cls, type) and cls.__module__ == module.__name__ and _is_listener_class(cls):
            for name in vars(cls):
                ours = "handle" if name.endswith("__invoke") else laravel.snake_case(name)
                if not _is_handler_name(name) and _is_handler_name(ours) and has_method(cls, name):
                    with suppress(DispatchError):
                        if describe((cls, name)).hinted_events():
                            yield cls, name, ours


def _is_imported(function: object, module: ModuleType) -> bool:
    # A decorator without `functools.wraps` leaves a nested function of the decorator's module.
    nested = "<locals>" in getattr(function, "__qualname__", "<locals>")
    return function.__module__ != module.__name__ and not nested


def _is_listener_class(cls: type) -> bool:
    abstract = is_abstract(cls) or (ABC in cls.__bases__ and bool(cls.__subclasses__()))
    return not (abstract or cls.__name__.startswith("_") or issubclass(cls, Job))


def _handler_methods(cls: type) -> list[str]:
    names = dict.fromkeys(name for base in reversed(cls.__mro__) for name in vars(base) if _is_handler_name(name))
    methods = [name for name in names if has_method(cls, name)]
    return [*methods, "__call__"] if "handle" not in methods and has_method(cls, "__call__") else methods


def _is_handler_name(name: str) -> bool:
    return name == "handle" or name.startswith("handle_")
