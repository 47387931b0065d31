"""Values, such as a request id, that travel from a dispatch to its job."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from artisan_py import payload

_values: ContextVar[Mapping[str, object]] = ContextVar("artisan_context", default={})  # noqa: B039  (never mutated)


class Context:
    """The values of the current thread or task."""

    @staticmethod
    def add(key: str, value: object) -> None:
        payload.encode(value, name=key)
        _values.set({**_values.get(), key: value})

    @staticmethod
    def get(key: str, default: object = None) -> Any:
        return _values.get().get(key, default)

    @staticmethod
    def all() -> dict[str, Any]:
        return dict(_values.get())


def dump() -> str | None:
    values = _values.get()
    return payload.encode(values, name="context") if values else None


def restore(text: str) -> None:
    _values.set(dict(payload.decode(text)))  # type: ignore[call-overload]
