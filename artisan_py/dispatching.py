"""One method with two forms: on the class its arguments go to the constructor, on an instance they are options."""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, Concatenate, Final, Generic, ParamSpec, TypeVar, overload

from artisan_py.errors import DispatchError
from artisan_py.hints import parameters_of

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
        options = frozenset(parameter.name for parameter in parameters_of(method)[1:])
        on_instance: Callable[..., Result] = method

        def on_class(owner: type, /, *args: Any, **kwargs: Any) -> Result:
            if kwargs and not options.isdisjoint(kwargs):
                _refuse_misplaced_options(owner, name, options.intersection(kwargs))
            return on_instance(owner(*args, **kwargs))

        on_class.__name__, on_class.__qualname__, on_class.__doc__ = name, method.__qualname__, method.__doc__
        self._on_instance, self._on_class = on_instance, on_class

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
    """A dispatch method behind a first argument: unless its truth is `when`, nothing is built and None is returned."""

    def __init__(self, method: dispatch_method[Options, Result], *, when: bool) -> None:
        def call(target: object, condition: object, /, *args: Any, **kwargs: Any) -> Any:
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


def _refuse_misplaced_options(owner: type, method: str, given: frozenset[str]) -> None:
    # Checked before construction, because some constructors (pydantic's) drop unknown keywords silently.
    if misplaced := _not_taken_by(owner, given):
        options = ", ".join(f"{name}=..." for name in misplaced)
        raise DispatchError(
            f"{owner.__name__}.{method}(...) passes its arguments to the constructor, which does not take {options}. "
            f"Options go to an instance: use `{owner.__name__}(...).{method}({options})`."
        )


@functools.lru_cache(maxsize=256)
def _not_taken_by(constructor: type, keywords: frozenset[str]) -> list[str]:
    parameters = parameters_of(constructor)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return []
    return sorted(keywords.difference(parameter.name for parameter in parameters))
