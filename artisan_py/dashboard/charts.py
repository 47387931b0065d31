"""The overview's charts, as numbers for a template to draw."""

import math
from collections.abc import Callable
from typing import NamedTuple

from artisan_py.monitor import Period
from artisan_py.wording import duration


class Span(NamedTuple):
    periods: int
    minutes_each: int
    start: str
    middle: str


SPANS = {"hour": Span(60, 1, "1 h ago", "30 min ago"), "day": Span(72, 20, "24 h ago", "12 h ago")}


class Bar(NamedTuple):
    """Heights are percentages. The errors are drawn on top of the rest."""

    height: float
    errors: float
    label: str


class Chart(NamedTuple):
    title: str
    figure: str
    note: str
    top: str
    bars: list[Bar]


def charts(periods: list[Period], span: Span) -> list[Chart]:
    whole = Period.combined(periods)
    ages = [(span.periods - 1 - index) * span.minutes_each * 60 for index in range(span.periods)]
    moments = [f"{duration(age)} ago" if age else "Now" for age in ages]

    def of_durations(title: str, note: str, mean: Callable[[Period], float | None]) -> Chart:
        means = [mean(period) for period in periods]
        top = _round_duration(max(value or 0 for value in means))
        bars = [
            Bar((value or 0) / top * 100, 0, f"{moment}: {'no runs' if value is None else duration(value)}")
            for value, moment in zip(means, moments, strict=True)
        ]
        return Chart(title, duration(mean(whole)), note, duration(top) if whole.runs else "", bars)

    most = _round_up(max(period.runs for period in periods) / span.minutes_each or 1)
    unit = 100 / most / span.minutes_each
    bars = [
        Bar(period.done * unit, period.errors * unit, f"{moment}: {period.done:,} done, {period.errors:,} raised")
        for period, moment in zip(periods, moments, strict=True)
    ]
    top = f"{most:,.10g} a minute" if whole.runs else ""
    return [
        Chart("Throughput", f"{whole.done:,}", f"done, {whole.errors:,} raised", top, bars),
        of_durations("Wait", "on average, from due to started", lambda period: period.mean_wait),
        of_durations("Run time", "on average", lambda period: period.mean_run),
    ]


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 3, 4, 5, 6, 8, 10) if step * power >= value * 0.999999)


def _round_duration(seconds: float) -> float:
    unit = next(unit for unit in (86400, 3600, 60, 1) if seconds >= unit or unit == 1)
    return _round_up(max(seconds, 0.001) / unit) * unit
