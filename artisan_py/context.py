"""Values, such as a request id, that travel from a dispatch to its job and into log records."""

import functools
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, overload

from artisan_py import payload
from artisan_py.errors import PayloadError

_values: ContextVar[Mapping[str, object]] = ContextVar("artisan_context", default={})  # noqa: B039  (never mutated)
_BEFORE_REQUEST = "artisan_py.context"
_NOT_GIVEN = object()


class Context:
    """The values of the current thread or task. A job starts with those of its dispatch, and with no others."""

    @overload
    @staticmethod
    def add(key: str, value: object, /) -> None: ...
    @overload
    @staticmethod
    def add(values: Mapping[str, object], /) -> None: ...
    @staticmethod
    def add(key: str | Mapping[str, object], value: object = _NOT_GIVEN, /) -> None:
        """Set one value, or several. What a job could not carry is refused now."""
        if isinstance(key, Mapping) != (value is _NOT_GIVEN):
            raise PayloadError("Context.add takes a key and its value, or one mapping.")
        _replace({**_values.get(), **_checked(key if isinstance(key, Mapping) else {key: value})})

    @staticmethod
    def get(key: str, default: object = None) -> Any:
        return _values.get().get(key, default)

    @staticmethod
    def has(key: str) -> bool:
        return key in _values.get()

    @staticmethod
    def all() -> dict[str, Any]:
        return dict(_values.get())

    @staticmethod
    def forget(*keys: str) -> None:
        _replace({key: value for key, value in _values.get().items() if key not in keys})

    @staticmethod
    @contextmanager
    def scope(values: Mapping[str, object] | None = None, /, **more: object) -> Iterator[None]:
        """A block with these values added. Whatever is added or forgotten in it is undone at its end."""
        before = _values.get()
        Context.add({**(values or {}), **more})
        try:
            yield
        finally:
            # Not `reset`: a framework may leave the block in another context than it entered.
            _values.set(before)


def dump() -> str | None:
    values = _values.get()
    return payload.encode(values, name="context") if values else None


def restore(text: str) -> None:
    _values.set(dict(payload.decode(text)))  # type: ignore[call-overload]


def _checked(values: Mapping[str, object]) -> Mapping[str, object]:
    for key, value in values.items():
        if not isinstance(key, str):
            raise PayloadError(f"A key of Context must be text, not {key!r}.")
        payload.encode({key: value}, name="context")
    return values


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
