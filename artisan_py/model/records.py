"""Stored JSON is made of objects with names, so that a later release can add a field without breaking this one."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

Record = TypeVar("Record", bound=NamedTuple)

UNREADABLE = (ValueError, TypeError, KeyError, AttributeError, RecursionError)
"""What reading a corrupt record can raise."""


def dump(record: NamedTuple) -> str:
    return json.dumps(record._asdict())


def load(kind: type[Record], text: str) -> Record:
    return read(kind, json.loads(text))


def read(kind: type[Record], stored: Mapping[str, Any]) -> Record:
    """The fields that this release knows, each of its declared type."""
    known = {name: value for name, value in stored.items() if name in kind._fields}
    for name, value in known.items():
        if not isinstance(value, kind.__annotations__[name]):
            raise TypeError(f"{name} is {value!r:.100}")
    return kind(**known)  # type: ignore[call-overload, no-any-return]


def storable(text: str, limit: int) -> str:
    """Text that both databases accept, with its middle cut out if it is longer than `limit`."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-(limit // 2) :]}"
    return text.encode("utf-8", "backslashreplace").decode().replace("\x00", "\\x00")
