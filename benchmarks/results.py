"""One line of the results, and whether it meets its target."""

import operator
from dataclasses import dataclass
from typing import NamedTuple

MEGABYTE = 2**20

_COMPARISONS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}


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
    def met(self) -> bool | None:
        figure = self.ratio if self.rival else self.ours
        if self.target is None or figure is None:
            return None
        return _COMPARISONS[self.target.sign](figure, self.target.limit)

    def amount(self, value: float) -> str:
        digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return f"{digits}{self.unit}" if self.unit in ("/s", "%") else f"{digits} {self.unit}"
