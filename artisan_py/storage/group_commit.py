"""Writes that a process's threads and tasks make at the same time share one commit."""

import asyncio
import os
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from sqlalchemy import Connection

from artisan_py import bridge
from artisan_py.errors import DatabaseUnavailableError
from artisan_py.model.scope import off_the_clock
from artisan_py.storage.database import Database

T = TypeVar("T")

# After this long a write goes by itself, since only its own caller can tell whether its wait for a lock is hopeless.
_PATIENCE = 0.5


class _Write:
    result: Any = None
    error: BaseException | None = None

    def __init__(self, key: str, statement: Callable[[Connection], Any]) -> None:
        self.key, self.statement = key, statement
        self.ended: asyncio.Future[None] | threading.Event
        self.ended = asyncio.get_running_loop().create_future() if bridge.can_suspend() else threading.Event()

    def wait(self, seconds: float | None) -> bool:
        """Whether it has ended."""
        with off_the_clock():
            if isinstance(self.ended, threading.Event):
                return self.ended.wait(seconds)
            if not self.ended.done():
                bridge.wait_for(asyncio.wait([self.ended], timeout=seconds))
            return self.ended.done()


class _Line:
    def __init__(self) -> None:
        self.alone = threading.Lock()
        self._lock, self._has_leader = threading.Lock(), False
        self._writes: list[_Write] = []

    def join(self, write: _Write) -> bool:
        """Whether it is to lead."""
        with self._lock:
            self._writes.append(write)
            is_leader, self._has_leader = not self._has_leader, True
        return is_leader

    def leave(self, write: _Write) -> bool:
        """False if a leader has taken it."""
        with self._lock, suppress(ValueError):
            self._writes.remove(write)
            return True
        return False

    def take_all(self) -> list[_Write]:
        with self._lock:
            taken, self._writes, self._has_leader = self._writes, [], False
        return taken

    def give_up_leading(self) -> None:
        self._has_leader = False


class GroupCommit:
    """The first in line leads: it begins a transaction, and runs all that has joined the line by then."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lines: defaultdict[int, _Line] = defaultdict(_Line)  # By process, since a fork copies held locks.

    def write(self, key: str, statement: Callable[[Connection], T]) -> T:
        """`Database.write` for one prepared statement, which locks the row `key`."""
        return self._database.through_caller(statement, lambda _: self.write_apart(key, statement), True)

    def write_apart(self, key: str, statement: Callable[[Connection], T], *, is_one_statement: bool = True) -> T:
        """`write` from a caller that is in no transaction."""
        by_itself = self._database.write_alone if is_one_statement else self._database.write_apart
        line = self._lines[os.getpid()]
        if not bridge.can_suspend() and line.alone.acquire(blocking=False):
            try:
                return by_itself(statement)
            finally:
                line.alone.release()
        write = _Write(key, statement)
        try:
            if line.join(write):
                # All of it off the loop, so that cancelling the leader's task costs the others nothing.
                self._database.off_loop(self._lead, line)
            has_ended = write.wait(_PATIENCE)
        except BaseException:
            line.leave(write)
            raise
        if not has_ended:
            if line.leave(write):
                return by_itself(statement)
            write.wait(None)
        if write.error:
            raise write.error
        result: T = write.result
        return result

    def _lead(self, line: _Line) -> None:
        group: list[_Write] = []

        def run_all(connection: Connection) -> None:
            group.extend(line.take_all())
            for write in sorted(group, key=lambda write: write.key):  # All groups lock their rows in one order.
                write.result = write.statement(connection)

        try:
            self._database.write_apart(run_all)
        except BaseException as error:
            if not group:
                line.give_up_leading()
            cut_short = DatabaseUnavailableError("The commit that this write shared was interrupted.")
            for write in group:
                write.error = error if isinstance(error, Exception) else cut_short
            raise
        finally:
            _end(group)


def _end(group: list[_Write]) -> None:
    """An event loop is woken once for all its tasks, since each waking hands the interpreter's lock back and forth."""
    by_loop: defaultdict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = defaultdict(list)
    for write in group:
        if isinstance(write.ended, threading.Event):
            write.ended.set()
        else:
            by_loop[write.ended.get_loop()].append(write.ended)
    for loop, futures in by_loop.items():
        with suppress(RuntimeError):  # Its tasks were cancelled, and it is closed.
            loop.call_soon_threadsafe(_finish, futures)


def _finish(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        future.set_result(None)
