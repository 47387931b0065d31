"""Notices a step of the upkeep that keeps failing, for the log and for `queue:health`."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from artisan_py.errors import DatabaseUnavailableError
from artisan_py.worker.connection import REMINDER_INTERVAL

logger = logging.getLogger("artisan_py.worker")

PATIENCE = 10.0


@dataclass
class _Streak:
    since: float
    is_lasting: bool = False
    log_at: float = 0.0


class FailingSteps:
    def __init__(self, is_outage_reported: Callable[[], bool]) -> None:
        self._is_outage_reported = is_outage_reported
        self._streaks: dict[str, _Streak] = {}

    def lasting(self) -> str | None:
        """The name of a step that keeps failing."""
        return next((name for name, streak in self._streaks.copy().items() if streak.is_lasting), None)

    def attempt(self, name: str, step: Callable[[], object]) -> bool:
        """Says whether the step worked."""
        try:
            step()
        except Exception as error:
            self._note(name, error)
            return False
        self._streaks.pop(name, None)
        return True

    def _note(self, name: str, error: Exception) -> None:
        now, is_unavailable = time.monotonic(), isinstance(error, DatabaseUnavailableError)
        if is_unavailable and self._is_outage_reported():
            self._streaks.pop(name, None)
            return
        streak = self._streaks.setdefault(name, _Streak(now))
        streak.is_lasting = now - streak.since >= PATIENCE
        if now >= streak.log_at and (streak.is_lasting or not is_unavailable):
            streak.log_at = now + REMINDER_INTERVAL
            details = None if is_unavailable else error
            logger.error("The worker's %s fails, and will be tried again: %s", name, error, exc_info=details)
