"""The two homes of a loop: a supervisor's child, and the process that calls `Artisan.call("queue:work")`."""

import os
import signal
import sys
import threading
import time
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from artisan_py.queue.manager import QueueManager
from artisan_py.storage.backends.descriptors import readable
from artisan_py.storage.workers.liveness import LifeLocks
from artisan_py.worker import recovery, stacks
from artisan_py.worker.board import Board
from artisan_py.worker.loop import Loop
from artisan_py.worker.metrics.tally import Collector, SharedTally
from artisan_py.worker.options import Stop, WorkerOptions
from artisan_py.worker.running.green_threads import refuse_green_threads
from artisan_py.worker.turn import Reporter
from artisan_py.worker.upkeep import Upkeep

_PARTING_PATIENCE = 5.0
_FENCE_INTERVAL, _LONGEST_WATCH = 0.05, 3600.0


def work_here(queue: QueueManager, upkeep: Upkeep, lease: float, options: WorkerOptions, reporter: Reporter) -> Stop:
    """With no supervisor nothing can be killed: a plain job that overruns fails when it returns."""
    refuse_green_threads()
    board = Board(options.concurrency)
    upkeep.start()
    worker_id = upkeep.admit(board)
    try:
        loop = Loop(queue, options, worker_id, board, reporter)
        loop.host.passes_on = (KeyboardInterrupt,)
        stop = loop.run(lease)
        if upkeep.fatal:
            raise upkeep.fatal
        return stop
    finally:
        with suppress(TimeoutError):
            upkeep.retire(worker_id, recovery.handed_back).result(_PARTING_PATIENCE)
        upkeep.stop()


class ChildProcess:
    """Made first thing in a child, from the orders that its supervisor gave."""

    def __init__(self, orders: dict[str, Any], files: list[int]) -> None:
        given = WorkerOptions(**orders["options"])
        self.options = replace(given, queues=tuple(given.queues), backoff=tuple(given.backoff))
        self._worker_id, self._conclude = orders["id"], orders["conclude"]
        lifeline, memory, self._stacks, sums = files
        for descriptor in files:
            os.set_inheritable(descriptor, False)
        self._board = Board(self.options.concurrency, memory)
        self._tally = SharedTally(sums)
        _die_with_supervisor(lifeline, self._board)
        stacks.answer_requests(self._stacks)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._board.ask_to_stop(Stop.INTERRUPTED))
        # A process that a job forks, as `multiprocessing` does, must be free to be terminated.
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))

    def work(self, queue: QueueManager, lease: float, reporter: Reporter) -> None:
        # The supervisor holds this lock too. The child's own covers the moment by which it may outlive it.
        with closing(LifeLocks(queue.store.database).hold(self._worker_id)):
            loop = Loop(queue, self.options, self._worker_id, self._board, Collector(self._tally, reporter))
            loop.host.stack_of = partial(stacks.read, self._stacks)
            self._board.booted = True
            self._board.stop_reason = loop.run(lease, self._conclude)


def _die_with_supervisor(lifeline: int, board: Board) -> None:
    """The supervisor holds the pipe's other end and never writes, so the pipe stirs only when it is gone."""

    def watch() -> None:
        # A supervisor that is frozen neither renews the lease nor raises the fence.
        while not board.raise_fence():
            lease_left = board.lease_ends_at - time.monotonic()
            if readable([lifeline], min(max(lease_left, _FENCE_INTERVAL), _LONGEST_WATCH)):
                break
        os.killpg(0, signal.SIGKILL)

    if sys.platform == "linux":
        import fcntl

        # The kernel sends the signal itself, so it works even while a job holds the interpreter's lock.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=watch, name="artisan-lifeline", daemon=True).start()
