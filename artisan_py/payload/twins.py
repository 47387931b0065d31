"""One spelling for equal payloads, so that unique jobs with equal arguments are twins.

The keys of queued jobs were made from it. A change to how a value is spelt makes those jobs nobody's twins.
"""

import inspect
import json
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from typing import Any

from artisan_py.errors import PayloadError
from artisan_py.payload.decoding import decode
from artisan_py.payload.encoding import LARGEST_PLAIN_INT, encode
from artisan_py.payload.library_values import standard
from artisan_py.payload.names import find_class, key_names
from artisan_py.payload.shapes import ARGUMENTS, EXTRA, TAG, shape_of

_GIVEN = EXTRA + "__pydantic_fields_set__"


def canonical(text: str, cls: type | None = None) -> Any:
    """Plain JSON values. `cls` is for a text that holds the fields of an instance of it."""
    stored = json.loads(text)
    return _canonical(stored) if cls is None else _fields(cls, stored)


def with_first_names(text: str) -> str:
    """The payload as it was spelt before any class in it was renamed."""

    def renamed(stored: dict[str, Any]) -> dict[str, Any]:
        if stored.get(TAG) in ("object", "enum", "model"):
            stored["class"] = key_names(find_class(stored["class"]))[0]
        return stored

    return json.dumps(json.loads(text, object_hook=renamed)) if '"class"' in text else text


def are_twins(one: object, other: object) -> bool:
    try:
        return one is other or _text(canonical(encode(one))) == _text(canonical(encode(other)))
    except PayloadError:
        return False


def simplest(value: Any) -> Any:
    """The one that stands for all numbers, or all aware datetimes, that equal this one."""
    with suppress(ValueError, OverflowError):
        value = standard(value)
        if type(value) is datetime and value.tzinfo:
            return value.astimezone(UTC)
    if type(value) is float:
        return int(value) if value.is_integer() and abs(value) < LARGEST_PLAIN_INT else value
    if type(value) is not Decimal or not value.is_finite():
        return value
    if -LARGEST_PLAIN_INT < value < LARGEST_PLAIN_INT and value == int(value):
        return int(value)
    # Not `normalize`, which rounds.
    sign, digits, exponent = value.as_tuple()
    kept = len(bytes(digits).rstrip(b"\0"))
    return Decimal((sign, digits[:kept], int(exponent) + len(digits) - kept))


def _canonical(stored: Any) -> Any:
    if isinstance(stored, list):
        return [_canonical(item) for item in stored]
    if not isinstance(stored, dict):
        return simplest(stored) if type(stored) is float else stored
    tag = stored.get(TAG)
    if tag in ("datetime", "decimal"):
        return json.loads(encode(simplest(decode(json.dumps(stored)))))
    if tag in ("time", "timezone", "pydantic.TzInfo"):
        return stored
    if tag == "object":
        return stored | {"fields": _fields(find_class(stored["class"]), stored["fields"])}
    result = {name: _canonical(item) for name, item in stored.items()}
    if tag in ("set", "frozenset", "dict"):
        result["value"] = sorted(map(_text, result["value"]))
    return result


def _fields(cls: Any, stored: dict[str, Any]) -> dict[str, Any]:
    fields = {name: _canonical(value) for name, value in stored.items() if not _is_no_argument(cls, name)}
    if _GIVEN in stored and shape_of(cls).is_pydantic:
        # Pydantic notes which fields were given. One that spells out its default counts as not given.
        given = set(stored[_GIVEN]["value"])
        for name, info in cls.model_fields.items():
            with suppress(PayloadError):  # It has no default, or none that could be stored.
                default = info.default_factory() if info.default_factory in (list, dict, set) else info.default
                is_default = _text(fields[name]) == _text(canonical(encode(default)))
                given = given - {name} if is_default else given | {name}
        fields[_GIVEN] = _canonical({TAG: "set", "value": list(given)})
    return fields


def _is_no_argument(cls: type, name: str) -> bool:
    return name == ARGUMENTS or isinstance(inspect.getattr_static(cls, name.removeprefix(EXTRA), None), cached_property)


def _text(value: object) -> str:
    return json.dumps(value, sort_keys=True)
