"""On a virtual machine, other guests may take the cores away in the middle of a measurement."""

import time
from collections.abc import Callable
from typing import TypeVar

import psutil

T = TypeVar("T")

MOST_STOLEN = 0.02
ATTEMPTS = 3


class Host:
    def __init__(self) -> None:
        self.measurements = self.repeated = self.disturbed = 0

    def undisturbed(self, measure: Callable[[], T]) -> T:
        """The first result for which little time was stolen, or else the one with the least. Its value has no say."""
        attempts: list[tuple[float, T]] = []
        while len(attempts) < ATTEMPTS and all(share > MOST_STOLEN for share, _ in attempts):
            stolen, started = _stolen_seconds(), time.monotonic()
            result = measure()
            attempts.append(((_stolen_seconds() - stolen) / (time.monotonic() - started), result))
        share, result = min(attempts, key=lambda attempt: attempt[0])
        self.measurements += 1
        self.repeated += len(attempts) > 1
        self.disturbed += share > MOST_STOLEN
        return result


def _stolen_seconds() -> float:
    """Of the average core. Only Linux tells."""
    return getattr(psutil.cpu_times(), "steal", 0.0) / psutil.cpu_count()
