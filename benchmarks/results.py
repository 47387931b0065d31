"""One line of the results, and whether it meets its target."""

import math
import operator
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

MEGABYTE = 2**20

_COMPARISONS = {"≥": operator.ge, ">": operator.gt, "≤": operator.le, "<": operator.lt}


class Rate(float):
    """Jobs a second, with the commits that a job took."""

    commits: float

    def __new__(cls, jobs: int, seconds: float, commits: int) -> "Rate":
        rate = super().__new__(cls, jobs / seconds)
        rate.commits = commits / jobs
        return rate


class Median(float):
    """It remembers the rounds' figures, so that a report can show how far they lay apart. Of none, it is NaN."""

    rounds: Sequence[float]

    def __new__(cls, rounds: Sequence[float]) -> "Median":
        median = super().__new__(cls, statistics.median(rounds) if rounds else math.nan)
        median.rounds = rounds
        return median

    @property
    def commits(self) -> "Median":
        return Median([figure.commits for figure in self.rounds if isinstance(figure, Rate)])


class Target(NamedTuple):
    sign: str
    limit: float


def at_least(limit: float) -> Target:
    return Target("≥", limit)


def over(limit: float) -> Target:
    return Target(">", limit)


def at_most(limit: float) -> Target:
    return Target("≤", limit)


def under(limit: float) -> Target:
    return Target("<", limit)


@dataclass(frozen=True)
class Row:
    """With a `rival` (a peer, an ideal, or a smaller size) the target is for the ratio, and otherwise for `ours`."""

    work: str
    unit: str
    ours: float
    rival: str | None = None
    theirs: float | None = None
    target: Target | None = None
    published: bool = False
    """Whether it belongs to the table of docs/performance.md."""

    @property
    def ratio(self) -> float | None:
        return self.ours / self.theirs if is_known(self.ours) and is_known(self.theirs) and self.theirs else None

    @property
    def ratios(self) -> list[float]:
        """Round by round."""
        if self.ratio is None or not isinstance(self.ours, Median):
            return []
        theirs = self.theirs.rounds if isinstance(self.theirs, Median) else [self.theirs] * len(self.ours.rounds)
        return [one / other for one, other in zip(self.ours.rounds, theirs, strict=True) if other]

    @property
    def met(self) -> bool | None:
        figure = self.ratio if self.rival else self.ours
        if self.target is None or not is_known(figure):
            return None
        return _COMPARISONS[self.target.sign](figure, self.target.limit)

    def amount(self, value: float) -> str:
        if not is_known(value):
            return "**broke**"
        digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return f"{digits}{self.unit}" if self.unit in ("/s", "%") else f"{digits} {self.unit}"


def is_known(figure: float | None) -> bool:
    """A side that is left out has None, and one whose measurement broke has NaN."""
    return figure is not None and not math.isnan(figure)
