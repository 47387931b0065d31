"""What a worker's loop and its supervisor tell each other, in shared memory.

It can be read while the loop's process is stuck in C code, and after it has died.
"""

import math
import mmap
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from artisan_py.model.outcome import CANCELLED, Verdict
from artisan_py.worker.options import Stop

_JOB, _DEADLINE, _TIMEOUT, _THREAD, _FLAGS, _CANCELLED_JOB, _CANCELLED_AT, _ON_LOOP = range(8)
_SLOT_SIZE = 8
_HEADER_SIZE = 12
_LOOP_SILENCE = 10.0
_CANCEL_GRACE = 1.0  # An async job is cancelled first, and gets this long to unwind.

IS_ASYNC, HOLDS_KEY, FINISHED, INTERRUPTED, _COMMITTING = 1, 2, 4, 8, 16


class _Cell:
    def __init__(self, index: int) -> None:
        self._index = index

    def __get__(self, board: "Board", owner: object = None) -> float:
        value: float = board.cells[self._index]
        return value

    def __set__(self, board: "Board", value: float) -> None:
        board.cells[self._index] = value


class Reading(NamedTuple):
    """A busy slot, as seen from outside."""

    slot: "Slot"
    job_id: int
    deadline: float
    timeout: float
    thread: int
    flags: int
    cancelled_at: float | None
    on_loop: bool

    @property
    def due(self) -> float:
        """When the job should have stopped."""
        return self.deadline if self.cancelled_at is None else min(self.deadline, self.cancelled_at)

    @property
    def is_running(self) -> bool:
        """If not, it only waits for the loop."""
        return not (self.flags & FINISHED and self.deadline == math.inf)

    def is_overdue(self, now: float) -> bool:
        return now > self.due + (_CANCEL_GRACE if self.flags & IS_ASYNC else 0)

    def verdict(self, stack: str = "") -> Verdict:
        return CANCELLED if self.cancelled_at is not None else timed_out(self.timeout, stack)


def timed_out(timeout: float, stack: str = "") -> Verdict:
    return Verdict("timeout", f"The job timed out after {timeout:g} s.", stack)


class Slot:
    """Room for one running job."""

    __slots__ = ("_cells",)

    def __init__(self, cells: Any) -> None:
        self._cells = cells

    def occupy(self, job_id: int) -> None:
        self._cells[_JOB] = job_id

    def start(self, timeout: float, flags: int, now: float) -> None:
        cells = self._cells
        cells[_TIMEOUT], cells[_THREAD], cells[_FLAGS] = timeout or math.inf, threading.get_ident(), flags
        cells[_DEADLINE] = now + cells[_TIMEOUT]

    def restart(self) -> None:
        self._cells[_DEADLINE] = time.monotonic() + self._cells[_TIMEOUT]

    def finish(self) -> Verdict | None:
        """The job's own code is over. Says why the run must not count, if it overran or was cancelled."""
        cells = self._cells
        cells[_FLAGS] = int(cells[_FLAGS]) & IS_ASYNC | FINISHED
        if cells[_CANCELLED_JOB] == cells[_JOB]:
            return CANCELLED
        return timed_out(cells[_TIMEOUT]) if time.monotonic() > cells[_DEADLINE] else None

    @contextmanager
    def committing(self) -> Iterator[None]:
        """A job that has finished may still wait long for a lock, so a cancellation counts again meanwhile."""
        flags = self._cells[_FLAGS]
        self._cells[_FLAGS] = int(flags) | _COMMITTING
        try:
            yield
        finally:
            self._cells[_FLAGS] = flags

    def stop(self) -> None:
        self._cells[_DEADLINE] = math.inf

    def vacate(self) -> None:
        self._cells[_JOB] = self._cells[_CANCELLED_JOB] = 0

    @contextmanager
    def paused(self) -> Iterator[None]:
        cells = self._cells
        job_id, left = cells[_JOB], cells[_DEADLINE] - time.monotonic()
        cells[_DEADLINE] = math.inf
        try:
            yield
        finally:
            # Of two overlapping pauses, the later found the clock stopped and leaves it to the earlier.
            if cells[_JOB] == job_id and left != math.inf:
                cells[_DEADLINE] = time.monotonic() + left

    def cancel(self, job_id: int) -> None:
        if self._cells[_CANCELLED_JOB] != job_id:
            self._cells[_CANCELLED_AT] = time.monotonic()
            self._cells[_CANCELLED_JOB] = job_id
        if self._cells[_JOB] != job_id:
            # It has just ended, and the mark would hit its next run in this slot.
            self._cells[_CANCELLED_JOB] = 0

    def set_on_loop(self, is_on_loop: bool) -> None:
        """Whether the event loop is running this slot's job right now."""
        self._cells[_ON_LOOP] = is_on_loop

    def extend(self, seconds: float) -> None:
        self._cells[_DEADLINE] += seconds

    def note_interruption(self) -> None:
        self._cells[_FLAGS] = int(self._cells[_FLAGS]) | INTERRUPTED

    def follow(self, thread: int) -> None:
        """The job's code is now to be found in this thread."""
        self._cells[_THREAD] = thread

    @contextmanager
    def following(self, thread: int) -> Iterator[None]:
        before, self._cells[_THREAD] = self._cells[_THREAD], thread
        try:
            yield
        finally:
            self._cells[_THREAD] = before

    def read(self) -> Reading | None:
        job_id = self._cells[_JOB]
        if not job_id:
            return None
        _, deadline, timeout, thread, flags, cancelled_job, cancelled_at, on_loop = self._cells.tolist()
        if self._cells[_JOB] != job_id:
            return None
        is_over = int(flags) & (FINISHED | _COMMITTING) == FINISHED
        cancelled = cancelled_at if cancelled_job == job_id and not is_over else None
        return Reading(self, int(job_id), deadline, timeout, int(thread), int(flags), cancelled, bool(on_loop))


class Board:
    stop_request = _Cell(0)
    stop_reason = _Cell(1)
    booted = _Cell(2)
    registered = _Cell(3)
    jobs_started = _Cell(4)
    looped_at = _Cell(5)
    in_trouble = _Cell(6)
    taken_over = _Cell(7)
    lease_ends_at = _Cell(8)
    fenced = _Cell(9)
    outage_seen_at = _Cell(10)
    is_draining = _Cell(11)
    """A job is stuck, and the process lives on for the sake of its neighbours."""

    def __init__(self, slots: int, descriptor: int = -1) -> None:
        """Without a file's `descriptor`, the board is this process's alone."""
        self.cells: Any = memoryview(mmap.mmap(descriptor, self.size(slots))).cast("d")
        starts = range(_HEADER_SIZE, len(self.cells), _SLOT_SIZE)
        self.slots = [Slot(self.cells[start : start + _SLOT_SIZE]) for start in starts]
        for slot in self.slots:
            slot.stop()

    @staticmethod
    def size(slots: int) -> int:
        return 8 * (_HEADER_SIZE + slots * _SLOT_SIZE)

    def ask_to_stop(self, reason: Stop) -> None:
        if not self.stop_request:
            self.stop_request = reason

    def readings(self) -> list[Reading]:
        return [reading for slot in self.slots if (reading := slot.read())]

    def raise_fence(self) -> bool:
        """Whether the process must end now: another host may soon be given a key that one of its jobs holds."""
        if time.monotonic() > self.lease_ends_at and any(reading.flags & HOLDS_KEY for reading in self.readings()):
            self.fenced = True
        return bool(self.fenced)

    def is_consuming(self) -> bool:
        """Whether the loop is taking jobs, or is kept from it only by the ones that it runs."""
        is_alive = time.monotonic() - self.looped_at < _LOOP_SILENCE or self.runs_jobs()
        return is_alive and not (self.stop_request or self.in_trouble)

    def runs_jobs(self) -> bool:
        return any(reading.is_running for reading in self.readings())


def stuck(readings: list[Reading], now: float) -> list[Reading]:
    """The jobs that only a kill can stop. One that another job keeps off the event loop is not to blame."""
    loop_is_taken = any(reading.on_loop for reading in readings)
    return [
        reading
        for reading in readings
        if reading.is_overdue(now)
        and not (loop_is_taken and reading.flags & IS_ASYNC and not reading.on_loop and not reading.flags & INTERRUPTED)
    ]
