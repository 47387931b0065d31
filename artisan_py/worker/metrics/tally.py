"""The sums of the runs that a loop has ended. Only the loop changes them and they only grow, so they need no lock."""

import json
import mmap
import os
from array import array
from bisect import bisect
from collections import defaultdict
from typing import Any

from artisan_py.model.histogram import BOUNDS, BUCKETS, Histogram
from artisan_py.model.outcome import Settlement
from artisan_py.storage.reports.metrics import CANCELLED, Row, Runs
from artisan_py.worker.turn import Reporter

_WAITS, _RUN_TIMES, _CELLS_A_ROW = 3, 3 + BUCKETS, 3 + 2 * BUCKETS
_MOST_ROWS, _EMPTY_ROW = 2**14, bytes(8 * _CELLS_A_ROW)
# Only the pages that are touched take any room.
_SUMS_SIZE = len(_EMPTY_ROW) * _MOST_ROWS


class Tally:
    def __init__(self) -> None:
        self.sums: dict[Row, Any] = defaultdict(_cells)
        """For each row its runs, the seconds that they waited and took, and the buckets of both."""
        self._seen: dict[Row, list[float]] = defaultdict(_cells)

    def take_news(self) -> dict[Row, Runs]:
        """The runs that were counted since the last call."""
        news = {}
        for row, cells in self.sums.copy().items():
            if cells[0] != (seen := self._seen[row])[0]:
                self._seen[row] = cells.tolist()
                added = [now - then for now, then in zip(self._seen[row], seen, strict=True)]
                waits, run_times = map(Histogram.of_counts, (added[_WAITS:_RUN_TIMES], added[_RUN_TIMES:]))
                news[row] = Runs(int(added[0]), max(added[1], 0.0), max(added[2], 0.0), waits, run_times)
        return news


class SharedTally(Tally):
    """In a file that a child and its supervisor both map, so that it outlives the child.

    The sums come first, and behind them a line for each row that names it.
    """

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._rows = self.sums = _SharedRows(descriptor)

    @staticmethod
    def make_room(descriptor: int) -> None:
        os.ftruncate(descriptor, _SUMS_SIZE)

    def take_news(self) -> dict[Row, Runs]:
        self._rows.catch_up()
        return super().take_news()


class _SharedRows(dict[Row, Any]):
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._end = descriptor, _SUMS_SIZE
        self._cells = memoryview(mmap.mmap(descriptor, _SUMS_SIZE)).cast("d")

    def __missing__(self, row: Row) -> Any:
        line = f"{json.dumps(row)}\n".encode()
        try:
            # The cells are written out first, since touching a hole in a mapped file on a full disk is a SIGBUS.
            has_room = len(self) < _MOST_ROWS and self._write(_EMPTY_ROW, len(self) * len(_EMPTY_ROW))
            if has_room and self._write(line, self._end):
                return self._add(row, len(line))
        except OSError:
            pass  # A full disk must not keep jobs from being worked.
        return _cells()

    def catch_up(self) -> None:
        added = os.pread(self._descriptor, os.fstat(self._descriptor).st_size - self._end, self._end)
        for line in added.split(b"\n")[:-1]:
            self._add(tuple(json.loads(line)), len(line) + 1)

    def _write(self, data: bytes, offset: int) -> bool:
        return os.pwrite(self._descriptor, data, offset) == len(data)

    def _add(self, row: Row, line_length: int) -> Any:
        start = len(self) * _CELLS_A_ROW
        self._end += line_length
        return self.setdefault(row, self._cells[start : start + _CELLS_A_ROW])


class Collector:
    """A reporter that counts, and passes everything on to another."""

    def __init__(self, tally: Tally, reporter: Reporter) -> None:
        self._sums, self._ended = tally.sums, reporter.ended
        self.started, self.flush = reporter.started, reporter.flush

    def ended(self, settlement: Settlement, seconds: float | None) -> None:
        claim = settlement.claim
        # Carrying out a verdict is no run. The supervisor has counted the one that was killed.
        if seconds is not None or claim.verdict is None:
            # `_value_` is a plain attribute. `value` and an enum's hash would each cost a call.
            outcome = CANCELLED if settlement.failure and settlement.is_cancelled else settlement.outcome._value_
            sums = self._sums[claim.queue, claim.name, outcome]
            waited, ran = claim.started_at - claim.available_at, seconds or 0.0
            sums[_WAITS + bisect(BOUNDS, waited)] += 1.0
            sums[_RUN_TIMES + bisect(BOUNDS, ran)] += 1.0
            sums[1] += waited
            sums[2] += ran
            sums[0] += 1.0
        self._ended(settlement, seconds)


def _cells() -> Any:
    return array("d", _EMPTY_ROW)
