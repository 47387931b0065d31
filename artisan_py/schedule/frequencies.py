"""Laravel's frequencies. Each sets some fields of a cron expression and keeps the others, so they combine."""

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, time, tzinfo
from typing import Self, TypeVar
from zoneinfo import ZoneInfo, available_timezones

from artisan_py.errors import ConfigurationError
from artisan_py.schedule.timing import Timing, checked_expression

TimeOfDay = str | time
Day = int | str

_FIELDS = ("second", "minute", "hour", "day", "month", "weekday")
_DAY_NAMES = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")

Task = TypeVar("Task", bound="Frequencies")


def _setting(**fields: object) -> Callable[[Task], Task]:
    return lambda task: task._set(**fields)


class Frequencies:
    timing = Timing()

    def cron(self, expression: str) -> Self:
        """Five fields, or six with the second in front."""
        self.timing = replace(self.timing, expression=checked_expression(expression))
        return self

    def timezone(self, zone: str | tzinfo) -> Self:
        """The default is UTC, and not the host's zone, so that all hosts agree."""
        self.timing = replace(self.timing, zone=zone if isinstance(zone, tzinfo) else _zone_named(zone))
        return self

    every_second = _setting(second="*")
    every_two_seconds = _setting(second="*/2")
    every_five_seconds = _setting(second="*/5")
    every_ten_seconds = _setting(second="*/10")
    every_fifteen_seconds = _setting(second="*/15")
    every_twenty_seconds = _setting(second="*/20")
    every_thirty_seconds = _setting(second="*/30")
    every_minute = _setting(minute="*")
    every_two_minutes = _setting(minute="*/2")
    every_three_minutes = _setting(minute="*/3")
    every_four_minutes = _setting(minute="*/4")
    every_five_minutes = _setting(minute="*/5")
    every_ten_minutes = _setting(minute="*/10")
    every_fifteen_minutes = _setting(minute="*/15")
    every_thirty_minutes = _setting(minute="*/30")
    hourly = _setting(minute=0)

    def hourly_at(self, minute: int, *more: int) -> Self:
        return self._set(minute=_listed(minute, *more))

    def every_odd_hour(self, minute: int = 0) -> Self:
        return self._set(minute=minute, hour="1-23/2")

    def every_two_hours(self, minute: int = 0) -> Self:
        return self._set(minute=minute, hour="*/2")

    def every_three_hours(self, minute: int = 0) -> Self:
        return self._set(minute=minute, hour="*/3")

    def every_four_hours(self, minute: int = 0) -> Self:
        return self._set(minute=minute, hour="*/4")

    def every_six_hours(self, minute: int = 0) -> Self:
        return self._set(minute=minute, hour="*/6")

    def daily(self) -> Self:
        return self.at("0:00")

    def daily_at(self, moment: TimeOfDay) -> Self:
        return self.at(moment)

    def at(self, moment: TimeOfDay) -> Self:
        clock = time_of_day(moment)
        return self._set(minute=clock.minute, hour=clock.hour)

    def twice_daily(self, first: int = 1, second: int = 13, minute: int = 0) -> Self:
        return self._set(minute=minute, hour=_listed(first, second))

    def weekly(self) -> Self:
        return self.weekly_on(0)

    def weekly_on(self, day: Day, moment: TimeOfDay = "0:00") -> Self:
        return self.at(moment).days(day)

    def monthly(self) -> Self:
        return self.monthly_on(1)

    def monthly_on(self, day: int = 1, moment: TimeOfDay = "0:00") -> Self:
        return self.at(moment)._set(day=day)

    def twice_monthly(self, first: int = 1, second: int = 16, moment: TimeOfDay = "0:00") -> Self:
        return self.at(moment)._set(day=_listed(first, second))

    def last_day_of_month(self, moment: TimeOfDay = "0:00") -> Self:
        return self.at(moment)._set(day="L")

    def quarterly(self) -> Self:
        return self.quarterly_on(1)

    def quarterly_on(self, day: int = 1, moment: TimeOfDay = "0:00") -> Self:
        return self.at(moment)._set(day=day, month="1-12/3")

    def yearly(self) -> Self:
        return self.yearly_on(1, 1)

    def yearly_on(self, month: int = 1, day: int = 1, moment: TimeOfDay = "0:00") -> Self:
        return self.at(moment)._set(day=day, month=month)

    def days(self, day: Day, *more: Day) -> Self:
        """Days of the week, by name or by number. Sunday is 0."""
        return self._set(weekday=_listed(*map(_weekday, (day, *more))))

    weekdays = _setting(weekday="1-5")
    weekends = _setting(weekday="6,0")
    mondays = _setting(weekday=1)
    tuesdays = _setting(weekday=2)
    wednesdays = _setting(weekday=3)
    thursdays = _setting(weekday=4)
    fridays = _setting(weekday=5)
    saturdays = _setting(weekday=6)
    sundays = _setting(weekday=0)

    def _set(self, **changes: object) -> Self:
        fields = dict(zip(reversed(_FIELDS), reversed(self.timing.expression.split()), strict=False)) | changes
        return self.cron(" ".join(_listed(fields[name]) for name in _FIELDS if name in fields))


def time_of_day(moment: TimeOfDay) -> time:
    text = moment.isoformat() if isinstance(moment, time) else str(moment).strip()
    if match := re.fullmatch(r"([01]?[0-9]|2[0-3])(?::([0-5][0-9]))?(?::00)?", text):
        return time(int(match[1]), int(match[2] or 0))
    raise ConfigurationError(f'[{text}] is not a time of day in hours and minutes, such as "9:00" or "17:30".')


def _listed(*values: object) -> str:
    """One field. A space in it would shift the others."""
    return ",".join(" ".join(map(str, values)).replace(",", " ").split())


def _weekday(day: Day) -> Day:
    name = str(day).strip().lower()
    return _DAY_NAMES.index(name) if name in _DAY_NAMES else name


def _zone_named(name: str) -> tzinfo:
    name = str(name).strip()
    if name.upper() == "UTC":
        return UTC
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        for known in available_timezones():
            if known.lower() == name.lower():
                return ZoneInfo(known)
        raise ConfigurationError(
            f"[{name}] is not a time zone that this host knows. Name one such as Europe/Paris, "
            "and on a host without zone files run `pip install tzdata`."
        ) from None
