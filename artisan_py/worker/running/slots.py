"""A loop's slots: which are free, and starting the runs that take them."""

from collections.abc import Callable

from artisan_py.model.job import Claim
from artisan_py.queue.run.handler import Handler, handler_for
from artisan_py.worker.board import Board, Slot
from artisan_py.worker.running.event_loop import EventLoop
from artisan_py.worker.running.finished import Finished
from artisan_py.worker.running.green_threads import refuse_green_threads
from artisan_py.worker.running.slot_run import Host, SlotRun
from artisan_py.worker.running.threads import Threads

MOST_CARRIED = 32 << 20
"""Nothing is claimed while the payloads of the running jobs are this large. Small ones are not counted."""
_SMALL_PAYLOAD = 16 << 10
_MOST_HANDLERS = 4096


class Slots:
    def __init__(self, host: Host, board: Board, before_launch: Callable[[], None]) -> None:
        self._host, self._before_launch = host, before_launch
        self.count, self.free = len(board.slots), list(reversed(board.slots))
        self.carried: dict[Slot, int] = {}
        self.finished = Finished()
        self.threads, self.event_loop = Threads(self.finished), EventLoop(self.finished, host.source)
        self.unlaunched: tuple[list[SlotRun], list[SlotRun]] = [], []
        """Plain runs and async ones."""
        self._handlers: dict[tuple[str, str | None], Handler] = {}

    def is_busy(self) -> bool:
        return len(self.free) < self.count

    def occupy(self, claim: Claim) -> SlotRun:
        slot = self.free.pop()
        slot.occupy(claim.id)
        if claim.context or len(claim.payload) > _SMALL_PAYLOAD:
            self.carried[slot] = claim.size
        return SlotRun(self._host, claim, slot, self._handlers.get((claim.name, claim.options)) or self._handler(claim))

    def vacate(self, run: SlotRun) -> None:
        run.slot.vacate()
        self.free.append(run.slot)
        if self.carried:
            self.carried.pop(run.slot, None)
        # The context leads back to the run, which would keep the job until the collector comes.
        run.job = run.stretch = None
        del run.context

    def launch(self) -> None:
        (plain, asynchronous), self.unlaunched = self.unlaunched, ([], [])
        self._before_launch()
        if asynchronous:
            self.event_loop.start(asynchronous)
        if plain and self.count > 1:
            self.threads.start(plain)
        elif plain:
            plain[0].context.run(plain[0].execute)
            self.finished.runs += plain

    def close(self) -> None:
        self.threads.close()
        self.finished.close()

    def _handler(self, claim: Claim) -> Handler:
        handler = handler_for(claim.name, claim.options)
        refuse_green_threads()  # The job's module may have brought them.
        if len(self._handlers) >= _MOST_HANDLERS:
            self._handlers.clear()
        if handler.problem is None:
            self._handlers[claim.name, claim.options] = handler
        return handler
