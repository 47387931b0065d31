"""What drivers and libraries hand out in place of a standard value, as the standard value that equals it."""

import sys
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from artisan_py.payload.imports import is_from_library
from artisan_py.payload.standard_types import SCALARS, form_of

_TOO_FINE = "a time that Python's own types cannot hold exactly, such as one that is missing or has nanoseconds"


def standard(value: Any) -> Any:
    """The value itself, unless it stands in for a standard one. Raises ValueError if none would be equal to it."""
    kind = type(value)
    if kind in (datetime, time):
        return _with_standard_zone(value, value)
    if form_of(kind) or issubclass(kind, Enum):
        return value
    if issubclass(kind, tzinfo):
        return _zone(value)
    if issubclass(kind, int) and kind.__module__.startswith("artisan_py."):  # Such as the id that `dispatch` returns.
        return int(value)
    if kind is memoryview:
        if value.itemsize > 1 or value.ndim != 1:
            raise ValueError("a view of numbers and not of bytes")
        return value.tobytes()
    return _of_library(value, kind) if is_from_library(kind) else value


def _of_library(value: Any, kind: type) -> Any:
    if issubclass(kind, getattr(sys.modules.get("numpy"), "generic", ())):
        return _of_numpy(value)
    if issubclass(kind, getattr(sys.modules.get("sqlalchemy.ext.mutable"), "Mutable", ())):
        return next((base(value) for base in (dict, list, set) if issubclass(kind, base)), value)
    if kind is getattr(sys.modules.get("sqlalchemy.engine"), "RowMapping", None):
        return dict(value)
    if issubclass(kind, datetime):
        if value != value or getattr(value, "nanosecond", 0):
            raise ValueError(_TOO_FINE)
        return _with_standard_zone(datetime.combine(datetime.date(value), datetime.timetz(value)), value)
    if issubclass(kind, time):
        plain = time(value.hour, value.minute, value.second, value.microsecond, value.tzinfo, fold=value.fold)
        return _with_standard_zone(plain, value)
    if issubclass(kind, date):
        return date(value.year, value.month, value.day)
    if issubclass(kind, timedelta):
        # In pendulum a month equals 30 days, but adds a month to a date. The span between two dates is exact.
        if (getattr(value, "years", 0) or getattr(value, "months", 0)) and not hasattr(value, "start"):
            raise ValueError("a duration in months or years, which have no fixed length")
        # Read from the base, since pendulum gives these attributes other meanings.
        span = timedelta(*(vars(timedelta)[part].__get__(value) for part in ("days", "seconds", "microseconds")))
        if value != span:
            raise ValueError(_TOO_FINE)
        return span
    if issubclass(kind, UUID):
        return UUID(int=value.int)
    if issubclass(kind, Decimal):
        return Decimal(value)
    return next((plain(value) for base, plain in SCALARS.items() if issubclass(kind, base) and kind is not bool), value)


def _of_numpy(value: Any) -> Any:
    if value.dtype.kind not in "mM":
        return value.item() if value.dtype.kind in "biufcSU" else value
    if isinstance(value.item(), date | timedelta):
        return value.item()
    coarse = value.astype(f"{value.dtype.kind}8[us]")
    # Months, years and a number without a unit have no fixed length.
    if value.dtype.str.endswith(("[M]", "[Y]", "8")) or coarse != value or isinstance(coarse.item(), int):
        raise ValueError(_TOO_FINE)
    return coarse.item()


def _with_standard_zone(moment: Any, original: datetime | time) -> Any:
    """In the zone of that name if it has the same offset then, or else at that fixed offset."""
    if moment.tzinfo is None or form_of(type(moment.tzinfo)):
        return moment
    offset = original.utcoffset()
    with suppress(ValueError):
        zone = _zone(moment.tzinfo)
        for fold in (0, 1):
            if (moved := moment.replace(tzinfo=zone, fold=fold)).utcoffset() == offset:
                return moved
    return moment.replace(tzinfo=None if offset is None else timezone(offset), fold=0)


def _zone(zone: Any) -> tzinfo:
    with suppress(AttributeError, TypeError):  # Not every zone can be asked without a date.
        if (offset := zone.utcoffset(None)) is not None:
            return timezone(offset)
    # Where pendulum, pytz and dateutil keep the name.
    for attribute in ("key", "zone", "_filename"):
        if isinstance(name := getattr(zone, attribute, None), str):
            with suppress(LookupError, OSError, ValueError):
                return ZoneInfo(name.rpartition("zoneinfo/")[2])
    raise ValueError("a time zone that has neither a name nor a fixed offset")
