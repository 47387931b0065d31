"""Slows down whoever guesses at the password, and logs it."""

import logging
import time
from typing import NamedTuple

logger = logging.getLogger("artisan_py.dashboard")

FREE_GUESSES, PAUSE = 5, 2
_FORGIVEN_AFTER = 600
_MOST_REMEMBERED = 10_000


class _Misses(NamedTuple):
    number: int = 0
    latest: float = 0.0


class Guesses:
    """After a few wrong passwords, an address has one guess for each pause. Only the event loop's thread uses it."""

    def __init__(self) -> None:
        self._misses: dict[str, _Misses] = {}
        self._welcome: dict[str, None] = {}

    def must_wait(self, address: str, browser: str) -> bool:
        """A browser that has given the password is spared, since behind a proxy it shares the guesser's address."""
        misses = self._misses.get(address, _Misses())
        is_held_up = misses.number >= FREE_GUESSES and time.monotonic() < misses.latest + PAUSE
        return is_held_up and browser not in self._welcome

    def note_right(self, browser: str) -> None:
        if browser:
            self._welcome[browser] = self._welcome.pop(browser, None)
            _trim(self._welcome)

    def note_wrong(self, address: str, browser: str) -> None:
        self._welcome.pop(browser, None)
        before, now = self._misses.pop(address, _Misses()), time.monotonic()
        number = before.number + 1 if now - before.latest < _FORGIVEN_AFTER else 1
        self._misses[address] = _Misses(number, now)
        _trim(self._misses)
        slowed = f" It now gets one guess in {PAUSE} s." if number >= FREE_GUESSES else ""
        logger.warning("Wrong dashboard password number %s from %a.%s", number, address, slowed)


def _trim(remembered: dict[str, _Misses] | dict[str, None]) -> None:
    if len(remembered) > _MOST_REMEMBERED:
        del remembered[next(iter(remembered))]
