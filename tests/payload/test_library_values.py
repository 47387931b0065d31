import sys
from datetime import UTC, date, datetime, time, timedelta, timezone
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pandas
import pendulum
import pytest
import pytz
from asyncpg.pgproto import pgproto
from dateutil import parser, tz
from sqlalchemy import NullPool, create_engine, quoted_name
from sqlalchemy.ext.mutable import MutableDict, MutableList

from artisan_py.errors import PayloadError
from artisan_py.payload import decode, describe, encode

BERLIN = ZoneInfo("Europe/Berlin")
NOON = datetime(2030, 7, 1, 12)
TWICE = datetime(2026, 10, 25, 2, 30)
ID = UUID(int=7)
PAIRS = [
    (pgproto.UUID(str(ID)), ID),
    (memoryview(b"ab"), b"ab"),
    (quoted_name("a", None), "a"),
    (MutableDict(a=MutableList([1])), {"a": [1]}),
    (Fraction(1, 3), Fraction(1, 3)),
    (parser.isoparse("2030-07-01T12:00:00Z"), NOON.replace(tzinfo=UTC)),
    (parser.isoparse("2030-07-01T12:00:00+02:00"), NOON.replace(tzinfo=timezone(timedelta(hours=2)))),
    (TWICE.replace(tzinfo=tz.gettz("Europe/Berlin"), fold=1), TWICE.replace(tzinfo=BERLIN, fold=1)),
    (NOON.replace(tzinfo=tz.tzstr("EST5EDT")), NOON.replace(tzinfo=timezone(timedelta(hours=-4)))),
    (pytz.utc, UTC),
    (pytz.timezone("Europe/Berlin"), BERLIN),
    (time(12, tzinfo=pytz.utc), time(12, tzinfo=UTC)),
    (pytz.timezone("Europe/Berlin").localize(TWICE, is_dst=True), TWICE.replace(tzinfo=BERLIN)),
    (pytz.timezone("Europe/Berlin").localize(TWICE, is_dst=False), TWICE.replace(tzinfo=BERLIN, fold=1)),
    # Without `localize`, pytz uses the offset of 1893.
    (NOON.replace(tzinfo=pytz.timezone("Europe/Berlin")), NOON.replace(tzinfo=timezone(timedelta(minutes=53)))),
    (pendulum.datetime(2030, 7, 1, 12), NOON.replace(tzinfo=UTC)),
    (pendulum.datetime(2030, 7, 1, 12, tz="Europe/Berlin"), NOON.replace(tzinfo=BERLIN)),
    (pendulum.date(2030, 7, 1), date(2030, 7, 1)),
    (pendulum.datetime(2030, 3, 1) - pendulum.datetime(2030, 1, 1), timedelta(days=59)),
    (pendulum.time(12), time(12)),
    (pendulum.duration(weeks=-1, hours=1), timedelta(weeks=-1, hours=1)),
    (pandas.Timestamp("2030-07-01 12:00"), NOON),
    (pandas.Timestamp("2030-07-01 12:00", tz="Europe/Berlin"), NOON.replace(tzinfo=BERLIN)),
    (pandas.Timedelta(days=-1, microseconds=1), timedelta(days=-1, microseconds=1)),
    *((numpy.int64(7), 7), (numpy.uint64(2**64 - 1), 2**64 - 1), (numpy.float64(0.1), 0.1), (numpy.float32(2), 2.0)),
    *((numpy.True_, True), (numpy.str_("a"), "a"), (numpy.timedelta64(5, "s"), timedelta(seconds=5))),
    *((numpy.datetime64("2030-07-01"), date(2030, 7, 1)), (numpy.datetime64("2030-07-01T12:00", "ns"), NOON)),
]


@pytest.mark.parametrize(("given", "expected"), PAIRS, ids=[type(given).__name__ for given, _ in PAIRS])
def test_a_librarys_value_comes_back_as_the_equal_standard_one(given, expected):
    assert repr(decode(encode([given]))) == repr([expected])


def test_a_rows_mapping_comes_back_as_a_dict():
    with create_engine("sqlite://", poolclass=NullPool).connect() as connection:
        row = connection.exec_driver_sql("SELECT 1 AS id").mappings().one()
    assert repr(decode(encode(row))) == "{'id': 1}"


@pytest.mark.parametrize("value", [pendulum.duration(months=1), numpy.timedelta64(5), memoryview(numpy.arange(2))])
def test_a_value_that_would_come_back_with_another_meaning_is_refused(value):
    with pytest.raises(PayloadError, match="cannot be stored"):
        encode(value)


REFUSED = [
    *(pandas.NaT, pandas.NA, pandas.Timestamp(1), pandas.Timedelta(1), pandas.Series([1]), pandas.DataFrame()),
    *(numpy.datetime64("NaT", "s"), numpy.datetime64(1, "ns"), numpy.timedelta64(1, "M"), numpy.array([1])),
    tz.tzstr("EST5EDT"),
    *([numpy.longdouble(1) / 3] if numpy.finfo(numpy.longdouble).nmant > sys.float_info.mant_dig else []),
]


@pytest.mark.parametrize("value", REFUSED, ids=lambda value: type(value).__name__)
def test_a_value_that_no_standard_one_equals_is_refused(value):
    with pytest.raises(PayloadError, match=r"^value\[0\]\S* cannot be stored"):
        encode([value])


@pytest.mark.parametrize("plain", ["ada", 7, 0.5, b"a"])
def test_an_applications_own_kind_of_text_or_number_keeps_its_class(plain):
    class Own(type(plain)):
        def __new__(cls, value, note):
            instance = super().__new__(cls, value)
            instance.note = note
            return instance

    text = encode({Own(plain, "kept"): 1})
    [rebuilt] = decode(text)
    assert (type(rebuilt), rebuilt, rebuilt.note) == (Own, plain, "kept")
    assert describe(text) == describe(encode({plain: 1}))
