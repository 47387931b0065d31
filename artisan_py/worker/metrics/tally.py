"""The sums of the runs that a loop has ended. Only the loop changes them and they only grow, so they need no lock."""

import json
import mmap
import os
from collections import defaultdict
from typing import Any

from artisan_py.model.job import Claim
from artisan_py.model.outcome import Settlement
from artisan_py.worker.loop import Reporter

Row = tuple[str, str]
"""A queue and an outcome."""

_CELLS_A_ROW, _MOST_ROWS = 3, 2**20
# Only the pages that are touched take any room.
_SUMS_SIZE = 8 * _CELLS_A_ROW * _MOST_ROWS


class Tally:
    def __init__(self) -> None:
        self.sums: dict[Row, Any] = defaultdict(lambda: [0, 0.0, 0.0])
        """For each row its runs, the seconds that they waited and the seconds that they took."""

    def read(self) -> dict[Row, tuple[float, ...]]:
        return {row: tuple(sums) for row, sums in self.sums.copy().items()}


class SharedTally(Tally):
    """In a file that a child and its supervisor both map, so that it outlives the child.

    The sums come first, and behind them a line for each row that names it.
    """

    def __init__(self, descriptor: int) -> None:
        self._rows = self.sums = _SharedRows(descriptor)

    @staticmethod
    def make_room(descriptor: int) -> None:
        os.ftruncate(descriptor, _SUMS_SIZE)

    def read(self) -> dict[Row, tuple[float, ...]]:
        self._rows.catch_up()
        return super().read()


class _SharedRows(dict[Row, Any]):
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._end = descriptor, _SUMS_SIZE
        self._cells = memoryview(mmap.mmap(descriptor, _SUMS_SIZE)).cast("d")

    def __missing__(self, row: Row) -> Any:
        line = f"{json.dumps(row)}\n".encode()
        zeros = bytes(8 * _CELLS_A_ROW)
        try:
            # The cells are written out first, since touching a hole in a mapped file on a full disk is a SIGBUS.
            has_room = len(self) < _MOST_ROWS and self._write(zeros, len(self) * len(zeros))
            if has_room and self._write(line, self._end):
                return self._add(row, len(line))
        except OSError:
            pass  # A full disk must not keep jobs from being worked.
        return [0, 0.0, 0.0]

    def catch_up(self) -> None:
        added = os.pread(self._descriptor, os.fstat(self._descriptor).st_size - self._end, self._end)
        for line in added.split(b"\n")[:-1]:
            queue, outcome = json.loads(line)
            self._add((queue, outcome), len(line) + 1)

    def _write(self, data: bytes, offset: int) -> bool:
        return os.pwrite(self._descriptor, data, offset) == len(data)

    def _add(self, row: Row, line_length: int) -> Any:
        start = len(self) * _CELLS_A_ROW
        self._end += line_length
        return self.setdefault(row, self._cells[start : start + _CELLS_A_ROW])


class Collector:
    """A reporter that counts, and passes everything on to another."""

    def __init__(self, tally: Tally, reporter: Reporter) -> None:
        self._sums, self._reporter = tally.sums, reporter

    def started(self, claims: list[Claim]) -> None:
        self._reporter.started(claims)

    def ended(self, settlement: Settlement, seconds: float | None) -> None:
        claim = settlement.claim
        # Carrying out a verdict is no run. The supervisor has counted the one that was killed.
        if seconds is not None or claim.verdict is None:
            # `_value_` is a plain attribute. `value` and an enum's hash would each cost a call.
            sums = self._sums[claim.queue, settlement.outcome._value_]
            sums[1] += claim.started_at - claim.available_at
            sums[2] += seconds or 0.0
            sums[0] += 1.0
        self._reporter.ended(settlement, seconds)

    def flush(self) -> None:
        self._reporter.flush()
