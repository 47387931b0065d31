"""On a virtual machine, other guests may take the cores away in the middle of a measurement."""

import time
from collections.abc import Callable
from typing import TypeVar

import psutil

T = TypeVar("T")

MOST_STOLEN = 0.02
ATTEMPTS = 3
_PATIENCE = 1200  # seconds


class Host:
    def __init__(self) -> None:
        self.measurements = self.repeated = self.disturbed = 0
        self._patience = _PATIENCE

    def undisturbed(self, measure: Callable[[], T]) -> T:
        """The first result for which little time was stolen, or else the one with the least. Its value has no say."""
        attempts = [_with_stolen_share(measure)]
        while attempts[-1][0] > MOST_STOLEN and len(attempts) < ATTEMPTS and self._wait_for_calm():
            attempts.append(_with_stolen_share(measure))
        share, result = min(attempts, key=lambda attempt: attempt[0])
        self.measurements += 1
        self.repeated += len(attempts) > 1
        self.disturbed += share > MOST_STOLEN
        return result

    def _wait_for_calm(self) -> bool:
        """False once the run has waited for too long in all."""
        while self._patience > 0 and _with_stolen_share(_doze)[0] > MOST_STOLEN / 4:
            self._patience -= 1
        return self._patience > 0


def _doze() -> None:
    """For a second. Time is only stolen from a core that wants to run."""
    for _ in range(200):
        time.sleep(0.005)


def _with_stolen_share(action: Callable[[], T]) -> tuple[float, T]:
    stolen, started = _stolen_seconds(), time.monotonic()
    result = action()
    return (_stolen_seconds() - stolen) / (time.monotonic() - started), result


def _stolen_seconds() -> float:
    """Of the average core. Only Linux tells."""
    return getattr(psutil.cpu_times(), "steal", 0.0) / psutil.cpu_count()
