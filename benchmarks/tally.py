"""Which jobs ran and when, as `programs/stamps.py` notes it."""

from array import array
from itertools import pairwise
from pathlib import Path

from benchmarks.errors import BenchmarkError

_CAPACITY = 2**24  # The files are sparse.


class Tally:
    def __init__(self, folder: Path) -> None:
        self._times, self._runs, self._size = folder / "tally.times", folder / "tally.runs", 0
        for path, size in ((self._times, 8 * _CAPACITY), (self._runs, _CAPACITY)):
            with path.open("wb") as file:
                file.truncate(size)

    def expect(self, stamps: int) -> None:
        """Starts afresh, in place, so that running processes keep their mapping."""
        self._size = stamps
        with self._runs.open("r+b") as file:
            file.write(bytes(stamps))

    def missing(self) -> int:
        return _head(self._runs, self._size).count(0)

    def times(self) -> list[float]:
        """By job number, on the monotonic clock, which the processes of one machine share."""
        if wrong := self._size - _head(self._runs, self._size).count(1):
            raise BenchmarkError(f"{wrong} of {self._size} jobs did not run exactly once.")
        return array("d", _head(self._times, 8 * self._size)).tolist()

    def require_order(self) -> None:
        """For jobs that stamp their start and their end, this also shows that no two overlapped."""
        if wrong := sum(later < earlier for earlier, later in pairwise(self.times())):
            raise BenchmarkError(f"{wrong} jobs started out of order, or before the last one had ended.")

    def span(self) -> float:
        times = self.times()
        return max(times) - min(times)


def _head(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)
