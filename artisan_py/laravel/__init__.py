"""Refuses Laravel's names, wherever they are written, with what to write here. `names.py` has the table."""

import functools
import re
from collections.abc import Callable, Collection, Iterator
from types import MemberDescriptorType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, ParamSpec, TypeVar

from artisan_py.errors import DispatchError
from artisan_py.hints import VARIADIC, annotated_names, parameters_of
from artisan_py.laravel.names import NAMES

Class = TypeVar("Class", bound=type)
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _Entry(NamedTuple):
    advice: str
    is_common_word: bool


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def camel_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])_([a-z])", lambda match: match[1].upper(), name)


def advice(place: str, name: str) -> str | None:
    """What to do instead of writing `name` in that section of the table, if it is there."""
    entries, name = _entries(place), snake_case(name)
    found = entries.get(name) or next(
        (entry for start, entry in entries.items() if start.endswith("*") and name.startswith(start[:-1])), None
    )
    return found.advice if found else None


def spellings(place: str) -> set[str]:
    return {spelling for name in _entries(place) for spelling in (name, camel_case(name))}


def no_attribute(owner: type, name: str, shown: str | None = None) -> AttributeError:
    """The error for an attribute that `owner` and its instances do not have."""
    shown, ours = shown or owner.__name__, snake_case(name)
    if name.startswith("_"):
        instead = None
    elif ours != name and hasattr(owner, ours):
        instead = f"Write `{ours}`."
    else:
        instead = next(filter(None, (advice(base.__name__, name) for base in _own_bases(owner))), None)
    if instead is None:
        return AttributeError(f"{owner.__name__!r} object has no attribute {name!r}")
    # With a `name`, Python adds no guess of its own.
    return AttributeError(f"{shown} has no `{name}`. {instead}", name=name)


class Explained:
    """An instance that is asked for one of Laravel's names says what to write."""

    __slots__ = ()

    if not TYPE_CHECKING:  # They would accept any attribute.

        def __getattr__(self, name: str) -> NoReturn:
            raise no_attribute(type(self), name)


def explained(cls: Class) -> Class:
    """`Explained` for a class that is itself asked, or whose other attributes must not be slowed by `__getattr__`."""
    for name in spellings(cls.__name__) | {camel_case(name) for name in dir(cls) if not name.startswith("_")}:
        if not hasattr(cls, name):
            setattr(cls, name, _Absent(cls, name))
    return cls


def explained_keywords(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A method or constructor that answers a keyword of Laravel's with ours."""
    ours = [one.name for one in parameters_of(method)[1:] if one.kind not in VARIADIC]
    shown = method.__qualname__.removesuffix(".__init__")

    @functools.wraps(method)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        for name in kwargs:
            if name not in ours:
                instead = f"Write `{snake_case(name)}`." if snake_case(name) in ours else advice(f"{shown}()", name)
                raise TypeError(f"{shown} takes no `{name}`. {instead or 'It takes ' + ', '.join(ours) + '.'}")
        return method(*args, **kwargs)

    return checked


class _Absent:
    def __init__(self, owner: type, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, instance: object, owner: type) -> Any:
        # A mixin of the application's may come after us among the bases.
        later = super(self._owner, owner if instance is None else instance)
        if hasattr(later, self._name):
            return getattr(later, self._name)
        raise no_attribute(owner, self._name)


def check_body(cls: type, place: str, ours: Collection[str] = ()) -> None:
    """Refuse what a class declares in Laravel's way, since nothing would read it.

    `ours` are the options and hooks that it may have, and whose camelCase is therefore a mistake. As in the table, a
    `?` marks a common word.
    """
    entries = _entries(f"class {place}")
    twins = {name.rstrip("?"): _Entry(f"Write `{name.rstrip('?')}`.", name.endswith("?")) for name in ours}
    for base in _application_bases(cls):
        annotated = annotated_names(base)
        for name in (*vars(base), *annotated):
            if not name[:1].islower():
                continue
            plain = name if name.islower() else snake_case(name)
            entry = entries.get(plain) or (twins.get(plain) if plain != name else None)
            if entry is None:
                continue
            if not entry.is_common_word:
                raise DispatchError(f"{base.__name__}.{name} would be ignored. {entry.advice}")
            if base is cls and name not in annotated and _looks_like_a_setting(cls, name):
                raise DispatchError(
                    f"{cls.__name__}.{name} would be ignored. {entry.advice} "
                    "If it is your own, give it a type annotation or another name."
                )


def _looks_like_a_setting(cls: type, name: str) -> bool:
    value = vars(cls)[name]
    if isinstance(value, MemberDescriptorType | property) or value is None:
        return False
    if callable(value) and any(callable(getattr(base, name, None)) for base in _own_bases(cls)):
        return False  # It overrides one of our methods.
    # Laravel reads `connection` as a name, and never calls it.
    if name == "connection" and not isinstance(value, str):
        return False
    return not any(_mentions(code, name) for code in _code_of(cls))


def _code_of(cls: type) -> Iterator[Any]:
    for base in _application_bases(cls):
        for member in vars(base).values():
            function: Callable[..., object] = getattr(member, "fget", None) or getattr(member, "__wrapped__", member)
            if code := getattr(function, "__code__", None):
                yield code


def _mentions(code: Any, name: str) -> bool:
    return name in code.co_names or any(_mentions(each, name) for each in code.co_consts if type(each) is type(code))


def _own_bases(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if base.__module__.startswith("artisan_py.")]


def _application_bases(cls: type) -> list[type]:
    return [base for base in cls.__mro__[:-1] if not base.__module__.startswith("artisan_py.")]


@functools.cache
def _entries(place: str) -> dict[str, _Entry]:
    return {
        snake_case(name.rstrip("?")): _Entry(instead, name.endswith("?"))
        for places, section in NAMES.items()
        if place in ([places] if places.startswith("class ") else places.split())
        for names, instead in section.items()
        for name in names.split()
    }
