"""When a task's ticks are. Moments are seconds since 1970, since local times repeat at a clock change."""

import heapq
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, tzinfo

from cronsim import CronSim, CronSimError

from artisan_py.errors import ConfigurationError

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_LOOK_BACKS = (60, 3600, 86_400, 31 * 86_400, math.inf)


@dataclass(frozen=True)
class Timing:
    expression: str = "* * * * *"
    zone: tzinfo = UTC
    both_days: bool = False
    """Whether the day of the month and that of the week must both fit. For cron, one of them is enough."""

    def __str__(self) -> str:
        return f"{self.expression} {self.zone}"

    def next_after(self, moment: float) -> float:
        return next(self._ticks_after(moment))

    def latest(self, after: float, until: float) -> float | None:
        """The last tick in between, `until` included. A long gap is searched from its end."""
        for look_back in _LOOK_BACKS:
            ticks = self._ticks_after(max(after, until - look_back))
            found = max(itertools.takewhile(lambda tick: tick <= until, ticks), default=None)
            if found is not None or until - look_back <= after:
                break
        return found

    def times_of_day(self) -> Iterator[time]:
        cron = CronSim(self.expression, datetime.now(UTC))
        return itertools.starmap(time, itertools.product(cron.hours, cron.minutes))

    def _ticks_after(self, moment: float) -> Iterator[float]:
        # Only with five fields does cronsim keep a daily tick from being lost or doubled at a clock change.
        fixed = re.fullmatch(r"(\d+) ((?:\S+ ){4}\S+)", self.expression)
        second, expression = (int(fixed[1]), fixed[2]) if fixed else (0, self.expression)
        start = datetime.fromtimestamp(moment - second, self.zone)
        cron = _cron(expression, self.both_days, start)
        found = map(datetime.timestamp, cron) if cron.fixup_tz or self.zone is UTC else self._shown(expression, start)
        ticks = (tick + second for tick in found)
        # In an hour that repeats, cronsim offers the first 01:30 even when asked during the second 01:10.
        return (tick for tick in ticks if tick > moment)

    def _shown(self, expression: str, start: datetime) -> Iterator[float]:
        """Each moment at which the zone's clock shows a time that fits. Cronsim takes all changes to be whole hours."""
        repeated = timedelta(seconds=start.replace(fold=1).timestamp() - start.replace(fold=0).timestamp())
        first, second = itertools.tee(_cron(expression, self.both_days, start.replace(tzinfo=None) - repeated))

        def moments(times: Iterator[datetime], fold: int) -> Iterator[float]:
            for shown in times:
                moment = shown.replace(tzinfo=self.zone, fold=fold).timestamp()
                if datetime.fromtimestamp(moment, self.zone).replace(tzinfo=None) == shown:  # Or else it is skipped.
                    yield moment

        return (moment for moment, _ in itertools.groupby(heapq.merge(moments(first, 0), moments(second, 1))))


def checked_expression(text: str, both_days: bool = False) -> str:
    """The expression in the one spelling that a task's identity has."""
    expression = _SHORTHANDS.get(str(text).strip().lower()) or " ".join(str(text).upper().split())
    try:
        next(_cron(expression, both_days, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        raise ConfigurationError(
            f"[{text}] cannot be a schedule: {str(error).lower() or 'no such day ever comes'}. "
            "Cron's fields are minute, hour, day of the month, month and day of the week."
        ) from None
    return expression


def _cron(expression: str, both_days: bool, start: datetime) -> CronSim:
    cron = CronSim(expression, start)
    cron.day_and |= both_days
    return cron
