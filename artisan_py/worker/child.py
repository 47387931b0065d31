"""One child process, as its supervisor sees it."""

import logging
import os
import signal
import tempfile
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict

from artisan_py.model.job import Claim
from artisan_py.model.outcome import Settlement, Verdict
from artisan_py.worker import recovery, stacks
from artisan_py.worker.board import Board, stuck
from artisan_py.worker.launcher import Launcher
from artisan_py.worker.metrics.tally import SharedTally
from artisan_py.worker.options import Stop, WorkerOptions
from artisan_py.worker.upkeep import Upkeep

logger = logging.getLogger("artisan_py.worker")

LONGEST_GRACE = 300.0
"""How long the other jobs of a child may go on once one of them is stuck."""
_FROZEN_AFTER = 5.0
_EXIT_GRACE = 10.0
_SIGNALS_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGINT")


class Child:
    def __init__(self, launcher: Launcher, options: WorkerOptions, upkeep: Upkeep, conclude: Sequence[int]) -> None:
        self.options, self._upkeep = options, upkeep
        self.is_replaced = False
        """Whether another child has taken its place while it drains."""
        self.ran_beside_draining = False
        self._stacks = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115  (closed by `close`)
        self._sums = tempfile.TemporaryFile()  # noqa: SIM115
        SharedTally.make_room(self._sums.fileno())
        self.tally = SharedTally(self._sums.fileno())
        self._verdicts: dict[int, Verdict] = {}
        self._kill_at: float | None = None
        self._stuck_since: float | None = None
        self._killed = False
        lifeline, self._lifeline = os.pipe()
        with tempfile.TemporaryFile() as memory:
            # Written out, since touching a hole in a mapped file on a full disk is a SIGBUS.
            memory.write(bytes(Board.size(options.concurrency)))
            memory.flush()
            self.board = Board(options.concurrency, memory.fileno())
            self.worker_id = upkeep.admit(self.board)
            descriptors = [lifeline, memory.fileno(), self._stacks.fileno(), self._sums.fileno()]
            orders = {"id": self.worker_id, "options": asdict(options), "conclude": conclude}
            self._process = launcher.launch(orders, descriptors)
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

    @property
    def overran(self) -> Collection[int]:
        return self._verdicts.keys()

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

    def watch(self, must_end: bool) -> None:
        now, board = time.monotonic(), self.board
        if board.taken_over or board.raise_fence():
            self.kill()
        elif stuck(board.readings(), now):
            self._stop_overruns(now)
        elif board.stop_reason or (must_end and self._is_held_up(now)):
            # Threads that a job left behind would keep the process from ending, and so would an outcome not stored.
            self._kill_at = self._kill_at or now + _EXIT_GRACE
            if now > self._kill_at and not self._killed:
                if not board.stop_reason:
                    logger.warning("A child is held up by the database, and is ended. Its jobs will run again.")
                self.kill()
        else:
            self._kill_at = self._stuck_since = None

    def judge(self, claim: Claim) -> Settlement:
        """What becomes of a job that the child still held when it ended."""
        if verdict := self._verdicts.get(claim.id):
            return recovery.condemned(claim, verdict)
        running = {reading.job_id for reading in self.board.readings()}
        # With no job running to blame, it may be this one's row that the child cannot even receive.
        if claim.id not in running and (running or self.was_killed or self.stop_reason):
            return recovery.never_started(claim)
        return recovery.handed_back(claim) if self.was_killed else recovery.crashed(claim, self.describe_end())

    def describe_end(self) -> str:
        code = self._process.returncode
        if code >= 0:
            return f"exited with code {code}"
        hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
        return f"was ended by signal {-code} ({signal.strsignal(-code)}){hint}"

    def _is_held_up(self, now: float) -> bool:
        board = self.board
        is_waiting = board.in_trouble or (board.registered and now - board.looped_at > 1)
        return bool(is_waiting) and not board.runs_jobs()

    def _stop_overruns(self, now: float) -> None:
        # Read again after the request: from then on the child claims nothing, so the kill cannot hit the next job.
        self.board.ask_to_stop(Stop.TIMED_OUT)
        readings = self.board.readings()
        overruns, self._stuck_since = stuck(readings, now), self._stuck_since or now
        has_neighbours = len(overruns) < len(readings)
        if blamed := [reading for reading in overruns if reading.job_id not in self._verdicts]:
            stacks.request(self._process.pid, self._stacks.fileno())
            for reading in blamed:
                verdict = reading.verdict(stacks.read(self._stacks.fileno(), reading.thread))
                self._verdicts[reading.job_id] = verdict
                what = "was cancelled" if verdict.kind == "cancel" else f"overran its timeout of {reading.timeout:g} s"
                grace = f" Other jobs in it get up to {LONGEST_GRACE:g} s to finish." if has_neighbours else ""
                logger.warning("Job %s %s, so its process is replaced.%s", reading.job_id, what, grace)
            if has_neighbours:
                self.board.is_draining = True
                self._upkeep.end_stuck_transactions(self.worker_id)
        # A stuck job that holds up the loop holds up its neighbours too, and they must not time out for that.
        is_frozen = now - max(self.board.looped_at, self._stuck_since) > _FROZEN_AFTER and not self.board.in_trouble
        is_hopeless = is_frozen or all(reading.is_overdue(now) for reading in readings)
        if overruns and (is_hopeless or now - self._stuck_since > LONGEST_GRACE):
            self.kill()
