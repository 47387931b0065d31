"""How much was done and how long it took, over time and by class or queue. A class that changed stands out."""

from collections import defaultdict
from functools import cached_property
from typing import Literal, NamedTuple

from artisan_py.model.histogram import roughly
from artisan_py.storage.database import Database
from artisan_py.storage.reports import metrics
from artisan_py.storage.reports.metrics import HOUR, PeriodRuns, Runs, Span

# Less than any of these is taken for noise.
_FEWEST_RUNS, _LEAST_FACTOR, _LEAST_SECONDS, _LEAST_SHARE = 10, 3.0, 0.01, 0.2
_LATEST_PERIODS = 3


class Trend(NamedTuple):
    text: str
    is_worse: bool


class Series:
    """The runs of one class, of one queue, or of all."""

    def __init__(self, name: str, rows: list[PeriodRuns], span: Span) -> None:
        self.name, self.queues, self._span = name, sorted({one.queue for one in rows}), span
        parts = defaultdict[int, list[Runs]](list)
        for row in rows:
            parts[row.period].append(row.runs)
        self._active = {period: Runs.combined(some) if some[1:] else some[0] for period, some in parts.items()}

    @cached_property
    def periods(self) -> list[Runs]:
        """Oldest first."""
        return [self._active.get(period) or Runs() for period in range(self._span.periods)]

    @cached_property
    def whole(self) -> Runs:
        return Runs.combined(self._active.values())

    @cached_property
    def changes(self) -> list[Trend]:
        """How the latest periods that had runs differ from the first half of them."""
        active = list(self._active.values())
        half = len(active) // 2
        before, lately = Runs.combined(active[:half]), Runs.combined(_latest(active[half:]))
        if min(before.runs, lately.runs) < _FEWEST_RUNS:
            return []
        found = []
        old, new = before.run_times.percentile(50), lately.run_times.percentile(50)
        if old and new and _differ(old, new, _LEAST_SECONDS):
            found.append(Trend(f"median run time went from {roughly(old)} to {roughly(new)}", new > old))
        old, new = before.errors / before.runs, lately.errors / lately.runs
        if _differ(old, new, _LEAST_SHARE):
            found.append(Trend(f"runs that raise went from {old:.0%} to {new:.0%}", new > old))
        return found

    @property
    def is_worse(self) -> bool:
        return any(change.is_worse for change in self.changes)


class Activity:
    def __init__(self, database: Database, span: Span = HOUR, queue: str = "", name: str = "") -> None:
        self._rows, self._span = metrics.by_period(database, span, queue, name), span

    @cached_property
    def all(self) -> Series:
        return Series("", self._rows, self._span)

    def by(self, field: Literal["name", "queue"]) -> list[Series]:
        groups = defaultdict[str, list[PeriodRuns]](list)
        for row in self._rows:
            groups[getattr(row, field)].append(row)
        return [Series(key, rows, self._span) for key, rows in sorted(groups.items())]


def _latest(periods: list[Runs]) -> list[Runs]:
    """A few, or as many as it takes to have enough runs."""
    taken = periods[-_LATEST_PERIODS:]
    while len(taken) < len(periods) and sum(one.runs for one in taken) < _FEWEST_RUNS:
        taken = periods[-len(taken) - 1 :]
    return taken


def _differ(old: float, new: float, least: float) -> bool:
    return abs(new - old) >= least and max(old, new) >= _LEAST_FACTOR * min(old, new)
