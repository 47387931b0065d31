"""Stores what a worker's loops have counted. Under a supervisor only that writes, so a kill cannot lose a sum."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from artisan_py.errors import DatabaseUnavailableError
from artisan_py.model.histogram import Histogram
from artisan_py.model.outcome import CANCELLED, Outcome, Settlement
from artisan_py.storage.database import Database
from artisan_py.storage.reports import metrics
from artisan_py.storage.reports.metrics import Row, Runs
from artisan_py.worker.metrics.tally import Collector, Tally
from artisan_py.worker.turn import Reporter

logger = logging.getLogger("artisan_py.worker")

_WRITE_INTERVAL = 3.0
_PARTING_PATIENCE = 2.0


class MetricsRecorder:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()  # Never held while the database is asked.
        self._tallies: list[Tally] = []
        self._unwritten: dict[Row, Runs] = {}
        self._cut_short: list[tuple[Settlement, float]] = []
        self._runs = 0

    def collector(self, reporter: Reporter) -> Reporter:
        """The reporter for a loop in this process."""
        self.follow(tally := Tally())
        return Collector(tally, reporter)

    def follow(self, tally: Tally) -> None:
        with self._lock:
            self._tallies.append(tally)

    def part_with(self, tally: Tally) -> None:
        with self._lock:
            self._gather()
            self._tallies.remove(tally)

    def count_cut_short(self, settlement: Settlement, ended_at: float) -> None:
        """A run whose process ended under it, at this time on the monotonic clock."""
        self._cut_short.append((settlement, ended_at))

    def runs_ended(self) -> int:
        """Without those that were released, which got their jobs no further."""
        with self._lock:
            self._gather()
            return self._runs

    def write(self) -> None:
        """A write that fails loses nothing."""
        taken: dict[Row, Runs] = {}
        try:
            self._time_cut_short_runs()
            with self._lock:
                self._gather()
                taken, self._unwritten = self._unwritten, {}
            if taken:
                metrics.record(self._database, taken)
            return
        except DatabaseUnavailableError:
            pass  # The loop reports it.
        except Exception as error:
            logger.warning("Writing the queue's metrics failed, and will be tried again: %s", error)
        with self._lock:
            for row, runs in taken.items():
                self._unwritten.setdefault(row, Runs()).add(runs)

    def _time_cut_short_runs(self) -> None:
        while self._cut_short:
            # A claim's times are on the database's clock.
            offset = self._database.current_time() - time.monotonic()
            settlement, ended_at = self._cut_short.pop()
            claim = settlement.claim
            waited, ran = claim.started_at - claim.available_at, ended_at + offset - claim.started_at
            run = Runs(1, max(waited, 0.0), max(ran, 0.0), Histogram.of(waited), Histogram.of(ran))
            with self._lock:
                self._count((claim.queue, claim.name, _outcome_of(settlement)), run)

    def _gather(self) -> None:
        for tally in self._tallies:
            for row, runs in tally.take_news().items():
                self._count(row, runs)

    def _count(self, row: Row, runs: Runs) -> None:
        self._unwritten.setdefault(row, Runs()).add(runs)
        if row[2] != Outcome.RELEASED.value:
            self._runs += runs.runs


def _outcome_of(cut_short: Settlement) -> str:
    if cut_short.verdict == CANCELLED.dump():
        return metrics.CANCELLED
    return metrics.KILLED if cut_short.crashed or cut_short.verdict else cut_short.outcome.value


@contextmanager
def recording(database: Database, interval: float = _WRITE_INTERVAL) -> Iterator[MetricsRecorder]:
    """The recorder's sums are written every `interval` seconds, and at the end."""
    recorder, ending = MetricsRecorder(database), threading.Event()

    def keep_writing() -> None:
        while not ending.wait(interval):
            recorder.write()
        recorder.write()

    writer = threading.Thread(target=keep_writing, name="artisan-metrics", daemon=True)
    # A database in memory has one connection, which a second thread must not use.
    if not database.in_memory:
        writer.start()
    try:
        yield recorder
    finally:
        ending.set()
        if database.in_memory:
            recorder.write()
        else:
            writer.join(_PARTING_PATIENCE)
