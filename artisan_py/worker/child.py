"""One child process, as its supervisor sees it."""

import json
import logging
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict

from artisan_py.model.job import Claim
from artisan_py.model.outcome import Settlement, Verdict
from artisan_py.worker import recovery, stacks
from artisan_py.worker.board import INTERRUPTED, IS_ASYNC, Board, Reading
from artisan_py.worker.metrics.tally import SharedTally
from artisan_py.worker.options import Stop, WorkerOptions
from artisan_py.worker.upkeep import Upkeep

logger = logging.getLogger("artisan_py.worker")

GRACE = 5.0
"""How long the other jobs of a child may go on once one of them has overrun."""
_CANCEL_GRACE = 1.0  # An async job is cancelled first, and gets this long to unwind.
_EXIT_GRACE = 10.0
_SIGNALS_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGINT")


class Child:
    def __init__(self, command: Sequence[str], options: WorkerOptions, upkeep: Upkeep, conclude: Sequence[int]) -> None:
        self.options = options
        self._stacks = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115  (closed by `close`)
        self._sums = tempfile.TemporaryFile()  # noqa: SIM115
        SharedTally.make_room(self._sums.fileno())
        self.tally = SharedTally(self._sums.fileno())
        self._verdicts: dict[int, Verdict] = {}
        self._kill_at: float | None = None
        self._killed = False
        lifeline, self._lifeline = os.pipe()
        with tempfile.TemporaryFile() as memory:
            memory.truncate(Board.size(options.concurrency))
            self.board = Board(options.concurrency, memory.fileno())
            self.worker_id = upkeep.admit(self.board)
            descriptors = [lifeline, memory.fileno(), self._stacks.fileno(), self._sums.fileno()]
            orders = {"id": self.worker_id, "options": asdict(options), "files": descriptors, "conclude": conclude}
            # In a session of its own, so that Ctrl-C spares a job's subprocesses and a kill reaches them.
            self._process = subprocess.Popen(
                [*command, json.dumps(orders)], pass_fds=descriptors, start_new_session=True
            )
        os.close(lifeline)
        upkeep.announce(self.worker_id, self._process.pid, options)

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    @property
    def stop_reason(self) -> Stop | None:
        """None if the loop did not end by itself. An exit code cannot tell: a job may call `os._exit(0)`."""
        return Stop(int(self.board.stop_reason)) if self.board.stop_reason else None

    @property
    def failed_to_boot(self) -> bool:
        from_outside = [-signal.Signals[name] for name in _SIGNALS_FROM_OUTSIDE]
        return not self.board.booted and self._process.returncode not in from_outside

    @property
    def was_killed(self) -> bool:
        """Whether the worker itself ended it."""
        return self._killed or bool(self.board.fenced)

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

    def kill(self) -> None:
        """The jobs that are still running go back at no cost, except those that overran."""
        self._killed = True
        self.signal(signal.SIGKILL)

    def close(self) -> None:
        self.signal(signal.SIGKILL)
        os.close(self._lifeline)
        self._stacks.close()
        self._sums.close()

    def watch(self) -> None:
        now, readings = time.monotonic(), self.board.readings()
        if self.board.taken_over or self.board.raise_fence():
            self.kill()
        elif _stuck(readings, now):
            self._stop_overruns(now)
        elif self.board.stop_reason:
            # Threads that a job left behind would keep the process from ending.
            self._kill_at = self._kill_at or now + _EXIT_GRACE
            if now > self._kill_at:
                self.kill()
        else:
            self._kill_at = None

    def judge(self, claim: Claim) -> Settlement:
        """What becomes of a job that the child still held when it ended."""
        if verdict := self._verdicts.get(claim.id):
            return recovery.condemned(claim, verdict)
        if claim.id not in {reading.job_id for reading in self.board.readings()}:
            return recovery.never_started(claim)
        return recovery.handed_back(claim) if self.was_killed else recovery.crashed(claim, self.describe_end())

    def describe_end(self) -> str:
        code = self._process.returncode
        if code >= 0:
            return f"exited with code {code}"
        hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
        return f"was ended by signal {-code} ({signal.strsignal(-code)}){hint}"

    def _stop_overruns(self, now: float) -> None:
        # Read again after the request: from then on the child claims nothing, so the kill cannot hit the next job.
        self.board.ask_to_stop(Stop.TIMED_OUT)
        readings = self.board.readings()
        stuck = _stuck(readings, now)
        if blamed := [reading for reading in stuck if reading.job_id not in self._verdicts]:
            stacks.request(self._process.pid, self._stacks.fileno())
            for reading in blamed:
                verdict = reading.verdict(stacks.read(self._stacks.fileno(), reading.thread))
                self._verdicts[reading.job_id] = verdict
                what = "was cancelled" if verdict.kind == "cancel" else f"overran its timeout of {reading.timeout:g} s"
                grace = f" Other jobs in it get {GRACE:g} s to finish." if len(stuck) < len(readings) else ""
                logger.warning("Job %s %s, so its process is replaced.%s", reading.job_id, what, grace)
        self._kill_at = self._kill_at or now + GRACE
        if stuck and (len(stuck) == len(readings) or now > self._kill_at):
            self.kill()


def _stuck(readings: list[Reading], now: float) -> list[Reading]:
    """The jobs that only a kill can stop. One that another job keeps off the event loop is not to blame."""
    loop_is_taken = any(reading.on_loop for reading in readings)
    return [
        reading
        for reading in readings
        if now > reading.due + (_CANCEL_GRACE if reading.flags & IS_ASYNC else 0)
        and not (loop_is_taken and reading.flags & IS_ASYNC and not reading.on_loop and not reading.flags & INTERRUPTED)
    ]
