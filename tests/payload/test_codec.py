import enum
import functools
import io
import json
import logging
import random
import re
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace
from typing import Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, Session, mapped_column

from artisan_py import payload
from artisan_py.errors import ModelNotFoundError, PayloadError
from artisan_py.payload import decode, decode_fields, describe, encode, encode_fields

T = TypeVar("T")
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)
Colour = enum.StrEnum("Colour", "RED GREEN")
Level = enum.IntEnum("Level", "LOW HIGH")
Right = enum.IntFlag("Right", "READ WRITE")


class Point(NamedTuple):
    x: object
    y: int = 0


@dataclass
class Box(Generic[T]):
    content: T


@dataclass(frozen=True, slots=True)
class Frozen:
    content: object


class Plain:
    __slots__ = ("__dict__", "__hidden")

    def __init__(self, content):
        self.__hidden = self.shown = content

    def __repr__(self):
        return f"Plain({self.__hidden!r}, {vars(self)})"


class Invoice(pydantic.BaseModel, extra="allow"):
    number: int
    due: datetime
    link: pydantic.HttpUrl
    note: str = ""
    _seen: int = pydantic.PrivateAttr(3)

    @pydantic.field_validator("number")
    @classmethod
    def add_one(cls, number):
        return number + 1


class Base(MappedAsDataclass, DeclarativeBase): ...


class Line(Base, unsafe_hash=True):
    __tablename__ = "lines"
    order: Mapped[int] = mapped_column(primary_key=True)
    code: Mapped[str] = mapped_column(primary_key=True)
    text: Mapped[str] = mapped_column()


def refer(value):
    return (Line, (value.order, value.code)) if isinstance(value, Line) else None


SAMPLES = [
    *(float("nan"), -0.0, 2**100, "\0\ud800", "\ud83d\ude00", {"\ud83d\ude00": 1}, b"\xff", bytearray(b"a"), 1j),
    *(Decimal("1.10"), Path("a/b"), PureWindowsPath("C:/a"), range(1, 9, 2), {1}, frozenset({(1, 2)})),
    *({1: "a", "1": "b"}, {"$": "tuple", "value": [1]}, {"$": "unset"}, Box({"$": "unset"}), "$"),
    *(Colour.RED, Level.HIGH, Right.READ | Right.WRITE, Right(0), Right(8), Point((1,)), Box[int](1), Plain([1])),
    *(OrderedDict(b=1, a=2), Counter("aab"), deque([1], maxlen=3), SimpleNamespace(a=()), Frozen(Box(None))),
    datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    datetime(2026, 1, 1, tzinfo=timezone(timedelta(hours=-5), "EST")),
    datetime(2026, 1, 1, tzinfo=UTC),
]
scalars = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.binary(), st.uuids(), st.decimals(allow_nan=False)),
    *(st.dates(), st.times(), st.timedeltas(), st.datetimes(timezones=st.none() | st.timezones()), st.ip_addresses()),
    st.text(st.characters(exclude_categories=()) | st.sampled_from("$+\0\ud83d\ude00")),
)
values = st.recursive(
    scalars | st.sampled_from(SAMPLES),
    lambda inner: st.one_of(
        st.lists(inner),
        st.dictionaries(scalars, inner),
        *(st.builds(wrap, inner) for wrap in (Box, Frozen, Plain, Point, lambda item: (item,))),
    ),
    max_leaves=8,
)


@pytest.mark.parametrize("value", SAMPLES, ids=ascii)
def test_a_value_comes_back_with_its_type(value):
    rebuilt = decode(encode(value))
    assert (type(rebuilt), repr(rebuilt)) == (type(value), repr(value))


@seeded
@given(values)
def test_any_nesting_comes_back_and_is_storable_text(value):
    text = encode_fields(Box(value))
    assert text.isascii() and text.isprintable()
    assert repr(decode_fields(Box, text).content) == repr(value)
    assert list(json.loads(json.dumps(describe(text), allow_nan=False))) == ["content"]


def test_an_integer_too_long_for_decimal_text_comes_back():
    assert decode_fields(Box, encode_fields(Box(-(10**5000)))).content == -(10**5000)


def test_a_pydantic_model_comes_back_without_its_validators_running():
    invoice = Invoice(number=1, due="2026-01-01T10:00:00+02:00", link="https://example.com/a", more=(1,))
    for rebuilt in (decode(encode(invoice)), decode_fields(Invoice, encode_fields(invoice))):
        assert rebuilt == invoice and repr(rebuilt) == repr(invoice)
        assert (rebuilt.number, rebuilt._seen, rebuilt.model_fields_set) == (2, 3, {"number", "due", "link", "more"})


class Page(pydantic.BaseModel, Generic[T]):
    item: T


def test_a_generic_pydantic_model_is_not_tied_to_the_process_that_specialised_it():
    text = encode(Page[int](item=1))
    assert "@" not in text and type(decode(text)) is Page[int]
    with pytest.raises(PayloadError, match="Declare a subclass"):
        encode(Page[list[int]](item=[1]))


class Closing:
    def __del__(self): ...


REFUSED = [
    *(io.StringIO(), lambda: 1, threading.Lock(), threading.Event(), object(), Box, json, iter([]), Closing()),
    *(Session(), create_engine("sqlite://"), logging.getLogger("a"), re.compile("a"), random.Random(), ValueError()),
    *(defaultdict(list), functools.partial(print), Line(1, "a", "b"), type("Sentinel", (), {})()),
    *(type("Subclass", (base,), {})() for base in (list, dict, tuple, set, Decimal)),
]


@pytest.mark.parametrize("value", REFUSED, ids=lambda value: type(value).__name__)
def test_what_would_not_come_back_is_refused_by_its_path(value):
    with pytest.raises(PayloadError, match=r"^Box\.content\['files'\]\[1\]\S* cannot be stored"):
        encode_fields(Box({"files": [0, value]}))


def test_a_cycle_is_named_where_it_closes():
    box = Box([])
    box.content.append(box)
    with pytest.raises(PayloadError, match=r"^Box\.content\[0\] refers back"):
        encode_fields(box)


@pytest.mark.parametrize("wrap", [lambda item: [item], lambda item: {1: item}, Box, lambda item: deque([item])])
def test_a_hundred_levels_are_the_limit(wrap):
    value = functools.reduce(lambda item, _: wrap(item), range(100), datetime(2026, 1, 1, tzinfo=UTC))
    assert decode(encode(value)) == value
    with pytest.raises(PayloadError, match="100 levels"):
        encode(wrap(value))


def test_sixteen_mebibytes_are_the_limit():
    assert len(decode(encode("a" * (2**24 - 2)))) == 2**24 - 2
    exploding = functools.reduce(lambda item, _: [item] * 1000, range(8), "a" * 1000)
    for value in ("a" * 2**24, "é" * 2**22, b"a" * 2**24, exploding):
        with pytest.raises(PayloadError, match="16 MiB"):
            encode(value)


def test_models_travel_as_class_and_key():
    line = Line(1, "a", "stale")
    text = encode(Box([{line}, {line: line}]), refer)
    fresh = Line(1, "a", "fresh")
    assert "stale" not in text
    assert decode(text, lambda model, key: model(*key, "fresh")) == Box([{fresh}, {fresh: fresh}])
    assert describe(text) == {"Box": {"content": [["Line(1, a)"], {"Line(1, a)": "Line(1, a)"}]}}


@pytest.mark.parametrize("error", [ModelNotFoundError("gone"), ConnectionError("down")])
def test_an_error_while_loading_a_model_is_not_blamed_on_the_row(error):
    def load(model, key):
        raise error

    with pytest.raises(type(error)):
        decode_fields(Box, encode_fields(Box(Line(1, "a", "")), refer), load)


def test_rebuilding_keeps_derived_attributes_and_runs_no_constructor():
    calls = []

    @dataclass
    class Job:
        number: int
        later: int = field(init=False)

        def __post_init__(self):
            calls.append(self.number)
            self.double = self.number * 2

    assert vars(decode_fields(Job, encode_fields(Job(2)))) == {"number": 2, "double": 4}
    assert calls == [2]


@pytest.mark.parametrize("slots", [False, True])
def test_a_row_from_before_a_deploy_fits_the_new_dataclass(slots):
    row = '{"kept":1,"removed":{"$":"object","class":"gone:Gone","fields":{}}}'
    added = [("size", int, 5), ("tags", list, field(default_factory=list))]
    declare = functools.partial(make_dataclass, "Job", slots=slots, namespace={"removed_fields": ("removed",)})
    job = decode_fields(declare(["kept", *added]), row)
    assert (job.kept, job.size, job.tags, hasattr(job, "removed")) == (1, 5, [], False)
    with pytest.raises(PayloadError, match=r"Job\.needed, which has no default"):
        decode_fields(declare(["kept", "needed"]), row)


def test_a_plain_class_gets_the_default_of_a_new_parameter_only():
    class New:
        def __init__(self, content=None, *, size=5): ...

    assert vars(decode_fields(New, encode_fields(Plain(1)))) == {"_Plain__hidden": 1, "shown": 1, "size": 5}


def test_arguments_may_be_an_empty_event_and_errors_name_the_event():
    class Ping: ...

    ping, number = payload.decode_arguments(payload.encode_arguments([Ping(), 1]))
    assert (type(ping), number) == (Ping, 1)
    with pytest.raises(PayloadError, match=r"^Box\.content cannot"):
        payload.encode_arguments([Box(print)])


@pytest.mark.parametrize("name", ["subprocess:Popen", "builtins:dict", "io:FileIO", "os:system"])
@pytest.mark.parametrize("tag", ["object", "enum"])
def test_a_row_cannot_have_anything_called(name, tag):
    with pytest.raises(PayloadError):
        decode(json.dumps({"$": tag, "class": name, "fields": {}, "value": "true"}))


@pytest.mark.parametrize("text", ["", "{", "[]", "{} x", "[" * 100_000, '{"content":{"$":[]}}', None], ids=range(7))
def test_a_corrupt_row_is_a_payload_error(text):
    with pytest.raises(PayloadError):
        decode_fields(Box, text)


def test_damaged_rows_raise_nothing_but_payload_errors():
    chance, refused = random.Random(1), 0
    rows = [re.findall(r'"[^"]*"|[\d.]+|.', encode_fields(Box(sample))) for sample in SAMPLES]
    pieces = [piece for row in rows for piece in row] + ["null", "[]", "{}", "1e999"]
    for _ in range(5000):
        row = list(chance.choice(rows))
        row[chance.randrange(len(row))] = chance.choice(pieces)
        json.dumps(describe("".join(row)))
        refused += 1
        with suppress(PayloadError):
            decode_fields(Box, "".join(row))
            refused -= 1
    assert 0 < refused < 5000
