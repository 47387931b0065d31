"""Laravel's frequencies. Each sets some fields of a cron expression, so they combine in any order, or contradict."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import time, tzinfo
from enum import Enum
from typing import Self, TypeVar

from artisan_py.errors import ConfigurationError
from artisan_py.schedule.timing import Timing, checked_expression
from artisan_py.schedule.zones import checked_zone

TimeOfDay = str | time
Days = int | str | Iterable[int | str]
Numbers = int | Iterable[int]

_FIELDS = ("second", "minute", "hour", "day", "month", "weekday")
_DAY_NAMES = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")

Task = TypeVar("Task", bound="Frequencies")


class _Default(str):
    """What a method only implies, as `daily` does midnight. It gives way to a value that was chosen."""


_ZERO, _FIRST = _Default(0), _Default(1)


def _setting(**fields: object) -> Callable[[Task], Task]:
    return lambda task: task._set(**fields)


def _seconds(second: str) -> Callable[[Task], Task]:
    return _setting(frequency="in seconds", second=second, minute="*", hour="*")


class Frequencies:
    timing = Timing()
    _fields: Mapping[str, str] = {}

    def cron(self, expression: str) -> Self:
        """Five fields, or six with the second in front."""
        fields = dict(zip(reversed(_FIELDS), reversed(checked_expression(expression).split()), strict=False))
        given = {name: value for name, value in fields.items() if value != "*" or name in _FIELDS[:3]}
        # In cron's own language, one of the two kinds of day is enough.
        return self._set(**given, **({"either_day": True} if {"day", "weekday"} <= given.keys() else {}))

    def timezone(self, zone: str | tzinfo) -> Self:
        """The default is UTC, and not the host's zone, so that all hosts agree."""
        self.timing = replace(self.timing, zone=checked_zone(zone))
        return self

    every_second = _seconds("*")
    every_two_seconds = _seconds("*/2")
    every_five_seconds = _seconds("*/5")
    every_ten_seconds = _seconds("*/10")
    every_fifteen_seconds = _seconds("*/15")
    every_twenty_seconds = _seconds("*/20")
    every_thirty_seconds = _seconds("*/30")
    every_minute = _setting(frequency="every_minute", minute="*", hour="*")
    every_two_minutes = _setting(minute="*/2", hour="*")
    every_three_minutes = _setting(minute="*/3", hour="*")
    every_four_minutes = _setting(minute="*/4", hour="*")
    every_five_minutes = _setting(minute="*/5", hour="*")
    every_ten_minutes = _setting(minute="*/10", hour="*")
    every_fifteen_minutes = _setting(minute="*/15", hour="*")
    every_thirty_minutes = _setting(minute="*/30", hour="*")
    hourly = _setting(minute=_ZERO, hour="*")
    daily = _setting(frequency="daily", minute=_ZERO, hour=_ZERO)
    weekly = _setting(frequency="weekly", minute=_ZERO, hour=_ZERO, weekday=_ZERO)
    monthly = _setting(frequency="monthly", minute=_ZERO, hour=_ZERO, day=_FIRST)
    quarterly = _setting(frequency="quarterly", minute=_ZERO, hour=_ZERO, day=_FIRST, month="1-12/3")
    yearly = _setting(frequency="yearly", minute=_ZERO, hour=_ZERO, day=_FIRST, month=_FIRST)

    def hourly_at(self, minute: Numbers, *more: int) -> Self:
        return self._set(minute=(minute, more), hour="*")

    def every_odd_hour(self, minute: Numbers = 0) -> Self:
        return self._set(minute=minute, hour="1-23/2")

    def every_two_hours(self, minute: Numbers = 0) -> Self:
        return self._set(minute=minute, hour="*/2")

    def every_three_hours(self, minute: Numbers = 0) -> Self:
        return self._set(minute=minute, hour="*/3")

    def every_four_hours(self, minute: Numbers = 0) -> Self:
        return self._set(minute=minute, hour="*/4")

    def every_six_hours(self, minute: Numbers = 0) -> Self:
        return self._set(minute=minute, hour="*/6")

    def daily_at(self, moment: TimeOfDay) -> Self:
        return self.at(moment)

    def at(self, moment: TimeOfDay) -> Self:
        clock = time_of_day(moment)
        return self._set(minute=clock.minute, hour=clock.hour)

    def twice_daily(self, first: int = 1, second: int = 13, minute: int = 0) -> Self:
        return self._set(minute=minute, hour=_pair(first, second, "twice_daily(1, 13)"))

    twice_daily_at = twice_daily

    def weekly_on(self, day: Days, moment: TimeOfDay | None = None) -> Self:
        return self.weekly().days(day)._at(moment)

    def monthly_on(self, day: Numbers = 1, moment: TimeOfDay | None = None) -> Self:
        return self.monthly()._set(day=day)._at(moment)

    def twice_monthly(self, first: int = 1, second: int = 16, moment: TimeOfDay | None = None) -> Self:
        return self.monthly()._set(day=_pair(first, second, "twice_monthly(1, 16)"))._at(moment)

    def last_day_of_month(self, moment: TimeOfDay | None = None) -> Self:
        return self._set(minute=_ZERO, hour=_ZERO, day="L")._at(moment)

    def days_of_month(self, day: Numbers, *more: int) -> Self:
        """At midnight, unless the task says when."""
        return self._set(minute=_ZERO, hour=_ZERO, day=(day, more))

    def quarterly_on(self, day: Numbers = 1, moment: TimeOfDay | None = None) -> Self:
        return self.quarterly()._set(day=day)._at(moment)

    def yearly_on(self, month: Numbers = 1, day: Numbers = 1, moment: TimeOfDay | None = None) -> Self:
        return self.yearly()._set(day=day, month=month)._at(moment)

    def days(self, day: Days, *more: int | str) -> Self:
        """Days of the week, by name or by number. Sunday is 0."""
        names = _listed((day, more)).lower()
        return self._set(weekday=re.sub("|".join(_DAY_NAMES), lambda name: str(_DAY_NAMES.index(name[0])), names))

    weekdays = _setting(weekday="1-5")
    weekends = _setting(weekday="6,0")
    mondays = _setting(weekday=1)
    tuesdays = _setting(weekday=2)
    wednesdays = _setting(weekday=3)
    thursdays = _setting(weekday=4)
    fridays = _setting(weekday=5)
    saturdays = _setting(weekday=6)
    sundays = _setting(weekday=0)

    def _at(self, moment: TimeOfDay | None) -> Self:
        return self if moment is None else self.at(moment)

    def _set(self, **changes: object) -> Self:
        fields = dict(self._fields)
        for name, value in changes.items():
            new = value if isinstance(value, _Default) else _listed(value)
            fields[name] = _reconciled(name, fields.get(name, new), new)
        both_days = {"day", "weekday"} <= fields.keys() and "either_day" not in fields
        text = " ".join(fields.get(name, "*") for name in (_FIELDS if "second" in fields else _FIELDS[1:]))
        self.timing = replace(self.timing, expression=checked_expression(text, both_days), both_days=both_days)
        self._fields = fields
        return self


def time_of_day(moment: TimeOfDay) -> time:
    if isinstance(moment, time) and moment.tzinfo:
        raise ConfigurationError(f"The zone of {moment!r} would be ignored. Leave it out, and call .timezone(...).")
    text = moment.isoformat() if isinstance(moment, time) else str(moment).strip()
    if match := re.fullmatch(r"([01]?[0-9]|2[0-3])(?::([0-5][0-9]))?(?::00)?", text):
        return time(int(match[1]), int(match[2] or 0))
    raise ConfigurationError(f'[{text}] is not one time of day in hours and minutes, such as "9:00" or "17:30".')


def _reconciled(field: str, old: str, new: str) -> str:
    chosen = [value for value in (old, new) if not isinstance(value, _Default)]
    # `daily` can be at any hour, but not at every hour.
    if old == new or (len(chosen) == 1 and not {"*", "/"}.intersection(chosen[0])):
        return chosen[0] if chosen else old
    raise ConfigurationError(
        f"The scheduled task's {field} is [{old}] already, and cannot also be [{new}]. Give several values in one "
        "call, as in .days(6, 1), .days_of_month(1, 15), .hourly_at(5, 25) or .twice_daily(9, 17), or define two tasks."
    )


def _listed(values: object) -> str:
    """One field. A space in it, or nothing at all, would shift the others."""
    if field := ",".join(_words(values)):
        return field
    raise ConfigurationError("A scheduled task was given an empty list of days or minutes, so it would never run.")


def _words(value: object) -> list[str]:
    if isinstance(value, Enum):
        # Python's own `calendar.MONDAY` is 0.
        value = value.name if value.name.lower() in _DAY_NAMES else value.value
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return str(value).replace(",", " ").split()
    words = [word for item in value for word in _words(item)]
    return sorted(words) if isinstance(value, set | frozenset) else words


def _pair(first: int, second: int, example: str) -> list[str]:
    if len(words := _words((first, second))) != 2:
        raise ConfigurationError(f"Give two numbers, as in .{example}, not {first!r} and {second!r}.")
    return words
