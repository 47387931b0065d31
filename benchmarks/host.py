"""On a virtual machine, other guests may take the cores away in the middle of a measurement."""

import time
from collections.abc import Callable
from typing import TypeVar

import psutil

T = TypeVar("T")

MOST_STOLEN = 0.02
_PATIENCE = 60  # Seconds that a whole run may spend on repeats.


class Host:
    def __init__(self) -> None:
        self.measurements = self.repeated = self.disturbed = 0
        self._patience: float = _PATIENCE

    def undisturbed(self, measure: Callable[[], T]) -> T:
        """The first result if little time was stolen, or else the calmer of two. Its value has no say."""
        attempts = [_with_stolen_share(measure)]
        if attempts[0][0] > MOST_STOLEN and self._patience > 0:
            started = time.monotonic()
            attempts.append(_with_stolen_share(measure))
            self._patience -= time.monotonic() - started
        share, result = min(attempts, key=lambda attempt: attempt[0])
        self.measurements += 1
        self.repeated += len(attempts) > 1
        self.disturbed += share > MOST_STOLEN
        return result


def _with_stolen_share(action: Callable[[], T]) -> tuple[float, T]:
    stolen, started = _stolen_seconds(), time.monotonic()
    result = action()
    return (_stolen_seconds() - stolen) / (time.monotonic() - started), result


def _stolen_seconds() -> float:
    """Of the average core. Only Linux tells."""
    return getattr(psutil.cpu_times(), "steal", 0.0) / psutil.cpu_count()
