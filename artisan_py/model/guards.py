"""What a worker must settle with other jobs before it starts one: its keys, twins and rate limits."""

import functools
import hashlib
import json
import math
from typing import Any, NamedTuple

from artisan_py.model import records


def key_number(text: str, secret: bytes = b"") -> int:
    """A key of any length as the 64-bit number that the tables index and the database locks."""
    digest = hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8, key=secret).digest()
    return int.from_bytes(digest, signed=True)


class Key(NamedTuple):
    number: int
    label: str
    limit: int = 1
    release_after: float | None = None
    expires_after: float | None = None
    drop: bool = False

    @property
    def waits(self) -> bool:
        return self.release_after is None and not self.drop


class Unique(NamedTuple):
    number: int
    until_processing: bool
    seconds: float | None
    others: tuple[int, ...] = ()
    """The numbers that its twins have under another of the class's names, or under a previous APP_KEY."""

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "Unique":
        others = tuple(map(int, stored.pop("others", ())))
        return records.read(cls, stored)._replace(others=others)

    @property
    def numbers(self) -> tuple[int, ...]:
        return self.number, *self.others


class Debounce(NamedTuple):
    number: int
    max_wait: float | None = None


class Quota(NamedTuple):
    """One window of a rate limiter, as it was at dispatch."""

    limiter: str
    key: str
    allow: int
    seconds: float


class RateLimits(NamedTuple):
    quotas: tuple[Quota, ...]
    line: int | None
    """The same for jobs that wait together, if they are in one queue. None for a job that does not wait."""
    reason: str
    priority: int = 0

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "RateLimits":
        quotas = tuple(records.read(Quota, quota) for quota in stored["quotas"])
        if not all(0 < quota.allow < 2**53 and 0 < quota.seconds < math.inf for quota in quotas):
            raise ValueError("a rate limit is out of range")
        return cls(quotas, stored["line"] and int(stored["line"]), str(stored["reason"]), int(stored["priority"]))

    def line_in(self, queue: str) -> int | None:
        return self.line and _line_number(self.line, queue)


@functools.lru_cache(maxsize=4096)
def _line_number(line: int, queue: str) -> int:
    return key_number(f"{line} {queue}")


class Guards(NamedTuple):
    keys: tuple[Key, ...] = ()
    unique: Unique | None = None
    debounce: Debounce | None = None
    limits: RateLimits | None = None

    def dump(self) -> str | None:
        if not any(self):
            return None
        stored = {"keys": [key._asdict() for key in self.keys], "unique": self.unique and self.unique._asdict()}
        if self.debounce:
            stored["debounce"] = self.debounce._asdict()
        if self.limits:
            stored["limits"] = self.limits._asdict() | {"quotas": [quota._asdict() for quota in self.limits.quotas]}
        return json.dumps(stored)

    @classmethod
    @functools.lru_cache(maxsize=4096)
    def load(cls, text: str | None) -> "Guards":
        """A column that is beyond reading guards nothing. `Guards.parse` then fails the job before it runs."""
        try:
            return cls.parse(text) if text else cls()
        except records.UNREADABLE:
            return cls()

    @classmethod
    def parse(cls, text: str) -> "Guards":
        stored = json.loads(text)
        keys, unique = stored["keys"], stored["unique"]
        debounce, limits = stored.get("debounce"), stored.get("limits")
        guards = cls(
            tuple(records.read(Key, key) for key in keys),
            unique and Unique.read(unique),
            debounce and records.read(Debounce, debounce),
            limits and RateLimits.read(limits),
        )
        if any(number.bit_length() > 63 and number != -(2**63) for number in guards.numbers()):
            raise ValueError("a key's number has more than 64 bits")
        return guards

    def numbers(self) -> list[int]:
        return [key.number for key in self.keys] + list(self.twin_numbers)

    @property
    def twin_numbers(self) -> tuple[int, ...]:
        return self.unique.numbers if self.unique else (self.debounce.number,) if self.debounce else ()
