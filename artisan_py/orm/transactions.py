"""What is known about one open transaction: whether it has written, and what should follow its end."""

import logging
import math
import os
import time
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection

from artisan_py import bridge
from artisan_py.errors import DispatchError
from artisan_py.orm import internals
from artisan_py.storage.backends import urls
from artisan_py.storage.backends.sqlite import write_lock

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

logger = logging.getLogger("artisan_py")

Callback = Callable[[], object]

_PARENT_PATIENCE = 10.0


@dataclass(eq=False)
class _Visit:
    """One piece of work in a thread. A server's pool runs many in turn, and each may leave its transaction open."""

    thread: int
    task: int | None
    parent: "_Visit | None"
    """The visit that handed this one its work, and may be waiting for it."""


_visit: ContextVar[_Visit | None] = ContextVar("artisan_visit", default=None)


def _current_visit() -> _Visit:
    visit, thread = _visit.get(), bridge.thread_id()
    task = id(running) if (running := bridge.current_task()) else None
    if visit is None or (visit.thread, visit.task) != (thread, task):
        _visit.set(visit := _Visit(thread, task, visit))
    return visit


@dataclass(eq=False)
class Work:
    connection: "weakref.ref[Connection]"
    session: "weakref.ref[Session] | None" = None
    open: bool = True
    committed: bool = False
    depth: int = 0
    written_at_depth: int | None = None
    writer: _Visit | None = None
    before_commit: set[Callback] = field(default_factory=set)
    when_settled: list[Callback] = field(default_factory=list)
    # Each entry remembers its savepoint depth, so that rolling a savepoint back takes its entries along.
    when_committed: list[tuple[int, Callback]] = field(default_factory=list)
    implicit_jobs: list[tuple[int, str]] = field(default_factory=list)
    writing_since: float = math.inf
    _if_dropped: "weakref.finalize[Any, Any] | None" = None

    def note_write(self) -> None:
        self.writer = _current_visit()
        self.writing_since = min(self.writing_since, time.monotonic())
        if self.written_at_depth is None:
            self.written_at_depth = self.depth

    def note_implicit_job(self, name: str) -> None:
        self.implicit_jobs.append((self.depth, name))
        if self._if_dropped is None:
            self._if_dropped = weakref.finalize(self.connection(), self._log_if_dropped, os.getpid())

    def end(self, *, committed: bool) -> None:
        self.open, self.committed = False, committed
        if self._if_dropped:
            self._if_dropped.detach()

    def log_lost_jobs(self, how: str) -> None:
        if names := ", ".join(name for _, name in self.implicit_jobs):
            logger.warning("A session was %s without commit or rollback, and these jobs went with it: %s.", how, names)

    def _log_if_dropped(self, process: int) -> None:
        if process == os.getpid():
            self.log_lost_jobs("dropped")

    def has_writes(self) -> bool:
        connection = self.connection()
        if not self.open or connection is None or connection.closed or connection.invalidated:
            return False
        if connection.dialect.name == "sqlite":
            # The write lock outlives a savepoint's rollback, and nobody else could write while it is held.
            return self.writer is not None and write_lock.holds_write_lock(connection)
        return self.written_at_depth is not None and not autocommits(connection)

    def leave_savepoint(self, *, kept: bool) -> None:
        inner, self.depth = self.depth, max(0, self.depth - 1)
        if self.written_at_depth == inner:
            self.written_at_depth = self.depth if kept else None
        self.when_committed = _leave(self.when_committed, inner, kept)
        self.implicit_jobs = _leave(self.implicit_jobs, inner, kept)

    def run_callbacks(self, run: Callable[[Callback], object] = lambda callback: callback()) -> None:
        """One that raises does not keep the others from running."""
        callbacks = self.when_settled + [callback for _, callback in self.when_committed if self.committed]
        self.when_settled, self.when_committed = [], []
        errors = []
        for callback in callbacks:
            try:
                run(callback)
            except Exception as error:
                errors.append(error)
        for later in errors[1:]:
            logger.error("An after-commit listener raised.", exc_info=later)
        if errors:
            raise errors[0]


def _leave(entries: list[tuple[int, Any]], depth: int, kept: bool) -> list[tuple[int, Any]]:
    first = len(entries)
    while first and entries[first - 1][0] >= depth:
        first -= 1
    entries[first:] = [(depth - 1, entry) for _, entry in entries[first:] if kept]
    return entries


open_work: weakref.WeakKeyDictionary[Connection, Work] = weakref.WeakKeyDictionary()


def work_of(connection: Connection) -> Work:
    work = open_work.get(connection)
    if work is None:
        work = open_work[connection] = Work(weakref.ref(connection))
    return work


def was_begun_by_hand(connection: Connection) -> bool:
    """Whether a connection that autocommits is inside a BEGIN that was sent as a statement."""
    driver: Any = connection.connection.driver_connection
    if connection.dialect.name == "sqlite":
        return bool(driver.in_transaction)
    return bool(
        driver.is_in_transaction() if connection.dialect.driver == "asyncpg" else driver.info.transaction_status
    )


def autocommits(connection: Connection) -> bool:
    if internals.is_set_to_autocommit(connection):
        return True
    return getattr(connection.connection.dbapi_connection, "autocommit", False) is True


def take_write_lock(connection: Connection) -> None:
    write_lock.take_write_lock(connection, lambda: refuse_own_lock(urls.identity(connection.engine)))


def refuse_own_lock(database: object) -> None:
    """Waiting for a transaction of this very caller, or of the event loop that it blocks, would never end."""
    visit, on_loop = _current_visit(), bridge.current_task() is not None
    for reference in open_work.keyrefs():
        connection = reference()
        work = open_work.get(connection) if connection else None
        if connection is None or work is None or work.writer is None:
            continue
        if urls.identity(connection.engine) != database:
            continue
        if (
            work.writer is visit.parent
            and time.monotonic() - work.writing_since > _PARENT_PATIENCE
            and work.has_writes()
        ):
            raise DispatchError(
                "The code that started this thread or task holds SQLite's write lock, and seems to be waiting for it. "
                "Dispatch from that code itself, with `await job.adispatch()` if it is async, or commit first."
            )
        if (work.writer is visit or (on_loop and work.writer.thread == visit.thread)) and work.has_writes():
            raise DispatchError(
                "Another task of this event loop holds SQLite's write lock, and a plain call would wait for it for "
                "ever. Use the async form, such as `await job.adispatch()`."
                if on_loop
                else "Another session of this thread holds SQLite's write lock. Commit it first, or put the code in "
                "`with DB.join(that_session):`."
            )
