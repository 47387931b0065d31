"""A lock that threads and tasks take in order of arrival."""

import asyncio
import concurrent.futures
import threading
from collections import deque
from collections.abc import Callable

from sqlalchemy.util import await_only

from artisan_py import bridge


class FairLock:
    __slots__ = ("_guard", "_is_taken", "_waiters")

    def __init__(self) -> None:
        self._guard, self._is_taken = threading.Lock(), False
        self._waiters: deque[concurrent.futures.Future[None]] = deque()

    def take(self, keep_waiting: Callable[[int], bool] = lambda waited: True) -> bool:
        """`keep_waiting` is asked at once and then each second, with the seconds so far. It may raise."""
        with self._guard:
            if not self._is_taken:
                self._is_taken = True
                return True
            self._waiters.append(ours := concurrent.futures.Future[None]())
        waited, has_come = 0, False
        try:
            while keep_waiting(waited) and not (has_come := _wait(ours)):
                waited += 1
            return has_come
        finally:
            if not has_come:
                self._leave(ours)

    def give_back(self) -> None:
        with self._guard:
            if self._waiters:
                self._waiters.popleft().set_result(None)
            else:
                self._is_taken = False

    def _leave(self, ours: concurrent.futures.Future[None]) -> None:
        with self._guard:
            if not ours.done():
                self._waiters.remove(ours)
                return
        self.give_back()


def _wait(future: concurrent.futures.Future[None]) -> bool:
    if bridge.can_suspend():
        await_only(asyncio.wait([asyncio.wrap_future(future)], timeout=1))
    else:
        concurrent.futures.wait([future], timeout=1)
    return future.done()
