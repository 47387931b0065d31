"""The library types that a payload can hold: each as simpler values, and the way back."""

import base64
import ipaddress
import pathlib
import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from operator import index
from types import SimpleNamespace
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo


class Form(NamedTuple):
    tag: str
    simplify: Callable[[Any], object]
    rebuild: Callable[[Any], object]


def _simplify_moment(moment: datetime | time) -> object:
    if moment.tzinfo is None and not moment.fold:
        return moment.isoformat()
    return [moment.replace(tzinfo=None).isoformat(), moment.tzinfo, moment.fold]


def _moment_form(kind: type[datetime] | type[time]) -> Form:
    def rebuild(stored: Any) -> object:
        text, zone, fold = (stored, None, 0) if isinstance(stored, str) else stored
        return kind.fromisoformat(text).replace(tzinfo=zone, fold=fold)

    return Form(kind.__name__, _simplify_moment, rebuild)


def _simplify_offset(zone: timezone) -> object:
    offset, name = zone.utcoffset(None), zone.tzname(None)
    return offset.total_seconds() if name == timezone(offset).tzname(None) else [offset.total_seconds(), name]


def _rebuild_offset(stored: Any) -> timezone:
    seconds, *name = stored if isinstance(stored, list) else [stored]
    return timezone(timedelta(seconds=seconds), *name)


def _zone_key(zone: ZoneInfo) -> str:
    if zone.key is None:
        raise ValueError("a time zone that was read from a file, and has no name")
    return zone.key


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _from_base64(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


SCALARS: dict[type, Callable[[Any], object]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes.__bytes__,
}
"""For each, the way from an instance of a subclass to the bare value."""

_TEXTUAL: list[type] = [
    *(UUID, Decimal, complex, type(pathlib.Path()), pathlib.PurePosixPath, pathlib.PureWindowsPath),
    *(ipaddress.IPv4Address, ipaddress.IPv4Network, ipaddress.IPv4Interface),
    *(ipaddress.IPv6Address, ipaddress.IPv6Network, ipaddress.IPv6Interface),
]
_FORMS: dict[type, Form] = {
    **{kind: Form(kind.__name__.lower(), str, kind) for kind in _TEXTUAL},
    **{kind: Form(kind.__name__, list, kind) for kind in (tuple, set, frozenset)},
    bytes: Form("bytes", _base64, _from_base64),
    bytearray: Form("bytearray", _base64, lambda text: bytearray(_from_base64(text))),
    Fraction: Form(
        "fraction", lambda part: [part.numerator, part.denominator], lambda parts: Fraction(*map(index, parts))
    ),
    range: Form("range", lambda span: [span.start, span.stop, span.step], lambda parts: range(*parts)),
    date: Form("date", date.isoformat, date.fromisoformat),
    datetime: _moment_form(datetime),
    time: _moment_form(time),
    timedelta: Form("timedelta", lambda span: [span.days, span.seconds, span.microseconds], lambda p: timedelta(*p)),
    timezone: Form("timezone", _simplify_offset, _rebuild_offset),
    ZoneInfo: Form("zoneinfo", _zone_key, ZoneInfo),
    OrderedDict: Form("ordereddict", dict, OrderedDict),
    Counter: Form("counter", dict, Counter),
    deque: Form("deque", lambda items: [list(items), items.maxlen], lambda parts: deque(*parts)),
    SimpleNamespace: Form("namespace", vars, lambda attributes: SimpleNamespace(**attributes)),
}


def _pydantic_form(name: str, simplify: Callable[[Any], object]) -> Form:
    def rebuild(stored: object) -> object:
        import pydantic_core

        return getattr(pydantic_core, name)(stored)

    return Form(f"pydantic.{name}", simplify, rebuild)


# What pydantic's validation leaves inside a model's datetimes and URLs.
_PYDANTIC_FORMS = {
    "TzInfo": _pydantic_form("TzInfo", lambda zone: zone.utcoffset(None).total_seconds()),
    "Url": _pydantic_form("Url", str),
    "MultiHostUrl": _pydantic_form("MultiHostUrl", str),
}

REBUILDERS: dict[str, Callable[[Any], object]] = {
    **{form.tag: form.rebuild for form in (*_FORMS.values(), *_PYDANTIC_FORMS.values())},
    "int": lambda digits: int(digits, 16),
    "float": float,
    "str": "".join,
    "dict": dict,
}


def form_of(kind: type) -> Form | None:
    if form := _FORMS.get(kind):
        return form
    if kind.__name__ in _PYDANTIC_FORMS and kind is getattr(sys.modules.get("pydantic_core"), kind.__name__, None):
        return _PYDANTIC_FORMS[kind.__name__]
    return None
