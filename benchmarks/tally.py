"""Which jobs ran and when, as `programs/stamps.py` notes it."""

from array import array
from itertools import pairwise
from pathlib import Path

from benchmarks.errors import BenchmarkError


class Tally:
    """Processes map the files as they start, so a new tally is for new processes."""

    def __init__(self, folder: Path, size: int) -> None:
        self._times, self._runs = folder / "tally.times", folder / "tally.runs"
        self._times.write_bytes(bytes(8 * size))
        self._runs.write_bytes(bytes(size))

    def clear(self) -> None:
        """In place, so that running processes keep their mapping."""
        with self._runs.open("r+b") as file:
            file.write(bytes(self._runs.stat().st_size))

    def missing(self) -> int:
        return self._runs.read_bytes().count(0)

    def require_each_once(self) -> None:
        runs = self._runs.read_bytes()
        if wrong := len(runs) - runs.count(1):
            raise BenchmarkError(f"{wrong} of {len(runs)} jobs did not run exactly once.")

    def times(self) -> list[float]:
        """By job number, on the monotonic clock, which the processes of one machine share."""
        self.require_each_once()
        return array("d", self._times.read_bytes()).tolist()

    def require_order(self) -> None:
        """For jobs that stamp their start and their end, this also shows that no two overlapped."""
        if wrong := sum(later < earlier for earlier, later in pairwise(self.times())):
            raise BenchmarkError(f"{wrong} jobs started out of order, or before the last one had ended.")

    def span(self) -> float:
        times = self.times()
        return max(times) - min(times)
