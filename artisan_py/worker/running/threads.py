"""Where plain jobs run: in threads, or in the loop's own if there is one slot. Async ones are in `event_loop.py`."""

import threading
from collections.abc import Sequence
from queue import SimpleQueue

from artisan_py.worker.running.finished import Finished
from artisan_py.worker.running.slot_run import SlotRun


class Threads:
    def __init__(self, finished: Finished) -> None:
        self._finished = finished
        self._runs: SimpleQueue[SlotRun | None] = SimpleQueue()
        self._idle: list[None] = []
        self._count = 0

    def start(self, runs: Sequence[SlotRun]) -> None:
        ready = min(len(runs), len(self._idle))
        del self._idle[:ready]
        for run in runs:
            self._runs.put(run)
        for _ in range(len(runs) - ready):
            self._count += 1
            threading.Thread(target=self._work, name=f"artisan-job-{self._count}", daemon=True).start()

    def are_starting(self) -> bool:
        return not self._runs.empty()

    def close(self) -> None:
        for _ in range(self._count):
            self._runs.put(None)

    def _work(self) -> None:
        try:
            while run := self._runs.get():
                self._signal_if_all_have_started()
                run.context.run(run.execute)
                self._idle.append(None)
                self._finished.runs.append(run)
                self._signal_if_all_have_started()
                del run
        except BaseException as error:
            self._finished.break_down(error)

    def _signal_if_all_have_started(self) -> None:
        """Not before, so that one commit settles many."""
        if self._runs.empty():
            self._finished.signal()
