"""Keeps jobs on the same data apart. Workers enforce it before a job starts, so there is nothing to do around it."""

import json
import math
import re
from collections import Counter
from collections.abc import Collection
from decimal import Decimal
from enum import Enum
from typing import Any, Never, Self
from uuid import UUID

from artisan_py import laravel, runtime
from artisan_py.durations import Duration, seconds
from artisan_py.errors import DispatchError
from artisan_py.model.guards import Guards, Key, key_number
from artisan_py.model.records import storable
from artisan_py.payload import class_name, display_name, key_names, simplest
from artisan_py.queue.encryption import Cipher
from artisan_py.queue.job import ShouldBeEncrypted
from artisan_py.queue.middleware.stack import Middleware, Next
from artisan_py.queue.run.run import run_of

KeyPart = str | float | UUID | Decimal | Enum
_LONGEST_LABEL = 200
_UUID = re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class WithoutOverlapping(Middleware):
    """At most `limit` jobs with this key run at once. The others wait in the database, in order and at no cost."""

    is_listed = False
    """Whether it stands in a job's middleware, so that the job's key was stored at dispatch."""

    @laravel.explained_keywords
    def __init__(
        self,
        key: KeyPart | tuple[KeyPart, ...] = "",
        *durations: Never,
        release_after: Duration | None = None,
        expires_after: Duration | None = None,
        limit: int = 1,
    ) -> None:
        if len(durations):
            raise TypeError(
                "WithoutOverlapping's durations are easy to swap, so they need their names: "
                "WithoutOverlapping(key, release_after=30, expires_after=300). A key of several parts is a tuple."
            )
        if isinstance(limit, bool) or not isinstance(limit, int) or limit < 1:
            raise DispatchError(f"WithoutOverlapping's limit must be a whole number of at least 1, not {limit!r}.")
        self.key = key
        self.limit = limit
        self._prefix = ""
        self._shared = self._drops = False
        self._release_after: float | None = None
        self._expires_after: float | None = None
        if release_after is not None:
            self.release_after(release_after)
        if expires_after is not None:
            self.expire_after(expires_after)

    def shared(self) -> Self:
        """Share the key with other job classes."""
        self._shared = True
        return self

    def dont_release(self) -> Self:
        """Drop a job that finds the key held."""
        self._drops, self._release_after = True, None
        return self

    def release_after(self, delay: Duration) -> Self:
        """Send a job that finds the key held back for this long. With 0 it waits for the key."""
        self._drops, self._release_after = False, seconds(delay, "release_after") or None
        return self

    def expire_after(self, duration: Duration) -> Self:
        """Let the next job in after this long, even if the holder still runs. With 0 the key never expires."""
        self._expires_after = seconds(duration, "expires_after") or None
        return self

    def with_prefix(self, prefix: str) -> Self:
        self._prefix = prefix
        return self

    def lock_key(self, job: Any) -> KeyPart | tuple[KeyPart, ...]:
        """The whole key. Jobs for which this is equal exclude each other."""
        parts = self.key if isinstance(self.key, tuple) else (self.key,)
        return parts if self._shared else (class_name(type(job)), *parts)

    def handle(self, job: Any, next: Next) -> Any:
        # A listed key may come out differently now, from models that were loaded again. The stored one counts.
        if not self.is_listed:
            keys = self.stored_keys(job, runtime.application().queue.cipher)
            if {key.number for key in keys}.isdisjoint(Guards.load(run_of(job).claim.guards).numbers()):
                raise DispatchError(
                    f"{type(job).__name__} does not hold the key [{keys[0].label}]. Keys are taken before a job "
                    "starts, so return WithoutOverlapping from `middleware()` itself, or use Cache.lock in your own "
                    "middleware."
                )
        return next(job)

    def stored_keys(self, job: Any, cipher: Cipher) -> list[Key]:
        """One for each name that the class has had and each APP_KEY, so that it meets the jobs of other releases."""
        whole, owner = self.lock_key(job), class_name(type(job))
        given = [key_text(part) for part in (whole if isinstance(whole, tuple) else (whole,))]
        is_shared, keys = owner not in given, []
        for name in [owner] if is_shared else reversed(key_names(type(job))):
            parts = [name if part == owner else part for part in given]
            text = json.dumps(["overlap", self._prefix, *parts])
            label = self._prefix + ":".join(display_name(part) if part == name else part for part in parts)
            is_cut = len(label) > _LONGEST_LABEL
            if isinstance(job, ShouldBeEncrypted):
                label, is_cut = f"{display_name(name)} (encrypted)", True
            # Jobs that are not encrypted must arrive at a shared key's number too.
            for number in [key_number(text)] if is_shared else numbers_of(text, job, cipher):
                shown = storable(label, _LONGEST_LABEL)
                key = Key(number, shown, self.limit, self._release_after, self._expires_after, self._drops)
                keys.append(_numbered(key) if is_cut else key)
        return keys


def numbers_of(text: str, job: object, cipher: Cipher) -> list[int]:
    return cipher.key_numbers(text) if isinstance(job, ShouldBeEncrypted) else [key_number(text)]


def told_apart(keys: Collection[Key]) -> tuple[Key, ...]:
    """A parked job's label says which of its keys it waits for, so no two of them may read alike."""
    labels = Counter(key.label for key in keys)
    return tuple(_numbered(key) if labels[key.label] > 1 else key for key in keys)


def _numbered(key: Key) -> Key:
    return key._replace(label=f"{key.label} #{key.number % 2**32:08x}")


def normalised(value: object) -> object:
    """`value` with whatever could be part of a key spelled as keys are."""
    value = simplest(value)
    if type(value) is tuple:
        return tuple(map(normalised, value))
    if isinstance(value, Enum):
        return normalised(value.value)
    return key_text(value) if isinstance(value, KeyPart | int) else value


def key_text(part: object, what: str = "A key of WithoutOverlapping") -> str:
    """7, 7.0 and "7" are one key: an id that came from a URL must exclude the same id from the database."""
    part = simplest(part)
    if isinstance(part, Enum):
        return key_text(part.value, what)
    if isinstance(part, float | Decimal) and math.isfinite(part) and part == int(part):
        return str(int(part))
    if isinstance(part, str) and _UUID.fullmatch(part):
        return part.lower()
    if isinstance(part, str | int | float | UUID | Decimal):
        return str(part)
    raise DispatchError(f"{what} must be a string, a number or a tuple of them, not {type(part).__name__}.")
