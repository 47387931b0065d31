"""What a worker must settle with other jobs before it starts one: the job's keys, and its uniqueness."""

import functools
import hashlib
import json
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


class Guards(NamedTuple):
    keys: tuple[Key, ...] = ()
    unique: Unique | None = None

    def dump(self) -> str | None:
        if not (self.keys or self.unique):
            return None
        return json.dumps(
            {"keys": [key._asdict() for key in self.keys], "unique": self.unique and self.unique._asdict()}
        )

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
        guards = cls(tuple(records.read(Key, key) for key in keys), unique and Unique.read(unique))
        if any(number.bit_length() > 63 and number != -(2**63) for number in guards.numbers()):
            raise ValueError("a key's number has more than 64 bits")
        return guards

    def numbers(self) -> list[int]:
        return [key.number for key in self.keys] + list(self.unique.numbers if self.unique else ())
