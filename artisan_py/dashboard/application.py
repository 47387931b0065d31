"""Where the pages get the application and its counts."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import cached_property
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from artisan_py import runtime
from artisan_py.application import Application
from artisan_py.dashboard import rendering
from artisan_py.errors import DiscoveryError
from artisan_py.monitor.queues import Counts

_OLDEST_GIVEN = 90.0
# A reading is kept for this many times as long as it took, which bounds the load that viewers put on the database.
_REST_FACTOR = 10
_LONGEST_REST = 30.0


class Recent:
    """A slow reading that all viewers share. While a new one takes long, they get the one before."""

    def __init__(self, read: Callable[[], Counts], patience: float = 0.1) -> None:
        self._read, self._patience = read, patience
        self._lock = threading.Lock()
        self._reading: Future[tuple[Counts, float]] | None = None
        self._last: tuple[Counts, float] | None = None
        self._expires_at = 0.0

    def at_hand(self) -> tuple[Counts, float] | None:
        """A reading and its age in seconds, or None if there is no recent one yet."""
        reading = self._current()
        found = reading.result() if wait([reading], self._patience).done else self._last
        if found is None or (age := time.monotonic() - found[1]) > _OLDEST_GIVEN:
            return None
        return found[0], age

    def get(self) -> Counts:
        return (self.at_hand() or self._current().result())[0]

    def expire(self) -> None:
        """After a change, which whoever made it expects to see."""
        with self._lock:
            self._reading = None

    def _current(self) -> Future[tuple[Counts, float]]:
        with self._lock:
            if self._reading is None or (self._reading.done() and time.monotonic() >= self._expires_at):
                self._reading = Future()
                threading.Thread(target=self._take, args=[self._reading], name="artisan-counts", daemon=True).start()
            return self._reading

    def _take(self, reading: Future[tuple[Counts, float]]) -> None:
        started = time.monotonic()
        try:
            value = self._read()
        except Exception as error:
            reading.set_exception(error)
            return
        now = time.monotonic()
        with self._lock:
            if reading is self._reading:
                self._last = value, now
                self._expires_at = now + min((now - started) * _REST_FACTOR, _LONGEST_REST)
            reading.set_result((value, now))


class Source:
    def __init__(self) -> None:
        self.counts = Recent(lambda: self.app.monitor.queues.count())

    @cached_property
    def app(self) -> Application:
        """Without the project's code, so that the queues can be seen and steered while that is broken."""
        return runtime.unbooted()

    def booted(self) -> Application:
        try:
            return runtime.application()
        except (Exception, SystemExit) as error:
            raise DiscoveryError(f"The project's code cannot be loaded. {type(error).__name__}: {error}") from error

    def render(self, request: Request, template: str, status: int = 200, **values: Any) -> Response:
        """With what every page warns of."""
        return rendering.render(request, template, status, lock=self.app.monitor.write_lock(), **values)
