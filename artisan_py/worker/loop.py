"""The worker's loop: settle what finished, claim for the free slots, start those jobs, and otherwise wait."""

import itertools
import math
import os
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Protocol

from artisan_py.model.job import ALL_QUEUES, Claim
from artisan_py.model.outcome import Outcome, Settlement
from artisan_py.orm.job.grouping import Fetched, TurnData
from artisan_py.queue import lifecycle
from artisan_py.queue.manager import QueueManager
from artisan_py.queue.run.handler import Handler, handler_for
from artisan_py.storage.backends.descriptors import readable
from artisan_py.storage.jobs import refused
from artisan_py.storage.jobs.claim import Claims, Turn
from artisan_py.storage.jobs.next_due import Outlook
from artisan_py.storage.workers.lock_notes import LockNotes
from artisan_py.storage.workers.register import WorkerStore
from artisan_py.worker import recovery
from artisan_py.worker.board import Board, Slot
from artisan_py.worker.connection import GaveUp, SettledApart, WorkerConnection
from artisan_py.worker.options import Stop, WorkerOptions
from artisan_py.worker.running.event_loop import EventLoop
from artisan_py.worker.running.green_threads import refuse_green_threads
from artisan_py.worker.running.lock_watch import watching_write_lock
from artisan_py.worker.running.slot_run import Host, SlotRun
from artisan_py.worker.running.slots import Finished, Threads

# A request to stop arrives through the board and wakes nobody, so no wait is longer than this.
_LONGEST_WAIT = 0.2
_QUEUE_LIST_LIFETIME = 0.25
_RECHECK_INTERVAL = 0.05
_MOST_HANDLERS = 4096
_NOT_OURS = "taken over, cancelled or cleared meanwhile"
_FEWEST_TO_HALVE, _QUICK_TURN = 32, 0.003
MOST_CARRIED = 32 << 20
"""Nothing is claimed while the payloads of the running jobs are this large. Small ones are not counted."""
_SMALL_PAYLOAD = 16 << 10
_PAUSE_AFTER_REFUSAL = 1.0


class Reporter(Protocol):
    def started(self, claims: list[Claim]) -> None: ...
    def ended(self, settlement: Settlement, seconds: float | None) -> None: ...
    def flush(self) -> None: ...


class Loop:
    def __init__(
        self, queue: QueueManager, options: WorkerOptions, worker_id: int, board: Board, reporter: Reporter
    ) -> None:
        self._queue, self._options, self._worker_id, self._board = queue, options, worker_id, board
        self._reporter = reporter
        self.host = Host(queue, options.defaults, worker_id)
        self.host.is_stopping = self._wants_its_jobs_back
        self._connection = WorkerConnection(queue, worker_id, board, self._may_quit)
        self._finished = Finished()
        self._threads = Threads(self._finished)
        self._event_loop = EventLoop(self._finished, queue.sessions.source)
        self._handlers: dict[tuple[str, str | None], Handler] = {}
        self._free_slots = list(reversed(board.slots))
        self._named_queues = [name for name in options.queues if name != ALL_QUEUES]
        self._queues = self._named_queues
        self._queues_expire_at = 0.0 if ALL_QUEUES in options.queues else math.inf
        self._quota = math.inf if options.max_jobs is None else options.max_jobs
        self._stop_at = math.inf if options.max_time is None else time.monotonic() + options.max_time
        self._started = 0
        self._carried: dict[Slot, int] = {}
        self._rest_until = 0.0
        self._one_at_a_time = False
        self._unlaunched: tuple[list[SlotRun], list[SlotRun]] = [], []
        """Plain runs and async ones."""
        self._most_a_turn = len(board.slots)
        self._halves = queue.store.database.backend.works_apart and len(board.slots) >= _FEWEST_TO_HALVE
        self._stop: Stop | None = None

    def run(self, lease: float, conclude: Sequence[int] = ()) -> Stop:
        """Work until there is a reason to stop. `conclude` are jobs whose verdicts to carry out first."""
        with self._event_loop.serving(self.host.context):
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
                while not (self._has_reason_to_stop() and not self._is_busy()):
                    self._step()
        except GaveUp:
            pass
        finally:
            self._board.looped_at = math.inf  # What follows may take its time.
            self._close()
        assert self._stop is not None
        stopping = lifecycle.WorkerStopping(options.name, self._stop.name.lower(), self._started)
        lifecycle.announce(self._queue.events, stopping)
        return self._stop

    def _conclude(self, job_id: int) -> None:
        self._start(self._connection.call(Claims.take, [job_id]))
        while self._is_busy():
            if self._finished.runs:
                self._turn([self._finished.runs.pop(0)], 0)
            else:
                self._wait_for_slots()

    def _ask_for_refused_jobs(self) -> None:
        """This may be the newer worker that they wait for."""
        for name, due_in in self._connection.outlook().due_in.items():
            if due_in <= refused.LONGEST_PAUSE and not {name, ALL_QUEUES}.isdisjoint(self._options.queues):
                self._connection.call(lambda _, name: refused.offer_now(self._queue.store.database, name), name)

    def _step(self) -> None:
        if self._threads.are_starting():
            self._wait_for_slots()  # A turn now would settle few jobs, and take the interpreter from the others.
        runs = self._finished.runs
        finished = runs[: self._most_a_turn]
        del runs[: len(finished)]
        if finished and self._options.rest:
            self._rest_until = time.monotonic() + self._options.rest
        if finished and self._options.memory and _peak_megabytes() > self._options.memory:
            self._stop = self._stop or Stop.MEMORY
        room = self._room([run.has_follow_up for run in finished].count(False))
        if not finished and not room:
            self._wait_for_slots()
        elif not self._turn(finished, room) and room and not self._stop:
            self._idle()

    def _room(self, finished: int) -> int:
        now = self._board.looped_at = time.monotonic()
        if self._stop or now < self._rest_until or (self._carried and sum(self._carried.values()) >= MOST_CARRIED):
            return 0
        if now > self._queues_expire_at:
            self._look()
        free = len(self._free_slots) + finished
        if self._one_at_a_time:
            free = int(free == len(self._board.slots))
        return free if free <= self._quota - self._started else int(self._quota - self._started)

    def _turn(self, finished: list[SlotRun], room: int) -> bool:
        """Says whether there was anything to claim."""
        if self.host.suspects_outage or self.host.called_hooks:
            room = max(room - self._before_settling(finished), 0)
        changes = {run.claim.id: run.changes for run in finished if run.changes}
        data = TurnData(changes) if changes else None
        turn: Turn | SettledApart | None = self._ask_with_data(finished, room, data) if data else None
        alone: Sequence[SlotRun] = ()
        if data and turn is None:
            alone, finished = [run for run in finished if run.changes], [run for run in finished if not run.changes]
            room, data = max(room - [run.has_follow_up for run in alone].count(False), 0), None
        if turn is None:
            turn = self._ask([run.settlement for run in finished if not run.is_stored], room)
        for run in alone:
            self._unlaunched[run.handler.is_async].append(run)
        if isinstance(turn, SettledApart):
            finished, turn = self._without_refused(finished, turn), Turn([], room, turn.stored, (), turn.queued)
        queued, settled = turn.queued, turn.settled
        for run in itertools.chain(finished, map(self._turned_away, turn.turned_away)):
            if not run.is_stored and run.claim.id not in settled:
                run.settlement, run.has_follow_up = Settlement(run.claim, Outcome.SKIPPED, reason=_NOT_OURS), False
            if not run.is_reported:
                self._reporter.ended(run.settlement, run.seconds)
            if run.has_follow_up:
                run.is_stored = run.is_reported = True
                run.queued, queued = queued, ()
                self._unlaunched[run.handler.is_async].append(run)
            else:
                run.vacate()
                self._free_slots.append(run.slot)
                if self._carried:
                    self._carried.pop(run.slot, None)
        claims = self._without_suspects(turn.claims) if len(self._board.slots) > 1 and room else turn.claims
        self._started += len(claims) + len(turn.turned_away)
        self._board.jobs_started = self._started
        self._start(claims, data.fetched if data else None)
        return turn.fetched > 0

    def _ask_with_data(self, finished: list[SlotRun], room: int, data: TurnData) -> Turn | None:
        """None if each job has to store its changes alone."""
        self._launch()
        settlements = [run.settlement for run in finished if not run.is_stored]
        if (turn := self.host.grouping.turn(settlements, self._queues, room, data)) is None:
            self._connection.call(lambda _: self._connection.take_back_strays())
        for run in finished if turn else ():
            run.changes = ()
        return turn

    def _before_settling(self, finished: list[SlotRun]) -> int:
        """Returns how many more of the runs now need their slots for a follow-up."""
        host, before = self.host, sum(run.has_follow_up for run in finished)
        if called := host.called_hooks[:]:
            self._connection.call(Claims.strike_off_hooks, called)
            del host.called_hooks[: len(called)]
        if suspects := [run for run in finished if run in host.suspects_outage]:
            self._connection.call(Claims.probe)
            for run in suspects:
                host.suspects_outage.remove(run)
                run.weigh_outage(self._board.outage_seen_at)
        return max(sum(run.has_follow_up for run in finished) - before, 0)

    def _without_refused(self, finished: list[SlotRun], apart: SettledApart) -> list[SlotRun]:
        """A run whose outcome was refused keeps its slot, and comes back as finished a little later."""

        def come_back(run: SlotRun) -> None:
            self._finished.runs.append(run)
            self._finished.signal()

        for run in [run for run in finished if not run.is_stored]:
            if (stored := apart.stored.get(run.claim.id)) is None:
                timer = threading.Timer(_PAUSE_AFTER_REFUSAL, come_back, [run])
                timer.daemon = True
                timer.start()
            elif stored is not run.settlement:
                run.end_otherwise(stored)
        return [run for run in finished if run.is_stored or run.claim.id in apart.stored]

    def _ask(self, settlements: list[Settlement], room: int) -> Turn | SettledApart:
        if not (settlements or room):
            return Turn([])
        started, slots = time.monotonic(), len(self._board.slots)
        turn = self._connection.turn(settlements, self._queues, room, self._launch)
        if self._halves:
            # Half of the slots can work while the database settles the other half. It pays unless commits are slow.
            self._most_a_turn = (slots + 1) // 2 if time.monotonic() - started < _QUICK_TURN else slots
        return turn

    def _turned_away(self, settlement: Settlement) -> SlotRun:
        run = self._new_run(settlement.claim._replace(attempts=settlement.claim.attempts - 1))
        run.settlement, run.is_stored = settlement, True
        run.has_follow_up = self.host.attempts.has_follow_up(run)
        return run

    def _without_suspects(self, claims: list[Claim]) -> list[Claim]:
        self._one_at_a_time = any(map(recovery.must_run_alone, claims))
        if not self._one_at_a_time or (len(claims) == 1 and not self._is_busy()):
            return claims
        # The suspects go back to their places, to be claimed one by one once the slots have drained.
        suspects = [recovery.never_started(claim) for claim in claims if recovery.must_run_alone(claim)]
        self._connection.call(Claims.turn, suspects, [], 0)
        return [claim for claim in claims if not recovery.must_run_alone(claim)]

    def _start(self, claims: list[Claim], fetched: Fetched | None = None) -> None:
        fetched = fetched or self.host.grouping.fetch(claims)
        for run in map(self._new_run, claims):
            run.fetched = fetched
            self._unlaunched[run.handler.is_async].append(run)
        self._reporter.started([claim for claim in claims if claim.verdict is None])
        # Once launched, jobs keep the interpreter to themselves, so a turn that is due gets on its way first.
        if not (self._halves and claims and self._finished.runs):
            self._launch()

    def _new_run(self, claim: Claim) -> SlotRun:
        slot = self._free_slots.pop()
        slot.occupy(claim.id)
        if claim.context or len(claim.payload) > _SMALL_PAYLOAD:
            self._carried[slot] = claim.size
        if (handler := self._handlers.get((claim.name, claim.options))) is None:
            handler = handler_for(claim.name, claim.options)
            refuse_green_threads()  # The job's module may have brought them.
            if len(self._handlers) >= _MOST_HANDLERS:
                self._handlers.clear()
            if handler.problem is None:
                self._handlers[claim.name, claim.options] = handler
        return SlotRun(self.host, claim, slot, handler)

    def _launch(self) -> None:
        (plain, asynchronous), self._unlaunched = self._unlaunched, ([], [])
        self._reporter.flush()
        if asynchronous:
            self._event_loop.start(asynchronous)
        if plain and len(self._board.slots) > 1:
            self._threads.start(plain)
        elif plain:
            plain[0].context.run(plain[0].execute)
            self._finished.runs += plain

    def _idle(self) -> None:
        """Wait until a job may be due, a slot has finished, or it is time to stop."""
        options, just_claimed = self._options, True
        while not self._finished.runs and not self._has_reason_to_stop():
            may_end = (options.stop_when_empty or options.once) and not self._is_busy()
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
        self._launch()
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
            elif self._started >= self._quota:
                self._stop = Stop.MAX_JOBS
            elif time.monotonic() >= self._stop_at:
                self._stop = Stop.MAX_TIME
        return self._stop is not None

    def _wants_its_jobs_back(self) -> bool:
        """Asked at each step. A worker that has merely started its last job lets that finish."""
        is_asked = bool(self._board.stop_request) or time.monotonic() >= self._stop_at
        return is_asked or self._stop not in (None, Stop.MAX_JOBS)

    def _is_busy(self) -> bool:
        return len(self._free_slots) < len(self._board.slots)

    def _may_quit(self) -> bool:
        return self._has_reason_to_stop() and not self._is_busy()

    def _close(self) -> None:
        self._reporter.flush()
        self._threads.close()
        self._connection.close()
        self.host.grouping.close()
        self._finished.close()


def _peak_megabytes() -> float:
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
