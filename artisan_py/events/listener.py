"""One shape for every way of naming a listener."""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NewType, get_origin

from artisan_py import laravel
from artisan_py.errors import DispatchError
from artisan_py.events.dispatchable import ShouldDispatchAfterCommit, ShouldHandleEventsAfterCommit
from artisan_py.hints import POSITIONAL, VARIADIC, is_generator, parameters_of, types_of
from artisan_py.queue.function_jobs import FunctionJob
from artisan_py.queue.job import ShouldBeEncrypted, ShouldBeUnique, ShouldQueue


@dataclass(frozen=True, eq=False)
class Listener:
    """A function, or a method of a class or of an instance."""

    function: Callable[..., Any]
    parameters: list[inspect.Parameter]
    identity: Hashable
    owner: type | None = None
    method: str = ""
    needs_instance: bool = False
    most_arguments: int | None = None
    """How much of a named event's payload it is given. None is all of it."""

    @property
    def name(self) -> str:
        if self.owner is None:
            return dotted_name(self.function)
        return dotted_name(self.owner) + ("" if self.method in ("handle", "__call__") else f".{self.method}")

    @property
    def definition(self) -> Hashable:
        """Equal for listeners that run the same code, whoever builds the instance."""
        return (self.owner, self.method) if self.owner else self.identity

    @property
    def queued(self) -> bool:
        return self.owner is not None and issubclass(self.owner, ShouldQueue)

    @property
    def after_commit(self) -> bool:
        return self.owner is not None and issubclass(self.owner, ShouldHandleEventsAfterCommit)

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)

    def takes(self, count: int) -> bool:
        kinds = [parameter.kind for parameter in self.parameters]
        return inspect.Parameter.VAR_POSITIONAL in kinds or sum(kind in POSITIONAL for kind in kinds) >= count

    def needs_injection(self, given: int) -> bool:
        """Whether it has parameters for the container to fill after `given` arguments."""
        return any(
            parameter.default is parameter.empty or parameter.annotation is not parameter.empty
            for position, parameter in enumerate(self.parameters)
            if parameter.kind not in VARIADIC and (position >= given or parameter.kind not in POSITIONAL)
        )

    def hinted_events(self) -> list[type]:
        """The event classes that the hint of its first parameter names. `Any` and built-in types name no event."""
        if not self.parameters:
            return []
        hint = self.parameters[0].annotation
        try:
            classes = dict.fromkeys(map(_class_of, types_of(self.parameters[0], self.function, self.owner)))
        except Exception as error:
            raise DispatchError(
                f"The hint {hint!r} of {self.name} names no event that can be loaded "
                f"({type(error).__name__}: {error}). Correct the name, or import the event in that module."
            ) from error
        return [cls for cls in classes if isinstance(cls, type) and cls.__module__ != "builtins" and cls is not Any]


def _class_of(hint: object) -> object:
    return _class_of(hint.__supertype__) if isinstance(hint, NewType) else get_origin(hint) or hint


def dotted_name(thing: Any) -> str:
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}.{named.__qualname__}" if getattr(named, "__module__", None) else named.__qualname__


def has_method(target: object, name: str) -> bool:
    # Looked up statically, or every class would seem to have its metaclass's `__call__`.
    cls = target if isinstance(target, type) else type(target)
    return any(name in vars(base) for base in cls.__mro__) and callable(getattr(target, name, None))


def describe(target: object) -> Listener:
    """Understand a function, a bound method, a class, an instance, or a pair of one of those two and a method name."""
    match target:
        case (holder, str(method)):
            return _method(holder, method)
        case FunctionJob():
            raise DispatchError(
                f"{dotted_name(target)} is a @job, and as a listener it would run at once. Dispatch it from a "
                "listener, or make the listener a class that inherits `ShouldQueue`."
            )
        case _ if inspect.ismethod(target) and getattr(target.__self__, target.__name__, None) == target:
            return _method(target.__self__, target.__name__)
        case _ if has_method(target, "handle"):
            return _method(target, "handle")
        case type() if has_method(target, "__call__"):
            return _method(target, "__call__")
        case type():
            raise DispatchError(
                f"{dotted_name(target)} has no `handle` method. Add one, or pass ({target.__name__}, 'method')."
            )
        case _ if not callable(target):
            raise DispatchError(
                f"{target!r} is not a listener. Pass a function, a class with `handle`, or a pair (Class, 'method')."
            )
        case _ if inspect.isfunction(type(target).__call__) and not hasattr(target, "__wrapped__"):
            return _method(target, "__call__")
    assert callable(target)
    return _function(target)


def _function(function: Callable[..., Any]) -> Listener:
    parameters = parameters_of(function)
    if inspect.isfunction(function) and parameters and parameters[0].name == "self":
        raise DispatchError(
            f"{dotted_name(function)} is a method without its object. Pass its class, or a pair "
            f"(Class, {function.__name__!r})."
        )
    return _runnable(Listener(function, parameters, function if isinstance(function, Hashable) else id(function)))


def _method(holder: Any, method: str) -> Listener:
    is_class = isinstance(holder, type)
    owner: type = holder if is_class else type(holder)
    function: Any = getattr(holder, method, None)
    if not callable(function):
        raise DispatchError(f"{dotted_name(owner)} has no method {method!r} to listen with.")
    parameters = parameters_of(function)
    # Any object's method may be a listener, and what else that object has is its own business.
    if is_class or method == "handle":
        _refuse_ignored_options(owner)
    if not is_class:
        if isinstance(holder, ShouldQueue):
            raise DispatchError(
                f"{dotted_name(owner)} is queued, so a worker builds it and this instance would never be used. "
                f"Register the class: {owner.__name__}, or ({owner.__name__}, {method!r})."
            )
        # The bound method keeps the instance alive, so its id is never reused.
        return _runnable(Listener(function, parameters, (id(holder), method), owner, method))
    if isinstance(inspect.getattr_static(owner, method), staticmethod | classmethod):
        plain = not issubclass(owner, ShouldQueue | ShouldHandleEventsAfterCommit)
        return _runnable(Listener(function, parameters, function if plain else (owner, method), owner, method))
    if inspect.isabstract(owner):
        raise DispatchError(f"{dotted_name(owner)} is abstract, so it cannot listen. Register a concrete subclass.")
    after_self = parameters[1:] if parameters and parameters[0].kind in POSITIONAL else parameters
    return _runnable(Listener(function, after_self, (owner, method), owner, method, needs_instance=True))


def _refuse_ignored_options(owner: type) -> None:
    if issubclass(owner, ShouldDispatchAfterCommit):
        raise DispatchError(f"{owner.__name__} is a listener, so its marker is `ShouldHandleEventsAfterCommit`.")
    if not issubclass(owner, ShouldQueue):
        if issubclass(owner, ShouldBeUnique | ShouldBeEncrypted):
            raise DispatchError(f"{owner.__name__} can be unique or encrypted only with `ShouldQueue` among its bases.")
        laravel.check_body(owner, "Listener")


def _runnable(listener: Listener) -> Listener:
    if is_generator(listener.function):
        raise DispatchError(f"{listener.name} is a generator, so calling it would run nothing. Remove its `yield`.")
    return listener
