"""Starts the children, watches their deadlines, passes signals on and replaces the dead. It runs no job code."""

import logging
import os
import signal
import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace

from artisan_py.errors import ConfigurationError
from artisan_py.model.outcome import Settlement
from artisan_py.storage.workers.deaths import Death
from artisan_py.worker.child import Child
from artisan_py.worker.launcher import Launcher
from artisan_py.worker.metrics.recorder import MetricsRecorder
from artisan_py.worker.options import Stop, WorkerOptions
from artisan_py.worker.turn import Reporter
from artisan_py.worker.upkeep import Upkeep

logger = logging.getLogger("artisan_py.worker")

_TICK, _IDLE_TICK = 0.05, 0.25
_RESPAWN_PAUSE = 1.0
# `timeout` and `uv run` signal the process and its group, which is one request that arrives twice.
_SIGNAL_ECHO = 0.05
# After this long without the database, leave the jobs to be recovered by whichever worker comes next.
_PARTING_PATIENCE = 5.0
_MOST_DRAINING = 3  # for each of --processes. Beyond that a child is replaced only once it has ended.
_FINAL = (Stop.EMPTY, Stop.MAX_JOBS, Stop.MAX_TIME)


class Supervisor:
    def __init__(
        self,
        launcher: Launcher,
        options: WorkerOptions,
        upkeep: Upkeep,
        reporter: Reporter,
        recorder: MetricsRecorder,
        *,
        reloads: bool = False,
    ) -> None:
        """With `reloads`, a child that cannot boot waits for `reload` and does not end the worker."""
        self._launcher, self._options, self._upkeep, self._reporter = launcher, options, upkeep, reporter
        self._recorder, self._reloads = recorder, reloads
        self._children: list[Child] = []
        self._retiring: dict[Child, tuple[Future[list[Settlement]], float]] = {}
        self._awaiting_reload: list[WorkerOptions] = []
        self._awaiting_drain: list[WorkerOptions] = []
        """The places of children that found the queue empty, while a draining one could yet add to it."""
        self._reload_wanted = False
        self._stop_at = None if options.max_time is None else time.monotonic() + options.max_time
        self._stop: Stop | None = None
        self._signalled_at: float | None = None
        self._hands_back = self._said_draining = False
        self.failed = False

    def run(self) -> Stop:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, self._on_signal)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
            signal.signal(signal.SIGHUP, self._on_signal)
        signal.signal(signal.SIGTSTP, self._on_suspend)
        self._upkeep.start()
        for quota in _shares(self._options.max_jobs, self._options.processes):
            self._spawn(replace(self._options, max_jobs=quota))
        while self._children or self._retiring or (self._awaiting_reload and not self._stop):
            self._tick()
            if self._children or self._retiring or self._awaiting_reload:
                time.sleep(self._pause())
        self._upkeep.stop()
        return self._stop or Stop.EMPTY

    def reload(self) -> None:
        """Replace every child once its jobs are done. Any thread may call this."""
        self._reload_wanted = True

    def _pause(self) -> float:
        if self._retiring or any(child.board.stop_reason for child in self._children):
            return _TICK / 10
        ends_soon = self._stop or self._options.stop_when_empty or self._options.max_jobs
        return _TICK if ends_soon or any(child.board.readings() for child in self._children) else _IDLE_TICK

    def _on_signal(self, number: int, frame: object) -> None:
        if self._signalled_at is None:
            self._signalled_at = time.monotonic()
        elif number != signal.SIGHUP and time.monotonic() - self._signalled_at > _SIGNAL_ECHO:
            self._hands_back = True
        self._stop = Stop.INTERRUPTED
        for child in self._children:
            child.board.ask_to_stop(Stop.INTERRUPTED)

    def _on_suspend(self, number: int, frame: object) -> None:
        # The terminal does not reach the children, which must not work on while nobody watches them.
        for child in self._children:
            child.signal(signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
        for child in self._children:
            child.signal(signal.SIGCONT)

    def _tick(self) -> None:
        now = time.monotonic()
        if self._upkeep.fatal and not self.failed:
            self._fail(str(self._upkeep.fatal))
        if self._stop_at is not None and now >= self._stop_at:
            self._stop = self._stop or Stop.MAX_TIME
        if self._signalled_at is not None and now - self._signalled_at > _SIGNAL_ECHO:
            self._say_draining()
        if self._reload_wanted:
            self._reload_wanted = False
            for child in (*self._children, *self._retiring):
                child.board.ask_to_stop(Stop.RELOAD)
            while self._awaiting_reload:
                self._spawn(self._awaiting_reload.pop())
        for child in list(self._children):
            if child.exit_code is not None:
                self._children.remove(child)
                self._recorder.part_with(child.tally)
                child.close()
                if child.board.fenced:
                    logger.warning("No heartbeat got through for nearly a lease, so a job that held a key was stopped.")
                death = None if child.stop_reason or child.was_killed else Death(child.describe_end(), was_seen=True)
                self._retiring[child] = self._upkeep.retire(child.worker_id, child.judge, child.overran, death), now
            elif self._hands_back:
                child.kill()
            else:
                if self._stop:
                    child.board.ask_to_stop(self._stop)
                child.watch(must_end=self._stop is Stop.INTERRUPTED)
                if child.board.is_draining and not (child.is_replaced or child.was_killed):
                    self._replace_early(child)
        for child, (settled, since) in list(self._retiring.items()):
            # A child that dies with no job to blame would do so again at once.
            died_idle = not child.stop_reason and not child.board.jobs_started and not child.failed_to_boot
            if settled.done() and (self._stop or not died_idle or now - since > _RESPAWN_PAUSE):
                del self._retiring[child]
                self._succeed(child, settled.result(), since)
            elif self._stop and now - since > _PARTING_PATIENCE:
                del self._retiring[child]
        while self._awaiting_drain and not (self._stop or self._draining()):
            self._spawn(self._awaiting_drain.pop())

    def _draining(self) -> int:
        return sum(child.is_replaced for child in (*self._children, *self._retiring))

    def _replace_early(self, child: Child) -> None:
        if (left := self._jobs_left(child)) != 0 and self._draining() < _MOST_DRAINING * self._options.processes:
            child.is_replaced = True
            self._spawn(replace(child.options, max_jobs=left))

    def _jobs_left(self, child: Child) -> int | None:
        quota = child.options.max_jobs
        return 0 if self._stop or child.is_replaced else quota and max(quota - int(child.board.jobs_started), 0)

    def _fail(self, reason: str) -> None:
        logger.error("%s", reason)
        self.failed, self._stop = True, Stop.INTERRUPTED

    def _say_draining(self) -> None:
        if not self._said_draining and any(child.board.readings() for child in self._children):
            self._said_draining = True
            logger.warning("Stopping once the running jobs are done. Signal again to hand them back now.")

    def _succeed(self, child: Child, settlements: list[Settlement], ended_at: float) -> None:
        """Report how the child's jobs ended, and start whoever takes its place."""
        for settlement in settlements:
            if settlement.entered:
                self._recorder.count_cut_short(settlement, ended_at)
            if settlement.verdict is None and (settlement.entered or settlement.failure):
                self._reporter.ended(settlement, None)
        self._reporter.flush()
        reason = child.stop_reason
        if child.failed_to_boot and child.exit_code != 1:  # With that code it has said why.
            logger.error("A child %s while it loaded the project.", child.describe_end())
        if child.failed_to_boot and self._reloads:
            if child.board.stop_request == Stop.RELOAD and not self._stop:
                self._spawn(child.options)
            else:
                self._awaiting_reload.append(child.options)
            return
        if child.failed_to_boot:
            self.failed, self._stop = True, Stop.INTERRUPTED
            return
        if Stop.RESTART_SIGNAL in (reason, child.board.stop_request):
            self._stop = self._stop or (None if self._reloads else Stop.RESTART_SIGNAL)
        elif reason is Stop.MEMORY:
            logger.warning("A child outgrew %s MB, and is replaced.", child.options.memory)
        elif reason is Stop.TAKEN_OVER or child.board.taken_over:
            logger.warning("A child was taken for dead by another worker, and is replaced.")
        elif reason is None and not (settlements or self._stop or child.was_killed):
            logger.warning("A child %s, and is replaced.", child.describe_end())

        if reason is Stop.EMPTY and child.ran_beside_draining:
            self._awaiting_drain.append(replace(child.options, max_jobs=self._jobs_left(child)))
        left = 0 if reason in _FINAL else self._jobs_left(child)
        conclude = [settlement.claim.id for settlement in settlements if settlement.verdict]
        if (left != 0 or conclude) and not self._hands_back:
            self._spawn(replace(child.options, max_jobs=left), conclude)

    def _spawn(self, options: WorkerOptions, conclude: Sequence[int] = ()) -> None:
        left = None if self._stop_at is None else self._stop_at - time.monotonic()
        try:
            child = Child(self._launcher, replace(options, max_time=left), self._upkeep, conclude)
        except (OSError, ConfigurationError) as error:
            self._fail(f"The worker cannot start a child, for which it needs room in the temporary folder: {error}")
            return
        child.ran_beside_draining = bool(self._draining())
        self._children.append(child)
        self._recorder.follow(child.tally)


def _shares(quota: int | None, processes: int) -> list[int | None]:
    if quota is None:
        return [None] * processes
    return [len(range(index, quota, processes)) for index in range(min(processes, quota))]
