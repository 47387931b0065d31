"""Sums of the runs that workers ended, by queue, class and outcome: for each minute, each hour, and all time."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from sqlalchemy import Connection, bindparam, delete, select, update

from artisan_py.model.histogram import Histogram
from artisan_py.model.outcome import Outcome
from artisan_py.storage.database import Database

KILLED = "KILLED"
"""The outcome of a run that ended its process. Only the job's own code can tell later whether it is retried."""
CANCELLED = "CANCELLED"
"""The outcome of a run that somebody stopped. It is no error."""
OTHER = ""
"""In place of a class that is not told apart."""
MOST_TOTALS = 500
"""Once the totals have this many pairs of queue and class, a new class counts as `OTHER` there."""

# The totals are never pruned, so that Prometheus's counters only ever grow.
_ALL_TIME = 0
_KEPT_MINUTES = {1: 2 * 60, 60: 25 * 60}
"""By the length of a row's period."""
_KEY = ("minutes", "minute", "queue", "name", "outcome")
_SUMS = ("runs", "wait_seconds", "run_seconds")
_LONGEST_NAME = 300  # Postgres cannot index text of any length.
# A run that was released or skipped may never have entered `handle`, and would only dilute the figures.
_WORKED = (Outcome.DONE.value, Outcome.RETRY.value, Outcome.FAIL.value, KILLED)

Row = tuple[str, str, str]
"""A queue, a class and an outcome."""


@dataclass(slots=True)
class Runs:
    """`errors` are those that raised or were killed, retried or not. `failures` are those that failed their job."""

    runs: int = 0
    wait_seconds: float = 0.0
    run_seconds: float = 0.0
    waits: Histogram = field(default_factory=Histogram)
    run_times: Histogram = field(default_factory=Histogram)
    errors: int = 0
    failures: int = 0

    @property
    def done(self) -> int:
        return self.runs - self.errors

    @classmethod
    def combined(cls, parts: Iterable["Runs"]) -> "Runs":
        whole = cls()
        for part in parts:
            whole.add(part)
        return whole

    def add(self, other: "Runs") -> Self:
        self.runs += other.runs
        self.errors += other.errors
        self.failures += other.failures
        self.wait_seconds += other.wait_seconds
        self.run_seconds += other.run_seconds
        self.waits.add(other.waits)
        self.run_times.add(other.run_times)
        return self


class Sums(NamedTuple):
    runs: int
    wait_seconds: float
    run_seconds: float


class Span(NamedTuple):
    periods: int
    minutes_each: int


HOUR, DAY = Span(60, 1), Span(24, 60)


class PeriodRuns(NamedTuple):
    period: int
    """From 0, the oldest of its span. The last one is under way."""
    queue: str
    name: str
    runs: Runs


def record(database: Database, added: Mapping[Row, Runs]) -> None:
    """Add to the current minute, the current hour and the totals, and prune."""
    metrics = database.tables.queue_metrics
    adding = database.backend.upsert(metrics)
    adding = adding.on_conflict_do_update(
        index_elements=_KEY, set_={name: metrics.c[name] + adding.excluded[name] for name in _SUMS}
    )
    counting = update(metrics).where(*(metrics.c[name] == bindparam(f"at_{name}") for name in _KEY))

    def write(connection: Connection) -> None:
        now, rows = _current_minute(database, connection), dict[tuple[Any, ...], Runs]()
        starts = {minutes: now - now % minutes for minutes in _KEPT_MINUTES}
        pairs = select(metrics.c.queue, metrics.c.name).where(metrics.c.minutes == _ALL_TIME)
        known = {(queue, name) for queue, name in connection.execute(pairs)}
        for (queue, whole_name, outcome), runs in added.items():
            name = whole_name[:_LONGEST_NAME]
            if len(known) < MOST_TOTALS:
                known.add((queue, name))
            keys = [(*period, queue, name, outcome) for period in starts.items()]
            for key in (*keys, (_ALL_TIME, 0, queue, name if (queue, name) in known else OTHER, outcome)):
                rows.setdefault(key, Runs()).add(runs)
        # In one order for all workers, so that two of them cannot deadlock. From here on the rows are locked.
        sums = [(*key, one.runs, one.wait_seconds, one.run_seconds, "", "") for key, one in sorted(rows.items())]
        connection.execute(adding, [dict(zip((*_KEY, *_SUMS, "waits", "run_times"), row, strict=True)) for row in sums])
        for minutes, start in starts.items():
            stored = select(*metrics.c[(*_KEY, "waits", "run_times")]).where(metrics.c.minutes == minutes)
            counts = [
                {f"at_{name}": part for name, part in zip(_KEY, place, strict=True)}
                | {"waits": _merged(waits, ours.waits), "run_times": _merged(run_times, ours.run_times)}
                for *place, waits, run_times in connection.execute(stored.where(metrics.c.minute == start))
                if (ours := rows.get(tuple(place)))
            ]
            connection.execute(counting, counts)
        for minutes, kept in _KEPT_MINUTES.items():
            connection.execute(delete(metrics).where(metrics.c.minutes == minutes, metrics.c.minute <= now - kept))

    database.write(write)


def totals(database: Database) -> dict[Row, Sums]:
    metrics = database.tables.queue_metrics
    query = select(*metrics.c[("queue", "name", "outcome", *_SUMS)]).where(metrics.c.minutes == _ALL_TIME)
    rows = database.read(lambda connection: connection.execute(query).all())
    return {(queue, name, outcome): Sums(*sums) for queue, name, outcome, *sums in rows}


def by_period(database: Database, span: Span = HOUR, queue: str = "", name: str = "") -> list[PeriodRuns]:
    """Oldest first. A period has one for each queue, class and outcome."""
    metrics, minutes = database.tables.queue_metrics, span.minutes_each
    query = select(*metrics.c[(*_KEY[1:], *_SUMS, "waits", "run_times")]).order_by(metrics.c.minute)
    query = query.where(metrics.c.minutes == minutes, metrics.c.outcome.in_(_WORKED))
    query = query.where(*(metrics.c[key] == text for key, text in {"queue": queue, "name": name}.items() if text))

    def read(connection: Connection) -> tuple[int, Collection[Any]]:
        now = _current_minute(database, connection)
        first = now - now % minutes - (span.periods - 1) * minutes
        return first, connection.execute(query.where(metrics.c.minute.between(first, now))).all()

    first, rows = database.read(read)
    found = []
    for minute, on, of, outcome, runs, waited, ran, waits, run_times in rows:
        errors, failures = runs * (outcome != "DONE"), runs * (outcome == "FAIL")
        sums = Runs(runs, waited, ran, Histogram.load(waits), Histogram.load(run_times), errors, failures)
        found.append(PeriodRuns((minute - first) // minutes, on, of, sums))
    return found


def _merged(stored: str, added: Histogram) -> str:
    return Histogram.load(stored).add(added).dump()


def _current_minute(database: Database, connection: Connection) -> int:
    return int(connection.execute(select(database.now)).scalar_one() // 60)
