"""The bar of `queue:work --stop-when-empty`.

It takes the terminal's last row out of the scrolling region, so that the lines of any number of worker processes,
and whatever their jobs print, scroll by above it. It reads the backlog and the metrics' sums, and so costs
a job nothing.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

from artisan_py.application import Application
from artisan_py.console.output import terminal
from artisan_py.errors import DatabaseUnavailableError
from artisan_py.model.job import ALL_QUEUES
from artisan_py.wording import duration

LONG_BACKLOG = 50
_INTERVAL = 0.5
# Counting a million jobs takes a while, and must leave the database to the workers nearly all of the time.
_REST_FACTOR = 30
_SAVE_CURSOR, _RESTORE_CURSOR = "\x1b7", "\x1b8"


class _LastRow:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._lock = threading.Lock()
        self._row = 0
        self._is_closed = False

    def draw(self, done: int, left: int, seconds: float) -> None:
        columns, rows = os.get_terminal_size(self._stream.fileno())
        with self._lock:
            if self._is_closed or rows < 3:
                return
            # Down and up again scrolls the screen only if the cursor is on the row that is to be ours.
            making_room = "" if rows == self._row else f"{self._giving_back()}\x1bD\x1bM"
            self._row = rows
            line = describe(done, left, seconds, columns - 1)
            drawing = f"{_SAVE_CURSOR}\x1b[1;{rows - 1}r\x1b[{rows};1H\x1b[2K{line}{_RESTORE_CURSOR}"
            terminal.write(making_room + drawing, self._stream)

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._is_closed = True
            terminal.write(self._giving_back(), self._stream)

    def _giving_back(self) -> str:
        return f"{_SAVE_CURSOR}\x1b[r{_RESTORE_CURSOR}\x1b[J" if self._row else ""


def describe(done: int, left: int, seconds: float, width: int) -> str:
    share = done / (done + left)
    figures = f" {int(share * 100)}%  {done:,}/{done + left:,}"
    if done and left:
        figures += f"  about {duration(max(round(left * seconds / done), 1))} left"
    length = max(min(width - 50, 60), 10)
    filled = int(share * length)
    return f"  [{'=' * filled}{' ' * (length - filled)}]{figures}"[:width]


@contextmanager
def showing_progress(app: Application, queues: Sequence[str], runs_ended: Callable[[], int]) -> Iterator[None]:
    """Show a bar while the block runs, if the output is a terminal and the queues have a long backlog."""
    stream = terminal.stream()
    if not stream.isatty() or os.environ.get("TERM", "dumb") == "dumb" or app.database.in_memory:
        yield
        return
    row, ending = _LastRow(stream), threading.Event()

    def count() -> tuple[int, float]:
        started = time.monotonic()
        backlog = app.monitor.queues.backlog()
        ours = [one for one in backlog if not one.paused and (ALL_QUEUES in queues or one.name in queues)]
        return sum(one.size - one.delayed for one in ours), max(_INTERVAL, (time.monotonic() - started) * _REST_FACTOR)

    def follow() -> None:
        with suppress(OSError, DatabaseUnavailableError):
            (left, rest), shrunk, started = count(), 0, time.monotonic()
            while not ending.wait(rest):
                with suppress(DatabaseUnavailableError):
                    before, (left, rest) = left, count()
                    shrunk += max(before - left, 0)
                # Chains and jobs that dispatch jobs shrink no queue, and other workers' runs show only in that way.
                done = max(runs_ended(), shrunk)
                if done + left >= LONG_BACKLOG:
                    row.draw(done, left, time.monotonic() - started)

    threading.Thread(target=follow, name="artisan-progress", daemon=True).start()
    try:
        yield
    finally:
        ending.set()
        row.close()
