"""A loop's turn: store the outcomes of the runs that have finished, claim for the free slots, and start those jobs."""

import threading
import time
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Protocol

from artisan_py.model.job import Claim
from artisan_py.model.outcome import Outcome, Settlement
from artisan_py.orm.job.grouping import Fetched, TurnData
from artisan_py.storage.jobs.claim import Claims, Turn
from artisan_py.worker import recovery
from artisan_py.worker.board import Board
from artisan_py.worker.connection import SettledApart, WorkerConnection
from artisan_py.worker.running.slot_run import Host, SlotRun
from artisan_py.worker.running.slots import Slots

_NOT_OURS = "taken over, cancelled or cleared meanwhile"
_FEWEST_TO_HALVE, _QUICK_TURN = 32, 0.003
_PAUSE_AFTER_REFUSAL = 1.0
_HAS_FOLLOW_UP = attrgetter("has_follow_up")


class Reporter(Protocol):
    def started(self, claim: Claim) -> None: ...
    def ended(self, settlement: Settlement, seconds: float | None) -> None: ...
    def flush(self) -> None: ...


class TurnTaker:
    def __init__(
        self, host: Host, slots: Slots, connection: WorkerConnection, board: Board, reporter: Reporter
    ) -> None:
        self._host, self._slots, self._connection, self._board = host, slots, connection, board
        self._reporter = reporter
        self.jobs_started = 0
        self.most_settled = slots.count
        """How many runs the next turn should take."""
        self._halves = host.store.database.backend.works_apart and slots.count >= _FEWEST_TO_HALVE
        self._one_at_a_time = False

    def room(self, finished: list[SlotRun]) -> int:
        """For how many jobs there are slots once these runs are settled."""
        free = len(self._slots.free) + len(finished) - sum(map(_HAS_FOLLOW_UP, finished))
        return int(free == self._slots.count) if self._one_at_a_time else free

    def take(self, finished: list[SlotRun], queues: Sequence[str], room: int) -> bool:
        """Says whether there was anything to claim."""
        host, slots = self._host, self._slots
        if host.suspects_outage or host.called_hooks:
            room = max(room - self._before_settling(finished), 0)
        settlements, writers = [], []
        for run in finished:
            if not run.is_stored:
                settlements.append(run.settlement)
            if run.changes:
                writers.append(run)
        turn: Turn | SettledApart | None = None
        fetched = None
        if writers:
            data = TurnData({run.claim.id: run.changes for run in writers})
            if turn := self._ask_with_data(settlements, queues, room, data):
                fetched = data.fetched
                for run in writers:
                    run.changes = ()
            else:
                finished = [run for run in finished if not run.changes]
                settlements = [run.settlement for run in finished if not run.is_stored]
                room = max(room - len(writers) + sum(map(_HAS_FOLLOW_UP, writers)), 0)
        if turn is None:
            turn = self._ask(settlements, queues, room)
            for run in writers:  # Each stores its changes alone.
                slots.unlaunched[run.handler.is_async].append(run)
        if isinstance(turn, SettledApart):
            finished, turn = self._without_refused(finished, turn), Turn([], room, turn.stored, (), turn.queued)
        claims, found, settled, turned_away, queued = turn
        for run in chain(finished, map(self._turned_away, turned_away)) if turned_away else finished:
            if not run.is_stored and run.claim.id not in settled:
                run.settlement, run.has_follow_up = Settlement(run.claim, Outcome.SKIPPED, reason=_NOT_OURS), False
            if not run.is_reported:
                self._reporter.ended(run.settlement, run.seconds)
            if run.has_follow_up:
                run.is_stored = run.is_reported = True
                run.queued, queued = queued, ()
                slots.unlaunched[run.handler.is_async].append(run)
            else:
                slots.vacate(run)
        if slots.count > 1 and room:
            claims = self._without_suspects(claims)
        self._board.jobs_started = self.jobs_started = self.jobs_started + len(claims) + len(turned_away)
        self.start(claims, fetched)
        return found > 0

    def start(self, claims: list[Claim], fetched: Fetched | None = None) -> None:
        slots, fetched = self._slots, fetched or self._host.grouping.fetch(claims)
        for claim in claims:
            run = slots.occupy(claim)
            run.fetched = fetched
            slots.unlaunched[run.handler.is_async].append(run)
            if claim.verdict is None:
                self._reporter.started(claim)
        # Once launched, jobs keep the interpreter to themselves, so a turn that is due gets on its way first.
        if not (self._halves and claims and slots.finished.runs):
            slots.launch()

    def _ask(self, settlements: list[Settlement], queues: Sequence[str], room: int) -> Turn | SettledApart:
        if not (settlements or room):
            return Turn([])
        started, slots = time.monotonic(), self._slots
        turn = self._connection.turn(settlements, queues, room, slots.launch)
        if self._halves:
            # Half of the slots can work while the database settles the other half. It pays unless commits are slow.
            self.most_settled = (slots.count + 1) // 2 if time.monotonic() - started < _QUICK_TURN else slots.count
        return turn

    def _ask_with_data(
        self, settlements: list[Settlement], queues: Sequence[str], room: int, data: TurnData
    ) -> Turn | None:
        """None if each job has to store its changes alone."""
        self._slots.launch()
        if (turn := self._host.grouping.turn(settlements, queues, room, data)) is None:
            self._connection.call(lambda _: self._connection.take_back_strays())
        return turn

    def _before_settling(self, finished: list[SlotRun]) -> int:
        """Returns how many more of the runs now need their slots for a follow-up."""
        host, before = self._host, sum(map(_HAS_FOLLOW_UP, finished))
        if called := host.called_hooks[:]:
            self._connection.call(Claims.strike_off_hooks, called)
            del host.called_hooks[: len(called)]
        if suspects := [run for run in finished if run in host.suspects_outage]:
            self._connection.call(Claims.probe)
            for run in suspects:
                host.suspects_outage.remove(run)
                run.weigh_outage(self._board.outage_seen_at)
        return max(sum(map(_HAS_FOLLOW_UP, finished)) - before, 0)

    def _without_refused(self, finished: list[SlotRun], apart: SettledApart) -> list[SlotRun]:
        """A run whose outcome was refused keeps its slot, and comes back as finished a little later."""

        def come_back(run: SlotRun) -> None:
            self._slots.finished.runs.append(run)
            self._slots.finished.signal()

        for run in [run for run in finished if not run.is_stored]:
            if (stored := apart.stored.get(run.claim.id)) is None:
                timer = threading.Timer(_PAUSE_AFTER_REFUSAL, come_back, [run])
                timer.daemon = True
                timer.start()
            elif stored is not run.settlement:
                run.end_otherwise(stored)
        return [run for run in finished if run.is_stored or run.claim.id in apart.stored]

    def _turned_away(self, settlement: Settlement) -> SlotRun:
        run = self._slots.occupy(settlement.claim._replace(attempts=settlement.claim.attempts - 1))
        run.settlement, run.is_stored = settlement, True
        run.has_follow_up = self._host.attempts.has_follow_up(run)
        return run

    def _without_suspects(self, claims: list[Claim]) -> list[Claim]:
        self._one_at_a_time = any(map(recovery.must_run_alone, claims))
        if not self._one_at_a_time or (len(claims) == 1 and not self._slots.is_busy()):
            return claims
        # The suspects go back to their places, to be claimed one by one once the slots have drained.
        suspects = [recovery.never_started(claim) for claim in claims if recovery.must_run_alone(claim)]
        self._connection.call(Claims.turn, suspects, [], 0)
        return [claim for claim in claims if not recovery.must_run_alone(claim)]
