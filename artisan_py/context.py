"""Values, such as a request id, that travel from a dispatch to its job and into log records."""

import functools
import inspect
import json
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar, overload

from artisan_py import laravel, payload, tracing
from artisan_py.errors import PayloadError
from artisan_py.hints import is_function

if TYPE_CHECKING:
    from contextlib import _GeneratorContextManager

T = TypeVar("T")
Keys = str | Collection[str]
Values = Mapping[str, object] | None

_values: ContextVar[Mapping[str, Any]] = ContextVar("artisan_context", default={})  # noqa: B039  (never mutated)
_BEFORE_REQUEST = "artisan_py.context"
_NOT_GIVEN = object()
_HIDDEN = "$hidden"
"""The key under which the hidden values are kept among the others."""


@laravel.explained
class Context:
    """The values of the current thread or task. A job starts with those of its dispatch, and with no others.

    Hidden values travel in the same way, but are neither logged nor shown.
    """

    @overload
    @staticmethod
    def add(key: str, value: object, /) -> None: ...
    @overload
    @staticmethod
    def add(values: Mapping[str, object], /) -> None: ...
    @staticmethod
    def add(key: str | Mapping[str, object], value: object = _NOT_GIVEN, /) -> None:
        """Set one value, or several. What a job could not carry is refused now."""
        _replace({**_values.get(), **_checked("add", key, value)})

    @staticmethod
    def get(key: str, default: object = None) -> Any:
        """The value, or else `default`. A function there is called for it."""
        return _value_or(Context.all(), key, default)

    @staticmethod
    def has(key: str) -> bool:
        return key != _HIDDEN and key in _values.get()

    @staticmethod
    def all() -> dict[str, Any]:
        return _without(_values.get(), [_HIDDEN])

    @staticmethod
    def forget(*keys: Keys) -> None:
        _replace(_without(_values.get(), _flat(keys)))

    @overload
    @staticmethod
    def add_hidden(key: str, value: object, /) -> None: ...
    @overload
    @staticmethod
    def add_hidden(values: Mapping[str, object], /) -> None: ...
    @staticmethod
    def add_hidden(key: str | Mapping[str, object], value: object = _NOT_GIVEN, /) -> None:
        _replace_hidden({**Context.all_hidden(), **_checked("add_hidden", key, value)})

    @staticmethod
    def get_hidden(key: str, default: object = None) -> Any:
        return _value_or(Context.all_hidden(), key, default)

    @staticmethod
    def has_hidden(key: str) -> bool:
        return key in Context.all_hidden()

    @staticmethod
    def all_hidden() -> dict[str, Any]:
        return dict(_values.get().get(_HIDDEN, {}))

    @staticmethod
    def forget_hidden(*keys: Keys) -> None:
        _replace_hidden(_without(Context.all_hidden(), _flat(keys)))

    @overload
    @staticmethod
    def scope(values: Values = None, /, **more: object) -> "_GeneratorContextManager[None]": ...
    @overload
    @staticmethod
    def scope(function: Callable[[], T], /, data: Values = None, hidden: Values = None, **more: object) -> T: ...
    @staticmethod
    def scope(*given: Any, **more: Any) -> Any:
        """A block with these values added, and those in `hidden=`. Whatever changes in it is undone at its end.

        Given a function first, it calls that in such a block and returns the result.
        """
        return _call_in_scope(*given, **more) if given and callable(given[0]) else _scope(*given, **more)


@contextmanager
def _scope(values: Values = None, /, **more: object) -> Iterator[None]:
    before = _values.get()
    try:
        if isinstance(hidden := more.get("hidden"), Mapping):
            del more["hidden"]
            Context.add_hidden(hidden)
        Context.add({**(values or {}), **more})
        yield
    finally:
        # Not `reset`: a framework may leave the block in another context than it entered.
        _values.set(before)


def _call_in_scope(function: Callable[[], Any], /, data: Values = None, hidden: Values = None, **more: object) -> Any:
    with _scope(data, hidden=dict(hidden or {}), **more):
        result = function()
        inside = _values.get()

    async def finish() -> Any:
        with _scope():
            _values.set(inside)
            return await result

    return finish() if inspect.iscoroutine(result) else result


def dump() -> str | None:
    values = _values.get()
    if tracing.tracer and (carried := tracing.tracer.to_carry()):
        values = {**values, _HIDDEN: Context.all_hidden() | carried}
    return payload.encode(values, name="context") if values else None


def without_hidden(text: str | None) -> str | None:
    """A stored context, for showing."""
    if text is None or _HIDDEN not in text:
        return text
    try:
        stored = json.loads(text)
        if stored.get("$") == "dict":  # One of its keys is not plain, so it is a list of pairs.
            return json.dumps({**stored, "value": [pair for pair in stored["value"] if pair[0] != _HIDDEN]})
        return json.dumps(shown) if (shown := _without(stored, [_HIDDEN])) else None
    except (ValueError, AttributeError, LookupError, TypeError, RecursionError):
        return text.partition(_HIDDEN)[0]


def restore(text: str) -> None:
    _values.set(dict(payload.decode(text)))  # type: ignore[call-overload]


def _checked(method: str, given: str | Mapping[str, object], value: object) -> Mapping[str, object]:
    if isinstance(given, Mapping) != (value is _NOT_GIVEN):
        raise PayloadError(f"Context.{method} takes a key and its value, or one mapping.")
    values = given if isinstance(given, Mapping) else {given: value}
    for key in _flat([list(values)]):
        payload.encode({key: values[key]}, name="context")
    return values


def _flat(given: Iterable[Keys]) -> list[str]:
    keys = [
        key for one in given for key in (one if isinstance(one, Collection) and not isinstance(one, str) else [one])
    ]
    for key in keys:
        if not isinstance(key, str):
            raise PayloadError(f"A key of Context must be text, not {key!r}.")
        if key == _HIDDEN:
            raise PayloadError(f"Context keeps its hidden values under {_HIDDEN!r}. Use another key.")
    return keys


def _without(values: Mapping[str, object], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in keys}


def _value_or(values: Mapping[str, object], key: str, default: Any) -> Any:
    return values[key] if key in values else default() if is_function(default) else default


def _replace_hidden(hidden: Mapping[str, object]) -> None:
    _replace(Context.all() | ({_HIDDEN: hidden} if hidden else {}))


def _replace(values: Mapping[str, object]) -> None:
    # A WSGI server's thread keeps its context from one request to the next.
    flask = sys.modules.get("flask")
    if flask and flask.has_request_context():
        _undo_when_requests_end(flask)
        flask.request.environ.setdefault(_BEFORE_REQUEST, _values.get())
    _values.set(values)


@functools.cache
def _undo_when_requests_end(flask: Any) -> None:
    def undo(app: object, **details: object) -> None:
        _values.set(flask.request.environ.pop(_BEFORE_REQUEST, _values.get()))

    flask.request_tearing_down.connect(undo, weak=False)
