from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, timezone
from enum import Enum
from pathlib import Path
from zoneinfo import ZoneInfo

import dateutil.tz
import pytest
import pytz

from artisan_py import ConfigurationError, Job, job
from artisan_py.schedule.schedule import Schedule


@dataclass
class NeedsAnArgument(Job):
    number: int


def task():
    return Schedule().command("about")


@pytest.mark.parametrize(
    ("chosen", "expression"),
    [
        (task(), "* * * * *"),
        (task().every_ten_seconds().weekends(), "*/10 * * * * 6,0"),
        (task().every_five_minutes(), "*/5 * * * *"),
        (task().hourly_at(15, 45), "15,45 * * * *"),
        (task().every_two_hours(5), "5 */2 * * *"),
        (task().daily(), "0 0 * * *"),
        (task().weekdays().daily_at(" 09:05 "), "5 9 * * 1-5"),
        (task().at("13").days("Monday", "fri"), "0 13 * * 1,FRI"),
        (task().days("1, 3"), "* * * * 1,3"),
        (task().twice_daily(), "0 1,13 * * *"),
        (task().weekly_on(1, time(8, 30)), "30 8 * * 1"),
        (task().weekly().at("6:00"), "0 6 * * 0"),
        (task().monthly(), "0 0 1 * *"),
        (task().last_day_of_month("23:00:00"), "0 23 L * *"),
        (task().quarterly(), "0 0 1 1-12/3 *"),
        (task().yearly_on(6, 2, "17:00"), "0 17 2 6 *"),
        (task().days([0, 3]).hourly_at([5, 25]), "5,25 * * * 0,3"),
        (task().days({"sat", "mon"}).hourly_at(range(0, 60, 20)), "0,20,40 * * * MON,SAT"),
        (task().days("Monday-friday").every_two_hours([0, 30]), "0,30 */2 * * 1-5"),
        (task().weekly_on([Enum("Day", {"MONDAY": 0}).MONDAY, "thursday"], "8:00"), "0 8 * * 1,4"),
        (task().twice_daily_at(1, 13, 15), "15 1,13 * * *"),
        (task().days_of_month(1, 10), "0 0 1,10 * *"),
        (task().at("9:00").days_of_month([1, 10]).monthly(), "0 9 1,10 * *"),
        (task().at("9:00").daily(), "0 9 * * *"),
        (task().at("9:00").mondays().weekly(), "0 9 * * 1"),
        (task().weekly().mondays().at("13:00"), "0 13 * * 1"),
        (task().at("9:00").monthly_on(4), "0 9 4 * *"),
        (task().quarterly().last_day_of_month(), "0 0 L 1-12/3 *"),
        (task().weekdays().cron("0 4 * * *"), "0 4 * * 1-5"),
        (task().cron("@Daily"), "0 0 * * *"),
        (task().cron(" 0  4 * * sun\n"), "0 4 * * SUN"),
    ],
)
def test_frequencies_combine_into_a_cron_expression(chosen, expression):
    assert chosen.timing.expression == expression


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: task().cron("* * *"),
        lambda: task().cron("0 0 30 2 *"),
        lambda: task().hourly_at(60),
        lambda: task().daily_at("24:00"),
        lambda: task().daily_at("9pm"),
        lambda: task().days("someday"),
        lambda: task().timezone("Mars/Olympus"),
        lambda: task().timezone("Europe"),
        lambda: task().name(" "),
        lambda: Schedule().command("about 'open"),
        lambda: Schedule().command(""),
        lambda: Schedule().call(None),
        lambda: Schedule().job(object),
        lambda: Schedule().job(NeedsAnArgument),
        lambda: Schedule().call(NeedsAnArgument),
        lambda: Schedule().call(job(task)),
        lambda: Schedule().call(lambda: (yield)),
        lambda: Schedule().command("queue:flush", "--force"),
        lambda: Schedule().command("queue:flush", {"--force": True}),
        lambda: Schedule().command("queue:flush", ["--hours", None]),
        lambda: task().on_failure(print),
        lambda: task().days([]),
        lambda: task().at(["9:00", "17:00"]),
        lambda: task().twice_daily([2, 14]),
        lambda: task().yearly_on(2, 30),
        lambda: task().timezone(dateutil.tz.tzstr("EST5EDT4,M4.1.0,M10.5.0")),
    ],
)
def test_a_mistake_is_refused_where_it_is_written(mistake):
    with pytest.raises(ConfigurationError):
        mistake()


def test_a_zone_may_be_typed_in_any_case():
    assert task().timezone(" europe/paris").timing == task().timezone("Europe/Paris").timing


@pytest.mark.parametrize(
    ("clock", "inside"), [("21:59:59", False), ("22:00", True), ("04:00:59", True), ("04:01", False)]
)
def test_hours_may_cross_midnight_and_are_in_the_tasks_zone(clock, inside):
    moment = datetime.fromisoformat(f"2030-01-01T{clock}+09:00").timestamp()
    assert task().between("22:00", "4:00").timezone("Asia/Tokyo").is_in_its_hours(moment) is inside
    assert task().unless_between("22:00", "4:00").timezone("Asia/Tokyo").is_in_its_hours(moment) is not inside


STEPS = {"two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "ten": 10, "fifteen": 15, "twenty": 20, "thirty": 30}
UNITS = {"seconds": "*/{} * * * * *", "minutes": "*/{} * * * *", "hours": "0 */{} * * *"}


@pytest.mark.parametrize("name", [name for name in dir(task()) if name.startswith("every_") and name.endswith("s")])
def test_a_step_is_what_its_name_says(name):
    _, step, unit = name.split("_")
    assert getattr(task(), name)().timing.expression == UNITS[unit].format(STEPS[step])


@pytest.mark.parametrize(("number", "day"), list(enumerate(["sun", "mon", "tues", "wednes", "thurs", "fri", "satur"])))
def test_a_day_is_what_its_name_says(number, day):
    assert getattr(task().daily().on_one_server(), f"{day}days")().timing.expression == f"0 0 * * {number}"


CONTRADICTIONS = [
    (("saturdays",), ("mondays",)),
    (("weekdays",), ("weekly_on", 6)),
    (("daily_at", "9:00"), ("daily_at", "17:00")),
    (("daily",), ("hourly",)),
    (("daily",), ("every_five_minutes",)),
    (("daily",), ("every_second",)),
    (("daily",), ("every_odd_hour",)),
    (("hourly",), ("at", "9:00")),
    (("hourly",), ("every_five_minutes",)),
    (("every_minute",), ("every_ten_seconds",)),
    (("weekly",), ("monthly",)),
    (("monthly_on", 1), ("last_day_of_month",)),
    (("at", "9:00"), ("cron", "0 4 * * *")),
]


@pytest.mark.parametrize(("first", "second"), CONTRADICTIONS + [pair[::-1] for pair in CONTRADICTIONS])
def test_frequencies_that_contradict_each_other_are_refused(first, second):
    chosen = getattr(task(), first[0])(*first[1:])
    with pytest.raises(ConfigurationError, match=r"cannot also be .*\.days\("):
        getattr(chosen, second[0])(*second[1:])


def ticks(chosen, start, count):
    moment, found = datetime.fromisoformat(start).timestamp(), []
    for _ in range(count):
        moment = chosen.timing.next_after(moment)
        found.append(f"{datetime.fromtimestamp(moment, UTC):%m-%d %H:%M}")
    return found


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        # The 17th of February and of March 2030 are Sundays.
        (task().monthly_on(17).weekdays(), ["01-17 00:00", "04-17 00:00"]),
        (task().cron("0 0 17 * *").weekdays(), ["01-17 00:00", "04-17 00:00"]),
        (task().sundays().last_day_of_month(), ["03-31 00:00", "06-30 00:00"]),
        (task().cron("0 0 17 * 1-5"), ["01-02 00:00", "01-03 00:00"]),
    ],
)
def test_both_kinds_of_day_must_fit_except_within_one_cron_expression(chosen, expected):
    assert ticks(chosen, "2030-01-01T12:00Z", 2) == expected


@pytest.mark.parametrize(
    "zone",
    [
        ZoneInfo("Europe/Paris"),
        pytz.timezone("Europe/Paris"),
        pytz.timezone("Europe/Paris").localize(datetime(2030, 7, 1)).tzinfo,
        dateutil.tz.gettz("Europe/Paris"),
    ],
)
def test_a_zone_of_any_library_follows_the_clock_changes_under_one_name(zone):
    chosen = task().daily_at("2:30").timezone(zone)
    assert str(chosen.timing) == "30 2 * * * Europe/Paris"
    assert ticks(chosen, "2030-03-29T12:00Z", 3) == ["03-30 01:30", "03-31 01:00", "04-01 00:30"]
    assert ticks(chosen, "2030-10-25T12:00Z", 3) == ["10-26 00:30", "10-27 00:30", "10-28 01:30"]


@pytest.mark.parametrize(
    "zone", [timezone(timedelta(minutes=90)), pytz.FixedOffset(90), dateutil.tz.tzoffset(None, 5400)]
)
def test_a_fixed_offset_stays_fixed(zone):
    assert ticks(task().daily_at("9:00").timezone(zone), "2030-03-30T00:00Z", 2) == ["03-30 07:30", "03-31 07:30"]


def test_a_commands_arguments_stay_single_words():
    chosen = Schedule().command("mail:send --force", ["Ada 'L'", 7, Path("a b")], queue="slow")
    assert (chosen.words, chosen.queue) == (["mail:send", "--force", "Ada 'L'", "7", "a b"], "slow")


def test_a_daily_expression_with_a_second_runs_once_across_a_clock_change():
    chosen = task().cron("30 15 2 * * *").timezone("Europe/Paris")
    assert ticks(chosen, "2030-03-30T01:15:29Z", 3) == ["03-30 01:15", "03-31 01:00", "04-01 00:15"]
    assert ticks(chosen, "2030-10-26T00:15:30Z", 2) == ["10-27 00:15", "10-28 01:15"]


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        # At 15:00 UTC on 6 April its clocks go from 02:00 back to 01:30, and at 15:30 on 5 October on to 02:30.
        ("45 * * * *", "04-06T14:00", ["04-06 14:45", "04-06 15:15", "04-06 16:15"]),
        ("45 * * * *", "10-05T15:00", ["10-05 15:15", "10-05 15:45", "10-05 16:45"]),
        ("0 */6 * * *", "04-06T12:00", ["04-06 13:00", "04-06 19:30", "04-07 01:30"]),
        ("0 */2 * * *", "10-05T13:00", ["10-05 13:30", "10-05 17:00", "10-05 19:00"]),
        ("*/20 9 * * *", "10-05T12:00", ["10-05 22:00", "10-05 22:20", "10-05 22:40"]),
        ("45 1 * * *", "04-06T12:00", ["04-06 14:45", "04-07 15:15", "04-08 15:15"]),
        ("15 2 * * *", "10-05T12:00", ["10-05 15:30", "10-06 15:15", "10-07 15:15"]),
    ],
)
def test_no_tick_is_lost_where_the_clock_changes_by_half_an_hour(expression, start, expected):
    assert ticks(task().cron(expression).timezone("Australia/Lord_Howe"), f"2030-{start}Z", 3) == expected


def test_a_zone_that_would_be_ignored_or_differ_between_hosts_is_refused():
    with pytest.raises(ConfigurationError, match="would be ignored"):
        task().daily_at(time(9, tzinfo=ZoneInfo("Asia/Tokyo")))
    with pytest.raises(ConfigurationError, match="Name one such as"):
        task().timezone(dateutil.tz.tzlocal())
