"""The worker's loop: take a turn when there is something to settle or claim, otherwise wait, and know when to stop."""

import math
import os
import sys
import time
from collections.abc import Sequence
from contextlib import nullcontext

from artisan_py.model.job import ALL_QUEUES
from artisan_py.queue import lifecycle
from artisan_py.queue.manager import QueueManager
from artisan_py.storage.backends.descriptors import readable
from artisan_py.storage.jobs import refused
from artisan_py.storage.jobs.claim import Claims
from artisan_py.storage.jobs.next_due import Outlook
from artisan_py.storage.workers.lock_notes import LockNotes
from artisan_py.storage.workers.register import WorkerStore
from artisan_py.worker.board import Board
from artisan_py.worker.connection import GaveUp, WorkerConnection
from artisan_py.worker.options import Stop, WorkerOptions
from artisan_py.worker.running.lock_watch import watching_write_lock
from artisan_py.worker.running.slot_run import Host
from artisan_py.worker.running.slots import MOST_CARRIED, Slots
from artisan_py.worker.turn import Reporter, TurnTaker

# A request to stop arrives through the board and wakes nobody, so no wait is longer than this.
_LONGEST_WAIT = 0.2
_QUEUE_LIST_LIFETIME = 0.25
_RECHECK_INTERVAL = 0.05


class Loop:
    def __init__(
        self, queue: QueueManager, options: WorkerOptions, worker_id: int, board: Board, reporter: Reporter
    ) -> None:
        self._queue, self._options, self._worker_id, self._board = queue, options, worker_id, board
        self._reporter = reporter
        self.host = Host(queue, options.defaults, worker_id)
        self.host.is_stopping = self._wants_its_jobs_back
        self._connection = WorkerConnection(queue, worker_id, board, self._may_quit)
        self._slots = Slots(self.host, board, reporter.flush)
        self._turns = TurnTaker(self.host, self._slots, self._connection, board, reporter)
        self._finished = self._slots.finished
        self._named_queues = [name for name in options.queues if name != ALL_QUEUES]
        self._queues = self._named_queues
        self._queues_expire_at = 0.0 if ALL_QUEUES in options.queues else math.inf
        self._quota = sys.maxsize if options.max_jobs is None else options.max_jobs
        self._stop_at = math.inf if options.max_time is None else time.monotonic() + options.max_time
        self._rest_until = 0.0
        self._stop: Stop | None = None

    def run(self, lease: float, conclude: Sequence[int] = ()) -> Stop:
        """Work until there is a reason to stop. `conclude` are jobs whose verdicts to carry out first."""
        with self._slots.event_loop.serving(self.host.context):
            return self._run(lease, conclude)

    def _run(self, lease: float, conclude: Sequence[int]) -> Stop:
        options, store, database = self._options, WorkerStore(self._queue.store), self._queue.store.database
        lifecycle.announce(self._queue.events, lifecycle.WorkerStarting(options.name, options.queues))
        try:
            description = (options.name, os.getpid(), options.queues, options.concurrency, lease)
            self._connection.call(lambda _: store.register(self._worker_id, *description))
            self._board.registered = True
            for job_id in conclude:
                self._conclude(job_id)
            self._ask_for_refused_jobs()
            watching = watching_write_lock(self._board, LockNotes(database), self._worker_id)
            with watching if database.backend.has_one_writer else nullcontext():
                while not (self._has_reason_to_stop() and not self._slots.is_busy()):
                    self._step()
        except GaveUp:
            pass
        finally:
            self._board.looped_at = math.inf  # What follows may take its time.
            self._close()
        assert self._stop is not None
        stopping = lifecycle.WorkerStopping(options.name, self._stop.name.lower(), self._turns.jobs_started)
        lifecycle.announce(self._queue.events, stopping)
        return self._stop

    def _conclude(self, job_id: int) -> None:
        self._turns.start(self._connection.call(Claims.take, [job_id]))
        while self._slots.is_busy():
            if self._finished.runs:
                self._turns.take([self._finished.runs.pop(0)], (), 0)
            else:
                self._wait_for_slots()

    def _ask_for_refused_jobs(self) -> None:
        """This may be the newer worker that they wait for."""
        for name, due_in in self._connection.outlook().due_in.items():
            if due_in <= refused.LONGEST_PAUSE and not {name, ALL_QUEUES}.isdisjoint(self._options.queues):
                self._connection.call(lambda _, name: refused.offer_now(self._queue.store.database, name), name)

    def _step(self) -> None:
        slots, turns, options = self._slots, self._turns, self._options
        if slots.count > 1 and slots.threads.are_starting():
            self._wait_for_slots()  # A turn now would settle few jobs, and take the interpreter from the others.
        runs = slots.finished.runs
        finished = runs[: turns.most_settled]
        del runs[: len(finished)]
        now = self._board.looped_at = time.monotonic()
        if finished and options.rest:
            self._rest_until = now + options.rest
        if finished and options.memory and _peak_megabytes() > options.memory:
            self._stop = self._stop or Stop.MEMORY
        if self._stop or now < self._rest_until or (slots.carried and sum(slots.carried.values()) >= MOST_CARRIED):
            room = 0
        else:
            if now > self._queues_expire_at:
                self._look()
            room = min(turns.room(finished), self._quota - turns.jobs_started)
        if not finished and not room:
            self._wait_for_slots()
        elif not turns.take(finished, self._queues, room) and room and not self._stop:
            self._idle()

    def _idle(self) -> None:
        """Wait until a job may be due, a slot has finished, or it is time to stop."""
        options, just_claimed = self._options, True
        while not self._finished.runs and not self._has_reason_to_stop():
            may_end = (options.stop_when_empty or options.once) and not self._slots.is_busy()
            expects_more = may_end and not options.once and self._connection.expects_more(options.queues)
            known = set(self._queues)
            due_in = self._look().due_in
            first_due = min((due_in[name] for name in self._queues if name in due_in), default=math.inf)
            if self._stop:
                return
            if first_due <= 0:
                # A due job that the claim just passed over is locked by somebody, and asking again at once would spin.
                if just_claimed and known.issuperset(self._queues):
                    self._connection.call(lambda claims: self._wait(claims, claims.listener.retry_after))
                return
            if may_end and not expects_more:
                self._stop = Stop.EMPTY
                return
            timeout = min(first_due, _RECHECK_INTERVAL if expects_more else max(options.sleep, 0.01))
            if self._connection.call(self._wait, timeout):
                return  # Claiming costs no more than looking.
            just_claimed = False

    def _wait(self, claims: Claims, timeout: float) -> bool:
        """Says whether the wait ended with a hint that means work."""
        until = time.monotonic() + min(timeout, claims.listener.patience())
        while not self._finished.runs and not self._has_reason_to_stop():
            now = self._board.looped_at = time.monotonic()
            if now >= until:
                break
            if claims.listener.wait(min(until - now, _LONGEST_WAIT), self._finished.descriptor):
                return claims.listener.hints_mean_work
            self._finished.reset_signal()
        return False

    def _wait_for_slots(self) -> None:
        resting = self._rest_until - time.monotonic()
        readable([self._finished.descriptor], min(resting, _LONGEST_WAIT) if resting > 0 else _LONGEST_WAIT)
        self._finished.reset_signal()

    def _look(self) -> Outlook:
        self._slots.launch()
        outlook = self._connection.outlook()
        if not outlook.registered:
            self._stop = Stop.TAKEN_OVER
        elif outlook.stopping:
            self._stop = self._stop or Stop.RESTART_SIGNAL
        if ALL_QUEUES in self._options.queues:
            # The queue that has waited longest comes first, so that a busy one starves no other.
            others = sorted(outlook.due_in.keys() - self._named_queues, key=outlook.due_in.__getitem__)
            self._queues = self._named_queues + others
            self._queues_expire_at = time.monotonic() + _QUEUE_LIST_LIFETIME
        return outlook

    def _has_reason_to_stop(self) -> bool:
        if self._stop is None:
            if request := self._board.stop_request:
                self._stop = Stop(int(request))
            elif self._turns.jobs_started >= self._quota:
                self._stop = Stop.MAX_JOBS
            elif time.monotonic() >= self._stop_at:
                self._stop = Stop.MAX_TIME
        return self._stop is not None

    def _wants_its_jobs_back(self) -> bool:
        """Asked at each step. A worker that has merely started its last job lets that finish."""
        is_asked = bool(self._board.stop_request) or time.monotonic() >= self._stop_at
        return is_asked or self._stop not in (None, Stop.MAX_JOBS)

    def _may_quit(self) -> bool:
        return self._has_reason_to_stop() and not self._slots.is_busy()

    def _close(self) -> None:
        self._reporter.flush()
        self._connection.close()
        self.host.grouping.close()
        self._slots.close()


def _peak_megabytes() -> float:
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
