"""Counts the runs that a loop ends. The loop only adds to sums in memory, and a thread writes them."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from artisan_py.database import metrics
from artisan_py.database.database import Database
from artisan_py.database.records import Claim, Settlement
from artisan_py.errors import DatabaseUnavailableError
from artisan_py.worker.loop import Reporter

logger = logging.getLogger("artisan_py.worker")

_WRITE_INTERVAL = 3.0
_PARTING_PATIENCE = 2.0


class Collector:
    """A reporter that counts, and passes everything on to another."""

    def __init__(self, database: Database, reporter: Reporter) -> None:
        self._database, self._reporter = database, reporter
        # Only the loop changes these sums, and they only grow. The writer stores what was added since it last
        # looked, so the two need no lock, and a write that fails loses nothing.
        self._sums: defaultdict[tuple[str, str], list[float]] = defaultdict(lambda: [0, 0.0, 0.0])
        self._written: dict[tuple[str, str], tuple[float, ...]] = {}

    def started(self, claim: Claim) -> None:
        self._reporter.started(claim)

    def ended(self, settlement: Settlement, seconds: float | None) -> None:
        claim = settlement.claim
        # `_value_` is a plain attribute. `value` and an enum's hash would each cost a call.
        sums = self._sums[claim.queue, settlement.outcome._value_]
        sums[1] += claim.started_at - claim.available_at
        sums[2] += seconds or 0.0
        sums[0] += 1
        self._reporter.ended(settlement, seconds)

    def flush(self) -> None:
        self._reporter.flush()

    def write(self) -> None:
        current = {key: tuple(sums) for key, sums in self._sums.copy().items()}
        added = {}
        for key, sums in current.items():
            runs, waited, ran = (now - then for now, then in zip(sums, self._written.get(key, (0, 0, 0)), strict=True))
            if runs:
                added[key] = metrics.Sums(int(runs), max(waited, 0.0), ran)
        try:
            if added:
                metrics.record(self._database, added)
                self._written |= {key: current[key] for key in added}
        except DatabaseUnavailableError:
            pass  # The loop reports it.
        except Exception as error:
            logger.warning("Writing the queue's metrics failed, and will be tried again: %s", error)


@contextmanager
def collecting(database: Database, reporter: Reporter, interval: float = _WRITE_INTERVAL) -> Iterator[Reporter]:
    """Gives the reporter to hand to a loop. Its sums are written every `interval` seconds, and at the end."""
    collector, ending = Collector(database, reporter), threading.Event()

    def keep_writing() -> None:
        while not ending.wait(interval):
            collector.write()
        collector.write()

    writer = threading.Thread(target=keep_writing, name="artisan-metrics", daemon=True)
    # A database in memory has one connection, which a second thread must not use.
    if not database.in_memory:
        writer.start()
    try:
        yield collector
    finally:
        ending.set()
        if database.in_memory:
            collector.write()
        else:
            writer.join(_PARTING_PATIENCE)
