"""One line of the results, and whether it meets its target."""

import operator
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

MEGABYTE = 2**20

_COMPARISONS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}


class Median(float):
    """It remembers the rounds' figures, so that a report can show how far they lay apart."""

    rounds: Sequence[float]

    def __new__(cls, rounds: Sequence[float]) -> "Median":
        median = super().__new__(cls, statistics.median(rounds))
        median.rounds = rounds
        return median


class Target(NamedTuple):
    sign: str
    limit: float


def at_least(limit: float) -> Target:
    return Target("≥", limit)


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
    our_commits: float | None = None
    their_commits: float | None = None

    @property
    def ratio(self) -> float | None:
        return None if self.theirs is None else self.ours / self.theirs

    @property
    def ratios(self) -> list[float]:
        """Round by round."""
        if self.theirs is None or not isinstance(self.ours, Median):
            return []
        theirs = self.theirs.rounds if isinstance(self.theirs, Median) else [self.theirs] * len(self.ours.rounds)
        return [one / other for one, other in zip(self.ours.rounds, theirs, strict=True)]

    @property
    def met(self) -> bool | None:
        figure = self.ratio if self.rival else self.ours
        if self.target is None or figure is None:
            return None
        return _COMPARISONS[self.target.sign](figure, self.target.limit)

    def amount(self, value: float) -> str:
        digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return f"{digits}{self.unit}" if self.unit in ("/s", "%") else f"{digits} {self.unit}"
