"""Writes that a process's threads and tasks make at the same time share one commit."""

import asyncio
import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection

from artisan_py import bridge
from artisan_py.errors import DatabaseUnavailableError
from artisan_py.model.scope import off_the_clock
from artisan_py.storage.database import Database

T = TypeVar("T")

# After this long a write goes by itself, since only its own caller can tell whether its wait for a lock is hopeless.
_PATIENCE = 0.5


class _Write(NamedTuple):
    key: str
    statement: Callable[[Connection], Any]
    outcome: futures.Future[Any]
    """Its result may be an error. As its exception, asyncio would log it."""


class _Line:
    def __init__(self) -> None:
        self.writes: deque[_Write] = deque()
        self.alone, self.leading = threading.Lock(), threading.Lock()

    def take_all(self) -> list[_Write]:
        taken = []
        with suppress(IndexError):
            while True:
                if (write := self.writes.popleft()).outcome.set_running_or_notify_cancel():
                    taken.append(write)
        return taken


class GroupCommit:
    """The first in line leads: it begins a transaction, and runs all that has joined the line by then."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lines: defaultdict[int, _Line] = defaultdict(_Line)  # By process, since a fork copies held locks.

    def write(self, key: str, statement: Callable[[Connection], T]) -> T:
        """`Database.write` for one prepared statement, which locks the row `key`."""
        return self._database.through_caller(statement, lambda _: self._write(key, statement), True)

    def _write(self, key: str, statement: Callable[[Connection], T]) -> T:
        line = self._lines[os.getpid()]
        if not bridge.can_suspend() and line.alone.acquire(blocking=False):
            try:
                return self._database.write_alone(statement)
            finally:
                line.alone.release()
        outcome = futures.Future[T | Exception]()
        line.writes.append(_Write(key, statement, outcome))
        try:
            if line.leading.acquire(blocking=False):
                # All of it off the loop, so that cancelling the leader's task costs the others nothing.
                self._database.off_loop(self._lead, line)
            _wait_for(outcome, _PATIENCE)
        finally:
            is_withdrawn = outcome.cancel()
        if is_withdrawn:
            return self._database.write_alone(statement)
        _wait_for(outcome, None)
        if isinstance(result := outcome.result(), Exception):
            raise result
        return result

    def _lead(self, line: _Line) -> None:
        group: list[_Write] | None = None

        def run_all(connection: Connection) -> list[Any]:
            nonlocal group
            group = []
            line.leading.release()  # First, so that whoever joins too late for this group leads the next.
            group = line.take_all()
            group.sort(key=lambda write: write.key)  # All groups lock their rows in one order.
            return [write.statement(connection) for write in group]

        try:
            results = self._database.write_apart(run_all)
        except BaseException as error:
            if group is None:
                line.leading.release()
            cut_short = DatabaseUnavailableError("The commit that this cache write shared was interrupted.")
            for write in group or ():
                write.outcome.set_result(error if isinstance(error, Exception) else cut_short)
            raise
        for write, result in zip(group or (), results, strict=True):
            write.outcome.set_result(result)


def _wait_for(outcome: futures.Future[Any], seconds: float | None) -> None:
    if not outcome.done():
        with off_the_clock():
            if bridge.can_suspend():
                bridge.wait_for(asyncio.wait([asyncio.wrap_future(outcome)], timeout=seconds))
            else:
                futures.wait([outcome], seconds)
