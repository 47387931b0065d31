"""Charts, as numbers for a template to draw."""

import math
from typing import NamedTuple

from artisan_py.model.histogram import Histogram, roughly
from artisan_py.monitor import DAY, HOUR, Span
from artisan_py.monitor.activity import Series
from artisan_py.wording import duration

SPANS = {"hour": HOUR, "day": DAY}


class Bar(NamedTuple):
    """Heights are percentages. The `extra` is drawn on top of the rest."""

    height: float
    extra: float
    label: str


class Chart(NamedTuple):
    title: str
    figure: str
    note: str
    top: str
    extra: str
    """What the upper part of a bar is: "errors", or the "tail" from the median to the 95th percentile."""
    bars: list[Bar]


def charts(series: Series, span: Span) -> list[Chart]:
    whole, periods = series.whole, series.periods
    ages = [(span.periods - 1 - index) * span.minutes_each * 60 for index in range(span.periods)]
    moments = [f"{duration(age)} ago" if age else "Now" for age in ages]

    def of_durations(title: str, overall: Histogram, each: list[Histogram]) -> Chart:
        pairs = [(one.percentile(50) or 0, one.percentile(95) or 0) for one in each]
        top = _round_duration(max(tail for _, tail in pairs))
        bars = [
            Bar(median / top * 100, (tail - median) / top * 100, f"{moment}: {_spread(median, tail)}")
            for (median, tail), moment in zip(pairs, moments, strict=True)
        ]
        note = f"median, {roughly(overall.percentile(95))} at the 95th"
        return Chart(
            title, roughly(overall.percentile(50)), note, duration(top) if overall.packed else "", "tail", bars
        )

    most = _round_up(max(period.runs for period in periods) / span.minutes_each or 1)
    unit = 100 / most / span.minutes_each
    bars = [
        Bar(period.done * unit, period.errors * unit, f"{moment}: {period.done:,} done, {period.errors:,} raised")
        for period, moment in zip(periods, moments, strict=True)
    ]
    top = f"{most:,.10g} a minute" if whole.runs else ""
    return [
        Chart("Throughput", f"{whole.done:,}", f"done, {whole.errors:,} raised", top, "errors", bars),
        of_durations("Wait", whole.waits, [period.waits for period in periods]),
        of_durations("Run time", whole.run_times, [period.run_times for period in periods]),
    ]


def sparkline(series: Series) -> str:
    """The median run times as an SVG path of upright strokes, one unit apart and up to 20 high."""
    medians = [period.run_times.percentile(50) or 0 for period in series.periods]
    top = max(medians)
    return "".join(f"M{at}.5 20v-{max(median / top * 20, 1):.1f}" for at, median in enumerate(medians) if median)


def _spread(median: float, tail: float) -> str:
    return f"median {roughly(median)}, 95th percentile {roughly(tail)}" if tail else "no runs"


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 3, 4, 5, 6, 8, 10) if step * power >= value * 0.999999)


def _round_duration(seconds: float) -> float:
    unit = next(unit for unit in (86400, 3600, 60, 1) if seconds >= unit or unit == 1)
    return _round_up(max(seconds, 0.001) / unit) * unit
