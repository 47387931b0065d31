"""Threads beside the loops: their heartbeats, and the recovery of any worker's jobs once it is dead."""

import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from artisan_py.errors import DatabaseUnavailableError
from artisan_py.model.job import Claim
from artisan_py.model.outcome import Settlement
from artisan_py.payload import display_name
from artisan_py.storage.jobs.held import HeldJobs
from artisan_py.storage.jobs.history_pruning import prune_history
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.keys.expiry import expire_holds
from artisan_py.storage.keys.lost_wakeups import LostWakeUps
from artisan_py.storage.workers.deaths import Death
from artisan_py.storage.workers.liveness import LifeLocks
from artisan_py.storage.workers.register import ClaimToken, WorkerRow, WorkerStore
from artisan_py.worker import recovery
from artisan_py.worker.board import HOLDS_KEY, Board, Reading, stuck
from artisan_py.worker.failing_steps import FailingSteps
from artisan_py.worker.options import Stop, WorkerOptions

logger = logging.getLogger("artisan_py.worker")

Judge = Callable[[Claim], Settlement]

_ROUND_INTERVAL = 1.0
_LOST_WAKE_UP_INTERVAL = 3.0
_CHORE_INTERVAL = 60.0
_HISTORY_INTERVAL = 5.0
_RETRY_INTERVAL = 5.0


class Upkeep:
    def __init__(self, jobs: JobStore, lease: float, chores: Sequence[Callable[[], object]] = ()) -> None:
        self._jobs, self._lease, self._chores = jobs, lease, chores
        self._database = jobs.database
        self._store = WorkerStore(jobs)
        self._lost_wake_ups = LostWakeUps(jobs)
        self._held = HeldJobs(jobs)
        self._locks = LifeLocks(self._database)
        self._uses_leases = self._database.backend.spans_hosts
        self._interval = min(_ROUND_INTERVAL, lease / 5)
        self._members: dict[int, tuple[Board, Callable[[], None]]] = {}
        self._requests: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="artisan-upkeep", daemon=True)
        self._beat_at = self._beating_since = time.monotonic()
        self._unheld_since: dict[ClaimToken, float] = {}
        self._started = 0.0
        self._stopped = threading.Event()
        self._steps = FailingSteps(lambda: any(board.in_trouble for board in self._boards().values()))
        self.fatal: DatabaseUnavailableError | None = None
        """Why the worker cannot go on. Its loops have been asked to stop."""

    def start(self) -> None:
        """Recover what dead workers left, then carry on in the background."""
        self._steps.attempt("recovery", self._sweep)
        self._steps.attempt("expiry", partial(expire_holds, self._jobs))
        self._steps.attempt("held jobs", self._held.release_orphans)
        self._steps.attempt("events", self._jobs.steps.waking.deliver_leftovers)
        self._steps.attempt("history", partial(prune_history, self._jobs))
        if self._database.in_memory:
            return
        self._thread.start()
        # Without leases a heartbeat only feeds `queue:health`, and each one wakes the idle workers.
        self._repeat("heartbeat", self._interval if self._uses_leases else self._lease / 4, self._beat)
        self._repeat("expiry", self._interval, partial(expire_holds, self._jobs))
        self._repeat("wake-up", _LOST_WAKE_UP_INTERVAL, self._lost_wake_ups.wake)
        self._repeat("pruning", _CHORE_INTERVAL, self._do_chores)
        self._repeat("history", _HISTORY_INTERVAL, partial(prune_history, self._jobs, self._stopped.wait))
        self._repeat("held jobs", _LOST_WAKE_UP_INTERVAL, self._held.release_orphans)
        if not self._database.backend.has_one_writer:
            self._repeat("events", _LOST_WAKE_UP_INTERVAL, self._jobs.steps.waking.deliver_leftovers)
        self._repeat("vacuum", _ROUND_INTERVAL, self._vacuum_if_busy)

    def stop(self) -> None:
        self._stopped.set()
        self._requests.put(None)
        if self._thread.is_alive():
            self._thread.join(_ROUND_INTERVAL)

    def admit(self, board: Board) -> int:
        """Answer for a new loop, and return the id under which it registers and claims."""
        worker_id = secrets.randbits(52) + 1
        board.lease_ends_at = self._lease_ends_at()
        self._members[worker_id] = board, self._locks.hold(worker_id).close
        return worker_id

    def announce(self, worker_id: int, pid: int, options: WorkerOptions) -> None:
        """Register a child before it has loaded any code, so that a `queue:restart` while it boots reaches it."""
        described = (options.name, pid, options.queues, options.concurrency, self._lease)
        self._request_once(partial(self._store.register, worker_id, *described, consuming=False))

    def end_stuck_transactions(self, worker_id: int) -> None:
        """At once. Each round does it again, for as long as the job runs on."""
        self._request_once(partial(self._end_stuck_transactions, worker_id, self._members[worker_id][0]))

    def retire(
        self, worker_id: int, judge: Judge, overran: Collection[int] = (), death: Death | None = None
    ) -> Future[list[Settlement]]:
        """Strike off a loop of ours that has ended, as soon as the database allows."""
        settled: Future[list[Settlement]] = Future()

        def strike_off() -> None:
            settlements = [] if self.fatal else self._store.retire(worker_id, judge, overran=overran, death=death)
            self._members.pop(worker_id)[1]()
            self._locks.remove(worker_id)
            settled.set_result(settlements)

        def retire() -> None:
            if not self._steps.attempt(f"recovery of child {worker_id}", strike_off):
                time.sleep(self._interval / 2)
                self._requests.put(retire)

        if self._database.in_memory:
            retire()
        else:
            self._requests.put(retire)
        return settled

    def _boards(self) -> dict[int, Board]:
        return {worker_id: board for worker_id, (board, _) in list(self._members.items())}

    def _request_once(self, step: Callable[[], object]) -> None:
        """For a step that a loop or a later round repeats, and reports if it keeps failing."""

        def attempt() -> None:
            with suppress(Exception):
                step()

        self._requests.put(attempt)

    def _lease_ends_at(self) -> float:
        """A little before other hosts may take our workers for dead."""
        return self._beat_at + self._lease - min(2.0, self._lease / 4) if self._uses_leases else math.inf

    def _serve(self) -> None:
        next_round = time.monotonic()
        while True:
            if time.monotonic() >= next_round:
                next_round = time.monotonic() + self._interval
                self._steps.attempt("recovery", self._sweep)
            try:
                request = self._requests.get(timeout=max(0.0, next_round - time.monotonic()))
            except Empty:
                continue
            if request is None:
                return
            request()

    def _repeat(self, name: str, interval: float, step: Callable[[], object]) -> None:
        """Each in a thread of its own, so that a lock on `jobs` stops no heartbeat, and a long clean-up no recovery."""

        def repeat(pause: float = self._interval) -> None:
            while not self._stopped.wait(pause):
                pause = interval if self._steps.attempt(name, step) else min(interval, _RETRY_INTERVAL)

        threading.Thread(target=repeat, name=f"artisan-{name}", daemon=True).start()

    def _do_chores(self) -> None:
        _each([*self._chores, self._jobs.steps.waking.prune, self._locks.prune])

    def _vacuum_if_busy(self) -> None:
        before, self._started = self._started, sum(board.jobs_started for board in self._boards().values())
        if self._started != before:
            self._database.read(self._database.backend.vacuum)

    def _beat(self) -> None:
        sent_at, boards = time.monotonic(), self._boards()
        try:
            self._store.beat({each: board.is_consuming() for each, board in boards.items()}, self._steps.lasting())
        except DatabaseUnavailableError:
            for board in boards.values():
                board.outage_seen_at = time.monotonic()
            raise
        if self._has_missed_beats():
            self._beating_since = time.monotonic()
        self._beat_at = sent_at
        for board in boards.values():
            board.lease_ends_at = self._lease_ends_at()

    def _has_missed_beats(self) -> bool:
        return time.monotonic() - self._beat_at > 2.5 * self._interval

    def _sweep(self) -> None:
        if not self._database.in_memory and self._database.backend.has_lost_its_file():
            self._give_up(f"The database {self._database.describe()} was deleted or replaced, so the worker stops.")
            return
        members = {worker_id: board for worker_id, board in self._boards().items() if board.registered}
        # The boards are read before the database, and `looped_at` before the slots.
        before = {worker_id: (board.looped_at, board.readings()) for worker_id, board in members.items()}
        # Jobs first: a worker that registers and claims in between must not look like one that was struck off.
        running, rows = self._database.read(lambda c: (self._store.running(c), self._store.all(c)))
        registered = {row.id: row for row in rows}
        cancelled = {job.id: job.cancelled for job in running}
        for worker_id, board in members.items():
            board.taken_over = worker_id not in registered
            if not board.taken_over:
                if registered[worker_id].stopping:
                    board.ask_to_stop(Stop.RESTART_SIGNAL)
                for reading in before[worker_id][1]:
                    if cancelled.get(reading.job_id) or (reading.job_id not in cancelled and self._is_cleared(reading)):
                        reading.slot.cancel(reading.job_id)
        steps = [partial(self._end_stuck_transactions, *member) for member in members.items()]
        steps += [partial(self._judge, row) for row in rows if row.id not in self._members]
        vanished = {job.worker_id for job in running} - registered.keys() - self._members.keys()
        steps += [partial(self._recover, worker_id, "disappeared") for worker_id in vanished]
        _each([*steps, partial(self._return_strays, running, before)])

    def _give_up(self, reason: str) -> None:
        self.fatal = DatabaseUnavailableError(reason)
        for board in self._boards().values():
            board.ask_to_stop(Stop.INTERRUPTED)

    def _end_stuck_transactions(self, worker_id: int, board: Board) -> None:
        for reading in stuck(board.readings(), time.monotonic()) if board.is_draining else ():
            self._store.end_transactions(worker_id, reading.job_id)

    def _is_cleared(self, reading: Reading) -> bool:
        """A cleared job's key is free, so its code must not go on beside the key's next holder."""
        if not (reading.flags & HOLDS_KEY and self._store.is_gone(reading.job_id)):
            return False
        again = reading.slot.read()
        return again is not None and again.job_id == reading.job_id and bool(again.flags & HOLDS_KEY)

    def _return_strays(self, running: list[ClaimToken], before: dict[int, tuple[float, list[Reading]]]) -> None:
        """Give back the claims that were committed but never reached their loop, as when a connection broke."""
        held = {(worker_id, reading.job_id) for worker_id, (_, readings) in before.items() for reading in readings}
        unheld = [job for job in running if job.worker_id in before and (job.worker_id, job.id) not in held]
        now = time.monotonic()
        self._unheld_since = {job: self._unheld_since.get(job, now) for job in unheld}
        for job, since in self._unheld_since.items():
            # A loop that has come round since then has put all that it received into its slots.
            if before[job.worker_id][0] > since:
                self._store.take_back(job.worker_id, recovery.never_started, job.is_other_than)

    def _judge(self, row: WorkerRow) -> None:
        # After an outage every lease has lapsed, so give the others time to get a heartbeat through as well.
        beating_for = 0.0 if self._has_missed_beats() else self._beat_at - self._beating_since
        may_judge = not self._uses_leases or beating_for >= min(3 * _ROUND_INTERVAL, row.lease)
        life = self._locks.probe(row.id)
        if life == "dead":
            self._recover(row.id, f"died ({row.host}, pid {row.pid})")
        elif row.lapsed and may_judge and (self._uses_leases or life == "unknown"):
            self._recover(row.id, f"sent no heartbeat for {row.lease:g} s ({row.host}, pid {row.pid})", if_lapsed=True)

    def _recover(self, worker_id: int, cause: str, *, if_lapsed: bool = False) -> None:
        death = Death("sent no heartbeat for a whole lease" if if_lapsed else "was killed, or lost its supervisor")
        judge = partial(recovery.crashed, cause=cause)
        settlements = self._store.retire(worker_id, judge, if_lapsed=if_lapsed, death=death)
        if not if_lapsed:
            self._locks.remove(worker_id)
        for settlement in settlements:
            claim = settlement.claim
            logger.warning("Recovered %s (job %s): its worker %s.", display_name(claim.name), claim.id, cause)


def _each(steps: Sequence[Callable[[], object]]) -> None:
    """One that fails, as on a dead worker's locked row, does not keep the others from their turn."""
    errors = []
    for step in steps:
        try:
            step()
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]
