"""Sleeping until a file is written, where the system can tell: Linux's inotify."""

import ctypes
import os
import sys
from contextlib import suppress

_IN_MODIFY, _IN_ONESHOT = 0x2, 0x80000000


class FileWatch:
    """It fires once and must then be set again, so writers pay nothing while nobody waits."""

    def __init__(self, path: str) -> None:
        self._path = os.fsencode(path)
        self._descriptor = -1
        self.descriptors: list[int] = []
        """What becomes readable at the next write. Empty while the watch is not set."""

    def set(self) -> None:
        """Does nothing on other systems, or once the user's share of watches is used up."""
        if sys.platform == "linux" and not self.descriptors:
            library = ctypes.CDLL(None)
            if self._descriptor < 0:
                self._descriptor = library.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            if library.inotify_add_watch(self._descriptor, self._path, ctypes.c_uint32(_IN_MODIFY | _IN_ONESHOT)) >= 0:
                self.descriptors = [self._descriptor]

    def has_fired(self) -> bool:
        with suppress(BlockingIOError):
            if self.descriptors and os.read(self._descriptor, 4096):
                self.descriptors = []
                return True
        return False

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor, self.descriptors = -1, []
