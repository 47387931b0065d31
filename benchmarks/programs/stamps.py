"""The one thing that every side's job does: note in shared memory that it ran, and when. `Tally` reads it."""

import mmap
import time


def _shared(name: str) -> memoryview:
    with open(name, "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0))


_times, _runs = _shared("tally.times").cast("d"), _shared("tally.runs")


def stamp(number: int) -> None:
    _times[number] = time.monotonic()
    _runs[number] += 1
