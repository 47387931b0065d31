"""The one thing that every side's job does: note in shared memory that it ran, and when. `Tally` reads it."""

import mmap
import threading
import time


def _shared(name: str) -> memoryview:
    with open(name, "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0))


_times, _runs = _shared("tally.times").cast("d"), _shared("tally.runs")
_place, _taking_a_place = 0, threading.Lock()


def stamp(number: int) -> None:
    _times[number] = time.monotonic()
    _runs[number] += 1


def stamp_next() -> None:
    """For a caller that has no number: its place among this process's callers, since the tally began afresh."""
    global _place
    with _taking_a_place:
        _place = _place + 1 if _runs[0] else 0
        stamp(_place)
