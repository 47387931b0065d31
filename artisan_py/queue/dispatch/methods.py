"""One method with two forms: on the class its arguments go to the constructor, on an instance they are options."""

import functools
import inspect
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any, Concatenate, Final, Generic, ParamSpec, TypeVar, overload

from artisan_py import bridge, laravel
from artisan_py.errors import DispatchError
from artisan_py.hints import POSITIONAL, is_function, parameters_of

Arguments = ParamSpec("Arguments")
Options = ParamSpec("Options")
Result = TypeVar("Result", covariant=True)

# mypy takes this name for true. It cannot read a constructor's signature from a descriptor's owner, as pyright
# does, so it skips to a class form that accepts any arguments.
MYPY: Final = False


class dispatch_method(Generic[Options, Result]):
    """Decorates a method so that `Thing.method(*arguments)` means `Thing(*arguments).method()`."""

    def __init__(self, method: Callable[Concatenate[Any, Options], Result]) -> None:
        self.name = name = method.__name__
        self.__doc__ = method.__doc__
        self._options = frozenset(one.name for one in parameters_of(method)[1:]) | laravel.spellings("dispatch")
        on_instance: Callable[..., Result] = method

        def on_class(owner: type, /, *args: Any, **kwargs: Any) -> Result:
            if kwargs:
                self.refuse_misplaced_options(owner, kwargs)
            return on_instance(owner(*args, **kwargs))

        on_class.__name__, on_class.__qualname__, on_class.__doc__ = name, method.__qualname__, method.__doc__
        self._on_instance, self._on_class = on_instance, on_class

    def refuse_misplaced_options(self, owner: type, keywords: Iterable[str]) -> None:
        # Checked before construction, because some constructors (pydantic's) drop unknown keywords silently.
        if (given := self._options.intersection(keywords)) and (misplaced := _not_taken_by(owner, given)):
            options = ", ".join(f"{name}=..." for name in misplaced)
            instead = laravel.advice("dispatch", misplaced[0]) or (
                f"Options go to an instance: use `{owner.__name__}(...).{self.name}({options})`."
            )
            raise DispatchError(
                f"{owner.__name__}.{self.name}(...) passes its arguments to the constructor, which does not take "
                f"{options}. {instead}"
            )

    if not MYPY:

        @overload
        def __get__(self, instance: None, owner: Callable[Arguments, object], /) -> Callable[Arguments, Result]: ...

    @overload
    def __get__(self, instance: None, owner: object, /) -> Callable[..., Result]: ...
    @overload
    def __get__(self, instance: object, owner: object = None, /) -> Callable[Options, Result]: ...
    def __get__(self, instance: object, owner: object = None, /) -> Callable[..., Result]:
        if instance is None:
            return MethodType(self._on_class, owner)
        return MethodType(self._on_instance, instance)


class conditional(Generic[Options, Result]):
    """A dispatch method behind a first argument: unless its truth is `when`, nothing is built and None is returned.

    A function in that place gets the instance, and its answer counts.
    """

    def __init__(self, method: dispatch_method[Options, Result], *, when: bool) -> None:
        def call(target: object, condition: object, /, *args: Any, **kwargs: Any) -> Any:
            if is_function(condition):
                if isinstance(target, type):
                    method.refuse_misplaced_options(target, kwargs)
                    target, args, kwargs = target(*args, **kwargs), (), {}
                condition = is_met(condition, target)
            # Looked up by name, so that a subclass's own `dispatch` is the one that runs.
            return getattr(target, method.name)(*args, **kwargs) if bool(condition) is when else None

        call.__name__ = call.__qualname__ = f"{method.name}_{'if' if when else 'unless'}"
        call.__doc__ = self.__doc__ = f"`{method.name}`, only when the first argument is {str(when).lower()}."
        self._call = call

    if not MYPY:

        @overload
        def __get__(
            self, instance: None, owner: Callable[Arguments, object], /
        ) -> Callable[Concatenate[object, Arguments], Result | None]: ...

    @overload
    def __get__(self, instance: None, owner: object, /) -> Callable[..., Result | None]: ...
    @overload
    def __get__(
        self, instance: object, owner: object = None, /
    ) -> Callable[Concatenate[object, Options], Result | None]: ...
    def __get__(self, instance: object, owner: object = None, /) -> Callable[..., Result | None]:
        return MethodType(self._call, owner if instance is None else instance)


def is_met(condition: Any, subject: object) -> bool:
    """The truth of a value, or of a function's answer. The function gets `subject` if it needs an argument."""
    if not is_function(condition):
        return bool(condition)
    needs_one = any(one.kind in POSITIONAL and one.default is one.empty for one in parameters_of(condition))
    return holds(condition(subject) if needs_one else condition())


def holds(answer: object) -> bool:
    """The truth of what a user's predicate returned. A coroutine would always count as true, so it is awaited."""
    if inspect.iscoroutine(answer):
        answer = bridge.wait_for(answer, "Use a plain function here.")
    return bool(answer)


@functools.lru_cache(maxsize=256)
def _not_taken_by(constructor: type, keywords: frozenset[str]) -> list[str]:
    parameters = parameters_of(constructor)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return []
    return sorted(keywords.difference(parameter.name for parameter in parameters))
