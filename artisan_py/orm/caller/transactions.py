"""What is known about one open transaction: whether it has written, and what should follow its end."""

import asyncio
import logging
import math
import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import get_ident
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from artisan_py import bridge
from artisan_py.orm import internals

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

logger = logging.getLogger("artisan_py")

Callback = Callable[[], object]
ON_WAKING = "artisan_on_waking"
"""The attribute of a dormant connection that completes its `Work`, once that is made."""

# A locking read takes a transaction id too, but only a weaker lock on its table. A savepoint's rollback frees both,
# though not the lock on a sequence.
_HAS_WRITTEN = """SELECT txid_current_if_assigned() IS NOT NULL AND EXISTS (
    SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation'
    AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
    AND relation NOT IN (SELECT seqrelid FROM pg_sequence))"""
_IDLE, _IN_TRANSACTION = 0, 2  # libpq's states of a connection


@dataclass(eq=False)
class Visit:
    """One piece of work in a thread. A server's pool runs many in turn, and each may leave its transaction open."""

    thread: int
    task: int | None
    parent: "Visit | None"
    """The visit that handed this one its work, and may be waiting for it."""


_visit: ContextVar[Visit | None] = ContextVar("artisan_visit", default=None)


def thread_and_task() -> "tuple[int, asyncio.Task[Any] | None]":
    return (bridge.thread_id(), bridge.current_task()) if bridge.running_loop() else (get_ident(), None)


def current_visit() -> Visit:
    visit, (thread, running) = _visit.get(), thread_and_task()
    task = id(running) if running else None
    if visit is None or visit.thread != thread or visit.task != task:
        _visit.set(visit := Visit(thread, task, visit))
    return visit


@dataclass(eq=False)
class Work:
    connection: "weakref.ref[Connection]"
    is_sqlite: bool
    session: "weakref.ref[Session] | None" = None
    open: bool = True
    committed: bool = False
    is_explicit: bool = False
    """Whether the application began it in so many words."""
    is_jobs: bool = False
    """Whether a job began it, on its own database or the queue's."""
    user: Visit | None = None
    """Who ran its last statement."""
    seen_to_write: bool = False
    may_have_written: bool = False
    """Whether a job has run a statement that could hide a write, as a function can."""
    has_tried_to_write: bool = False
    changes_before: int = -1
    """SQLite's count of changed rows when nothing was written yet."""
    locked_at: float = math.inf
    """When it was found to hold SQLite's write lock."""
    savepoints: list[bool] = field(default_factory=list)
    """For each open savepoint: whether anything was written before it."""
    lent_at: tuple[int, ...] = ()
    """The depths of the savepoints in which synchronous jobs run. SQLite gets those only with the first write."""
    unsent_savepoints: tuple[str, ...] = ()
    is_overtaken: bool = False
    """Whether we may have committed on another connection to its SQLite file meanwhile."""
    carries_jobs: bool = False
    is_borrowed: bool = False
    """Whether it carries only our own writes, which are committed even if it is rolled back."""
    before_commit: set[Callback] = field(default_factory=set)
    before_rollback: list[Callback] = field(default_factory=list)
    when_settled: list[Callback] = field(default_factory=list)
    when_awaited: list[Callable[[int], object]] = field(default_factory=list)
    """Called with a job's id before the transaction's owner waits for that job's result."""
    # Each entry remembers its savepoint depth, so that rolling a savepoint back takes its entries along.
    when_committed: list[tuple[int, Callback]] = field(default_factory=list)
    when_undone: list[tuple[int, Callback]] = field(default_factory=list)
    when_ended: list[Callback] = field(default_factory=list)
    """These come last, however it ended."""
    implicit_jobs: list[tuple[int, str]] = field(default_factory=list)
    _if_dropped: "weakref.finalize[Any, Any] | None" = None

    @property
    def depth(self) -> int:
        return len(self.savepoints)

    @property
    def has_callbacks(self) -> bool:
        return bool(self.when_settled or self.when_committed or self.when_ended)

    def live_connection(self) -> Connection | None:
        connection = self.connection()
        return connection if self.open and connection and not (connection.closed or connection.invalidated) else None

    def is_no_transaction(self) -> bool:
        """It sends no statement, so plain code may ask it of an async connection."""
        connection = self.live_connection()
        return connection is None or (autocommits(connection) and commits_each_statement(connection))

    def has_writes(self, *, ask: bool = True) -> bool:
        """Whether it has changed rows. Asking the database also finds what a function or the driver's COPY wrote."""
        connection = self.live_connection()
        if connection is None or commits_each_statement(connection):
            return False
        if self.is_sqlite:
            return total_changes(connection) != self.changes_before
        if ask and not self.seen_to_write and _can_be_asked(connection):
            with suppress(DBAPIError):
                self.seen_to_write = bool(run_plainly(connection, _HAS_WRITTEN).scalar())
        return self.seen_to_write

    def has_writes_off_loop(self) -> bool:
        """`has_writes`, without blocking an event loop while a plain driver asks its server."""
        connection = self.live_connection()
        asks_here = self.is_sqlite or connection is None or connection.dialect.is_async
        return self.has_writes() if asks_here else bridge.blocking(self.has_writes)

    def after_commit(self, callback: Callback) -> None:
        self.when_committed.append((self.depth, callback))

    def enter_savepoint(self) -> None:
        self.savepoints.append(self.has_writes(ask=False))

    def leave_savepoint(self, *, kept: bool) -> None:
        inner = self.depth
        if self.savepoints and not self.savepoints.pop() and not kept:
            self.forget_writes()
        if not kept:
            self._undo(inner)
        self.when_undone = _leave(self.when_undone, inner, kept)
        self.when_committed = _leave(self.when_committed, inner, kept)
        self.implicit_jobs = _leave(self.implicit_jobs, inner, kept)

    def forget_writes(self) -> None:
        self.seen_to_write = False
        if self.is_sqlite and (connection := self.live_connection()):
            self.changes_before = total_changes(connection)

    def note_implicit_job(self, name: str) -> None:
        self.implicit_jobs.append((self.depth, name))
        if self._if_dropped is None:
            self._if_dropped = weakref.finalize(self.connection(), self._log_if_dropped, os.getpid())

    def end(self, *, committed: bool) -> None:
        self.open, self.committed = False, committed
        if not committed:
            self._undo(0)
        if self._if_dropped:
            self._if_dropped.detach()

    def _undo(self, depth: int) -> None:
        for callback in [callback for entered, callback in self.when_undone if entered >= depth]:
            callback()

    def log_lost_jobs(self, how: str) -> None:
        if names := ", ".join(name for _, name in self.implicit_jobs):
            what = "session" if self.session else "connection"
            logger.warning("A %s was %s without commit or rollback, and these jobs went with it: %s.", what, how, names)

    def _log_if_dropped(self, process: int) -> None:
        if process == os.getpid():
            self.log_lost_jobs("dropped")

    def run_callbacks(self, run: Callable[[Callback], object] = lambda callback: callback()) -> None:
        """One that raises does not keep the others from running."""
        callbacks = self.when_settled + [callback for _, callback in self.when_committed if self.committed]
        callbacks += self.when_ended
        self.when_settled, self.when_committed, self.when_ended = [], [], []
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
        work = open_work[connection] = Work(weakref.ref(connection), connection.dialect.name == "sqlite")
        work.forget_writes()
        internals.turn_events_on(connection)
        if wake := getattr(connection, ON_WAKING, None):
            setattr(connection, ON_WAKING, None)
            wake(work)
    return work


def is_dormant(connection: Connection) -> bool:
    return getattr(connection, ON_WAKING, None) is not None


def is_usable(bind: Connection | Engine) -> bool:
    """An async driver is of use only to code that can suspend its task."""
    return not bind.dialect.is_async or bridge.can_suspend()


def driver_of(connection: Connection) -> Any:
    return connection.connection.driver_connection


def total_changes(connection: Connection) -> int:
    return int(driver_of(connection).total_changes)


def run_plainly(connection: Connection, statement: str) -> Any:
    """Whatever the application has set for its own statements: a server-side cursor takes only queries."""
    return connection.exec_driver_sql(statement, execution_options={"stream_results": False, "yield_per": None})


def autocommits(connection: Connection) -> bool:
    if internals.is_set_to_autocommit(connection):
        return True
    return getattr(connection.connection.dbapi_connection, "autocommit", False) is True


def commits_each_statement(connection: Connection) -> bool:
    """Such a connection is no transaction, unless a BEGIN was sent on it as a statement."""
    if connection.dialect.name == "sqlite":
        driver = driver_of(connection)
        return not driver.in_transaction and (driver.isolation_level is None or autocommits(connection))
    return autocommits(connection) and _state(connection) == _IDLE


def _state(connection: Connection) -> int:
    driver = driver_of(connection)
    if connection.dialect.driver == "asyncpg":
        return _IN_TRANSACTION if driver.is_in_transaction() else _IDLE
    unknown = _IDLE if autocommits(connection) else _IN_TRANSACTION
    return int(getattr(getattr(driver, "info", None), "transaction_status", unknown))


def _can_be_asked(connection: Connection) -> bool:
    return connection.dialect.name == "postgresql" and is_usable(connection) and _state(connection) == _IN_TRANSACTION
