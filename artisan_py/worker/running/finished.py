"""How slots hand their runs back to the loop."""

import socket
from contextlib import suppress

from artisan_py.worker.running.slot_run import SlotRun


class Finished:
    """Runs that are over, and a socket that becomes readable when there are some."""

    def __init__(self) -> None:
        self.runs: list[SlotRun] = []
        self._is_signalled = False
        self.breakdown: BaseException | None = None
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)
        self.descriptor = self._reader.fileno()

    def signal(self) -> None:
        if not self._is_signalled:
            self._is_signalled = True
            with suppress(OSError):
                self._writer.send(b"!")

    def break_down(self, error: BaseException) -> None:
        """A slot could not even record an outcome. The loop ends with this error, and its jobs are recovered."""
        self.breakdown = error
        self.signal()

    def reset_signal(self) -> None:
        with suppress(BlockingIOError):
            self._reader.recv(65536)
        # After reading, and before the loop looks at `runs`: a signal that was left out is then not missed.
        self._is_signalled = False
        if self.breakdown:
            raise self.breakdown

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
