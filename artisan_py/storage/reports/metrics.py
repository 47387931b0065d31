"""Per-minute sums of the runs that workers ended, kept for a day, and totals that are kept for good."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, select

from artisan_py.model.outcome import Outcome
from artisan_py.storage.backends.statements import constant
from artisan_py.storage.database import Database

KILLED = "KILLED"
"""The outcome of a run that ended its process. Only the job's own code can tell later whether it is retried."""

# The totals are the rows of this minute, which is never pruned, so that Prometheus's counters only ever grow.
_ALL_TIME = 0
_KEPT_MINUTES = 25 * 60
_SUMS = ("runs", "wait_seconds", "run_seconds")
# A run that was released or skipped may never have entered `handle`, and would only dilute the averages.
_WORKED = (Outcome.DONE.value, Outcome.RETRY.value, Outcome.FAIL.value, KILLED)


class Sums(NamedTuple):
    runs: int
    wait_seconds: float
    run_seconds: float


class Period(NamedTuple):
    """The runs that ended in some minutes. `errors` are those that raised or were killed, retried or not."""

    done: int = 0
    errors: int = 0
    wait_seconds: float = 0.0
    run_seconds: float = 0.0

    @property
    def runs(self) -> int:
        return self.done + self.errors

    @property
    def mean_wait(self) -> float | None:
        return self.wait_seconds / self.runs if self.runs else None

    @property
    def mean_run(self) -> float | None:
        return self.run_seconds / self.runs if self.runs else None

    @classmethod
    def combined(cls, periods: list["Period"]) -> "Period":
        return cls._make(map(sum, zip(cls(), *periods, strict=True)))


def record(database: Database, sums: Mapping[tuple[str, str], Sums]) -> None:
    """Add to the current minute and to the totals, by queue and outcome, and prune."""
    metrics = database.tables.queue_metrics
    adding = database.backend.upsert(metrics)
    adding = adding.on_conflict_do_update(
        index_elements=["minute", "queue", "outcome"],
        set_={name: metrics.c[name] + adding.excluded[name] for name in _SUMS},
    )

    def write(connection: Connection) -> None:
        current = _current_minute(database, connection)
        # In one order for all workers, so that two of them cannot deadlock.
        rows = [
            {"minute": minute, "queue": queue, "outcome": outcome, **added._asdict()}
            for minute in (_ALL_TIME, current)
            for (queue, outcome), added in sorted(sums.items())
        ]
        connection.execute(adding, rows)
        connection.execute(delete(metrics).where(metrics.c.minute.between(_ALL_TIME + 1, current - _KEPT_MINUTES)))

    database.write(write)


def totals(database: Database) -> dict[tuple[str, str], Sums]:
    metrics = database.tables.queue_metrics
    query = select(metrics.c.queue, metrics.c.outcome, *(metrics.c[name] for name in _SUMS))
    rows = database.read(lambda connection: connection.execute(query.where(metrics.c.minute == _ALL_TIME)).all())
    return {(queue, outcome): Sums(*sums) for queue, outcome, *sums in rows}


def history(database: Database, periods: int, minutes_each: int = 1, queue: str | None = None) -> list[Period]:
    """Oldest first. The last period ends with the current minute."""
    metrics = database.tables.queue_metrics

    def read(connection: Connection) -> list[Period]:
        first = _current_minute(database, connection) - periods * minutes_each + 1
        number = (metrics.c.minute - constant(first)) // constant(minutes_each)
        done = func.sum(metrics.c.runs).filter(metrics.c.outcome == Outcome.DONE.value)
        query = select(number, done, *(func.sum(metrics.c[name]) for name in _SUMS)).group_by(number)
        query = query.where(metrics.c.minute >= first, metrics.c.outcome.in_(_WORKED))
        found = {
            index: Period(int(succeeded or 0), int(runs) - int(succeeded or 0), waited, ran)
            for index, succeeded, runs, waited, ran in connection.execute(
                query.where(metrics.c.queue == queue) if queue else query
            )
        }
        return [found.get(index, Period()) for index in range(periods)]

    return database.read(read)


def _current_minute(database: Database, connection: Connection) -> int:
    return int(connection.execute(select(database.now)).scalar_one() // 60)
