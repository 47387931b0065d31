"""The file of this name beside it has what 0.1.0 stored for each of these, and the text that it made its key from."""

import enum
from dataclasses import InitVar, dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID

import attrs
import pydantic

from artisan_py import job

Colour = enum.Enum("Colour", "RED")


class Point(NamedTuple):
    x: int
    y: int = 0


class Filter(pydantic.BaseModel):
    text: str
    limit: int = 10
    secret: pydantic.SecretStr | None = None


@dataclass
class Box:
    content: object
    scale: InitVar[int]

    def __post_init__(self, scale):
        self.scaled = scale * 2


@attrs.define
class Private:
    _number: int
    seen: list = attrs.field(init=False, factory=list)


class Base:
    def __init__(self, path):
        self.file = path


class Plain(Base):
    def __init__(self, number, size=1, **more):
        super().__init__(**more)
        self.number, self._size, self.double = number, size, number * 2


@job
def send(to, *rest, timeout=1, **more): ...


JOBS = {
    "scalars": Box([1, "é", 1.5, None, True, 2**70, b"a", UUID(int=7), Decimal("2.5"), Colour.RED], 1),
    "times": Box([date(2030, 1, 1), datetime(2030, 1, 1), datetime(2030, 1, 1, tzinfo=UTC), timedelta(1)], 1),
    "a time of day": Box(time(12, tzinfo=UTC), 1),
    "containers": Box({"b": {1, 9}, "a": {2: (1,), 1: Point(1)}}, 1),
    "pydantic": Box([Filter(text="a"), Filter(text="a", limit=5, secret="x")], 1),
    "attrs": Private(1),
    "plain": Plain(1, path="a"),
    "nested": Box([Private(1), Plain(1, 2, path="a")], 1),
    "function": send.job("ada", 1, timeout=5, cc="bob"),
}
