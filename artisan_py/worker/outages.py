"""Backing off while the database is away, with one log line at each end of it."""

import logging
import random

logger = logging.getLogger("artisan_py.worker")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class Outage:
    def __init__(self) -> None:
        self.failures = 0
        self._logged = False

    def note(self, error: Exception, *, quietly: bool = False) -> float:
        """Count a failure, and say how long to pause before the next try."""
        self.failures += 1
        if not self._logged and not quietly:
            self._logged = True
            logger.warning("%s The worker keeps trying.", str(error).rstrip(".") + ".")
        return min(_FIRST_PAUSE * 2.0 ** min(self.failures - 1, 10), _LONGEST_PAUSE) * random.uniform(0.7, 1)

    def end(self) -> None:
        if self._logged:
            logger.warning("The database is back.")
        self.failures, self._logged = 0, False
