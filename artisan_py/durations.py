"""Durations as users give them: seconds, a timedelta, or for delays and lifetimes an aware datetime."""

import math
import time
from datetime import UTC, datetime, timedelta

from artisan_py.errors import ArtisanError

Duration = float | timedelta
Delay = float | timedelta | datetime

_DECADE = 10 * 365 * 86400


def seconds(value: object, name: str) -> float:
    """A length of time that is not negative. `name` is what an error calls it."""
    length = _signed_seconds(value, name)
    if length < 0:
        raise ArtisanError(f"{name} must not be negative, but is {value!r}.")
    return length


def seconds_until(value: object, name: str) -> float:
    """How far away a delay or an expiry is. What lies in the past is zero away."""
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise ArtisanError(f"{name} is a datetime without a time zone. Give it one, as in datetime.now(UTC).")
        value = value - datetime.now(UTC)
    elif isinstance(value, int | float) and abs(value - time.time()) < _DECADE:
        raise ArtisanError(f"{name} looks like a Unix timestamp, but a number is seconds from now. Give a datetime.")
    return max(0.0, _signed_seconds(value, name))


def _signed_seconds(value: object, name: str) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise ArtisanError(f"{name} must be a number of seconds or a timedelta, not {value!r}.")
    return float(value)
