from datetime import datetime, time

import pytest

from artisan_py import ConfigurationError
from artisan_py.schedule.schedule import Schedule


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
