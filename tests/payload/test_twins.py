import json
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy
import pydantic
import pytest

from artisan_py import Job, ShouldBeUnique, job
from artisan_py.orm.model_changes import DeletedRow
from artisan_py.payload import canonical, decode, decode_fields, encode, encode_fields
from tests.support import released_payloads

NOON = datetime(2030, 7, 1, 12, tzinfo=UTC)


@dataclass
class Rebuild(Job, ShouldBeUnique):
    what: object

    def handle(self): ...


class ById(Rebuild):
    def unique_id(self):
        return self.what


class Filter(pydantic.BaseModel):
    text: str
    limit: int = 10
    tags: list[str] = pydantic.Field(default_factory=list)


class Search(Filter, Job, ShouldBeUnique):
    def handle(self): ...


@dataclass
class Report:
    year: int

    @cached_property
    def title(self):
        return f"Report {self.year}"


def used(report):
    assert report.title
    return report


@job(unique=True)
def resize(width, scale=1, since=NOON): ...


@pytest.mark.only("sqlite")
def test_equal_arguments_are_twins_and_others_are_not(app):
    berlin, fixed = NOON.astimezone(ZoneInfo("Europe/Berlin")), NOON.astimezone(timezone(timedelta(hours=-5)))
    values = [
        [Decimal("2.5"), Decimal("2.50"), Decimal("25E-1")],
        [100, 100.0, Decimal("100.00"), Decimal("1E+2"), numpy.int64(100)],
        [0, -0.0, Decimal("-0.00")],
        [Decimal("1." + "0" * 40 + "1"), Decimal("1." + "0" * 40 + "100")],
        [1],
        [NOON, berlin, fixed],
        [NOON.replace(tzinfo=None)],
        [NOON.replace(tzinfo=berlin.tzinfo)],
        [date(2030, 7, 1)],
    ]
    groups = [[kind(value) for value in group] for group in values for kind in (Rebuild, ById, resize.job)]
    groups += [
        [Rebuild({Decimal("1.50"): {berlin, 2.0}}), Rebuild({Decimal("1.5"): {2, NOON}})],
        [Rebuild(Filter(text="a")), Rebuild(Filter(text="a", limit=10, tags=[]))],
        [Search(text="a"), Search(text="a", limit=10)],
        [Search(text="a", limit=11)],
        [Rebuild(Report(2030)), Rebuild(used(Report(2030)))],
        [resize.job(7), resize.job(7, 1.0), resize.job(width=7, since=berlin)],
        [resize.job(7, 2)],
        [Rebuild(True)],
    ]
    for group in groups:
        assert [each.dispatch() is None for each in group] == [False] + [True] * (len(group) - 1), group


@pytest.mark.parametrize("name", released_payloads.JOBS)
def test_what_the_first_release_stored_is_rebuilt_and_is_the_twin_of_the_same_job_now(name):
    text, spelling = json.loads(Path(released_payloads.__file__).with_suffix(".json").read_text())[name]
    today = released_payloads.JOBS[name]
    assert encode_fields(decode_fields(type(today), text)) == encode_fields(today)
    assert json.dumps(canonical(encode_fields(today), type(today)), sort_keys=True) == spelling


def test_a_deleted_model_that_the_first_release_queued_for_an_observer_is_rebuilt():
    fields = {"model": "app.models:Note", "columns": {"id": 1}}
    text = json.dumps({"$": "object", "class": "artisan_py.database.model_changes:DeletedRow", "fields": fields})
    assert decode(text) == DeletedRow(**fields)


def test_equal_sets_are_stored_as_the_same_text():
    one, other = set([0, 8, 16]), set([16, 8, 0])  # noqa: C405  (a literal would hide the order)
    assert list(one) != list(other)
    assert encode(one) == encode(other)
