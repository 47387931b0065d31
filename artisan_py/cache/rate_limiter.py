"""Rate limits that are exact across workers and hosts. This is what the `RateLimiter` facade offers."""

import functools
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from difflib import get_close_matches
from enum import Enum
from typing import Any
from uuid import UUID

from artisan_py import bridge, durations, laravel
from artisan_py.cache.keys import shown, stored_key
from artisan_py.cache.stores import Limits, Store
from artisan_py.durations import Duration
from artisan_py.errors import ConfigurationError, LockTimeoutError
from artisan_py.hints import fitted
from artisan_py.payload import simplest
from artisan_py.storage.cache.rate_limits import Window


@laravel.explained
@dataclass(frozen=True)
class Limit:
    """At most `allow` hits in a window of `every` seconds, which begins with its first hit."""

    allow: int
    every: Duration
    key: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if type(self.allow) is not int or not 0 < self.allow < 2**53:
            raise ConfigurationError(f"A limit must allow a whole number of hits above 0, not {self.allow!r}.")
        if not self.seconds:
            raise ConfigurationError("A limit's window must be longer than 0 s.")

    @property
    def seconds(self) -> float:
        return durations.seconds(self.every, "A limit's window")

    @classmethod
    @laravel.explained_keywords
    def per_second(cls, allow: int, seconds: float = 1) -> "Limit":
        return cls(allow, seconds)

    @classmethod
    @laravel.explained_keywords
    def per_minute(cls, allow: int, minutes: float = 1) -> "Limit":
        return cls(allow, _length(minutes, "minutes") * 60)

    @classmethod
    @laravel.explained_keywords
    def per_hour(cls, allow: int, hours: float = 1) -> "Limit":
        return cls(allow, _length(hours, "hours") * 3600)

    @classmethod
    @laravel.explained_keywords
    def per_day(cls, allow: int, days: float = 1) -> "Limit":
        return cls(allow, _length(days, "days") * 86400)

    @staticmethod
    def none() -> "tuple[Limit, ...]":
        """No limit at all."""
        return ()

    def by(self, key: object) -> "Limit":
        """Count apart for each key: text, a number, a UUID, or a tuple of them."""
        return replace(self, key=tuple(map(_key_part, key if isinstance(key, tuple) else (key,))))

    def window(self, *scope: str) -> Window:
        seconds = self.seconds
        return Window(_window_key(*scope, seconds, *self.key), self.allow, seconds)


Limiter = Callable[[Any], Limit | Sequence[Limit] | None]


class RateLimiter:
    def __init__(self, store: Store, limiters: dict[str, Limiter]) -> None:
        self.store = store
        self._limiters = limiters

    def define(self, name: str, limiter: Limiter) -> None:
        """Name a function that takes a job and returns a Limit, a list of them, or None."""
        if not isinstance(name, str) or not callable(limiter):
            raise ConfigurationError(
                'A limiter is a name and a function: RateLimiter.define("mail", lambda job: Limit.per_minute(60)).'
            )
        self._limiters[name] = limiter

    def limiter(self, name: str) -> Limiter:
        if name not in self._limiters:
            close = get_close_matches(str(name), list(self._limiters), n=1)
            advice = f"Did you mean {close[0]!r}?" if close else "Call RateLimiter.define in a provider's boot."
            raise ConfigurationError(f"There is no rate limiter named {name!r}. {advice}")
        return self._limiters[name]

    def attempt(self, name: str, subject: object = None) -> float:
        """Charge all of a limiter's limits and return 0, or none and return the seconds until they have room."""
        return self.charge(self.windows(name, subject))

    aattempt = bridge.async_form(attempt)

    def charge(self, windows: Sequence[Window]) -> float:
        return self.store.limits.charge(windows) if windows else 0.0

    def windows(self, name: str, subject: object) -> list[Window]:
        """Those in which a hit of `subject` counts."""
        limiter = self.limiter(name)
        given = limiter(*fitted(limiter, (subject,)))
        limits = () if given is None else given if isinstance(given, list | tuple) else [given]
        windows: dict[str, Window] = {}
        for limit in limits:
            if not isinstance(limit, Limit):
                raise ConfigurationError(
                    f"The rate limiter {name!r} must return a Limit, a list of them or None, "
                    f"not {type(limit).__name__}."
                )
            window = limit.window("limiter", name)
            # Limits with one key and one length share a counter, and the strictest decides.
            windows[window.key] = min(window, windows.get(window.key, window))
        return list(windows.values())

    def throttle(self, key: object, *, allow: int, every: Duration, wait: Duration = 0) -> "Throttle":
        """For `with` or `async with`: lets `allow` blocks begin in each window of `every` seconds."""
        window = Limit(allow, every).by(key).window("throttle")
        return Throttle(self.store.limits, shown(key), window, durations.seconds(wait, "wait"))


@dataclass(frozen=True)
class Throttle(laravel.Explained):
    _limits: Limits
    _label: str
    _window: Window
    _wait: float

    def __enter__(self) -> None:
        deadline = time.monotonic() + self._wait
        while pause := self._limits.charge([self._window]):
            if pause > deadline - time.monotonic():
                raise LockTimeoutError(
                    f"The throttle {self._label} allows {self._window.allow} every {self._window.seconds:g} s and is "
                    f"full for another {pause:.3f} s, which is more than wait={self._wait:g} leaves."
                )
            bridge.sleep(pause)

    def __exit__(self, *_: object) -> None:
        """A hit counts until its window ends, however the block does."""

    __aenter__ = bridge.async_form(__enter__)

    async def __aexit__(self, *_: object) -> None:
        pass


@functools.lru_cache(maxsize=4096, typed=True)
def _window_key(*parts: str | float) -> str:
    return stored_key(json.dumps(parts))


def _length(value: object, unit: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ConfigurationError(f"A limit's {unit} must be a number, not {value!r}.")
    return value


def _key_part(part: object) -> str:
    if isinstance(part, Enum):
        part = part.value
    if isinstance(part, float | Decimal):
        part = simplest(part)
    # Any other object's text may hold its address, which would give every job a limit of its own.
    if not isinstance(part, str | int | float | Decimal | UUID | date | None):
        raise ConfigurationError(
            f"A limit's key must be text, a number, a UUID or a tuple of them, not {type(part).__name__}. "
            "For a model, pass its id."
        )
    return str(part)
