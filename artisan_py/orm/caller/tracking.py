"""Which transactions a thread, task or request has open. `listeners.py` reports them here."""

import asyncio
import gc
import logging
import sys
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Connection, Engine
from sqlalchemy.orm import Session, SessionTransaction, SessionTransactionOrigin

from artisan_py import bridge
from artisan_py.orm import internals
from artisan_py.orm.caller.transactions import (
    ON_WAKING,
    Callback,
    Visit,
    Work,
    current_visit,
    is_dormant,
    thread_and_task,
    total_changes,
    work_of,
)

logger = logging.getLogger("artisan_py")

MANAGED = "artisan_managed"


@dataclass(eq=False, slots=True)
class SessionWork:
    """One outermost transaction of a session, over all its connections."""

    session: "weakref.ref[Session]"
    user: Visit
    """Who began it."""
    awake: list[Work] = field(default_factory=list)
    dormant: "tuple[weakref.ref[Connection], ...]" = ()
    open: bool = True
    ending: str | None = None
    has_added: bool = False
    """Whether a model was added, which a session that is being closed no longer shows."""
    survived_collection: bool = False

    @property
    def works(self) -> list[Work]:
        """It wakes the connections that are dormant."""
        for reference in self.dormant:
            connection = reference()
            if connection and is_dormant(connection) and connection.in_transaction() and not connection.invalidated:
                work_of(connection)
        self.dormant = ()
        return self.awake


@dataclass(slots=True)
class Dormant:
    """All that is known of a session's connection that has only queried."""

    record: SessionWork
    changes: int | None
    """SQLite's count of changed rows as it began."""

    def __call__(self, work: Work) -> None:
        work.user = self.record.user
        if self.changes is not None:
            work.changes_before = self.changes
        _attach(work, self.record)


Record = Work | SessionWork


_Entry = tuple[Record, int, "asyncio.Task[Any] | None"]
"""A transaction, with the thread and task that have used it."""


@dataclass
class Request:
    task: "asyncio.Task[Any] | None"
    thread: int
    records: list[Record]
    before: tuple[_Entry, ...]
    """What its task knew of when it began."""
    before_response: list[Callback] = field(default_factory=list)
    has_responded: bool = False


session_work: weakref.WeakKeyDictionary[Session, SessionWork] = weakref.WeakKeyDictionary()
begun_for_savepoint: weakref.WeakSet[SessionTransaction] = weakref.WeakSet()
engines_seen: weakref.WeakSet[Engine] = weakref.WeakSet()
_entries: ContextVar[tuple[_Entry, ...]] = ContextVar("artisan_open_work", default=())
_request: ContextVar[Request | None] = ContextVar("artisan_request", default=None)


def enter_request() -> Request:
    task, request = bridge.current_task(), _request.get()
    if request is None or request.task is not task:
        _request.set(request := Request(task, bridge.thread_id(), own_records(), _entries.get()))
    return request


def current_request() -> Request | None:
    """The request of this task, or of the task that handed this thread its work."""
    request = _request.get()
    return request if request and bridge.current_task() in (None, request.task) else None


def works_of(session: Session | None) -> list[Work]:
    record = session_work.get(session) if session else None
    return record.works if record else []


def session_of(record: Record) -> Session | None:
    return record.session() if record.session else None


def observe(session: Session, connections: Iterable[Connection] = ()) -> None:
    """Count the session's transaction, with the connections that it has so far, as this caller's."""
    record = session_work[session] = SessionWork(weakref.ref(session), current_visit())
    remember(record)
    for connection in connections:
        note_connection(session, connection)


def note_connection(session: Session, connection: Connection) -> None:
    record, work = session_work.get(session), work_of(connection)
    if record:
        _attach(work, record)


def note_dormant(session: Session, connection: Connection) -> None:
    if record := session_work.get(session):
        changes = total_changes(connection) if connection.dialect.name == "sqlite" else None
        setattr(connection, ON_WAKING, Dormant(record, changes))
        record.dormant += (weakref.ref(connection),)


def _attach(work: Work, record: SessionWork) -> None:
    if (session := record.session()) and work not in record.awake:
        record.awake.append(work)
        if not isinstance(session.bind, Connection):
            work.session = record.session


def remember(record: Record) -> None:
    if _request.get() and (request := current_request()):
        request.records[:] = [*(other for other in request.records if other.open and other is not record), record]
        return
    entry = (record, *thread_and_task())
    if entry not in (entries := _entries.get()):
        if len(entries) == 1 and not entries[0][0].open:
            _entries.set((entry,))
        else:
            _entries.set((*(other for other in entries if _is_alive(other[0])), entry))


def forget_all() -> None:
    _entries.set(())
    _request.set(None)


def is_any_open() -> bool:
    """Whether this thread or task, or one that started it, has a transaction open."""
    for record, _, _ in _entries.get():
        if record.open:
            return True
    return (request := _request.get()) is not None and any(record.open for record in request.records)


def own_records() -> list[Record]:
    """The open transactions of this very thread or task, oldest first. Those inherited from a parent task are not."""
    entries = _entries.get()
    if not entries and not _request.get():
        return []
    thread, task, request = bridge.thread_id(), bridge.current_task(), current_request()
    threads = thread, task and internals.thread_waiting_for(task.get_loop())
    records = [record for record, its_thread, its_task in entries if its_thread in threads and its_task in (None, task)]
    return [record for record in records + (request.records if request else []) if record.open]


def inherited() -> list[tuple["asyncio.Task[Any]", int, Record]]:
    """The open transactions of the tasks that started this task or thread, with their task and thread, oldest first."""
    entries, request = _entries.get(), _request.get()
    if not entries and not request:
        return []
    task = bridge.current_task()
    if request:
        # A request answers for itself, whoever awaits it.
        entries = (
            *((record, request.thread, request.task) for record in request.records),
            *(entry for entry in entries if entry not in request.before),
        )
    return [(other, thread, record) for record, thread, other in entries if record.open and other and other is not task]


def request_of(task: object) -> Request | None:
    request = _request.get()
    return request if request and request.task is task else None


@contextmanager
def acting_for(records: Iterable[Record], request: Request | None) -> Iterator[None]:
    """In this block these are the caller's transactions, and that is its request."""
    entries, outer, thread, task = _entries.get(), _request.get(), bridge.thread_id(), bridge.current_task()
    _entries.set(tuple((record, thread, task) for record in dict.fromkeys(records)))
    _request.set(request and replace(request, task=task, thread=thread))
    try:
        yield
    finally:
        _entries.set(entries)
        _request.set(outer)


def is_explicit(session: Session) -> bool:
    """Whether the application began the session's transaction, or a savepoint in it, in so many words."""
    transaction = session.get_transaction()
    is_begun = transaction is not None and transaction.origin is SessionTransactionOrigin.BEGIN
    is_begun = is_begun and transaction not in begun_for_savepoint
    return session.is_active and (is_begun or session.in_nested_transaction())


def collect_abandoned(records: Iterable[Record]) -> None:
    """Get rid of sessions that the program has dropped unfinished, as after an exception.

    Each refers to itself through its transaction, so it lingers until a collection, and would swallow every dispatch.
    """
    for record in records:
        if isinstance(record, SessionWork) and not record.survived_collection and _seems_abandoned(record):
            record.survived_collection = True
            gc.collect()


def _seems_abandoned(record: SessionWork) -> bool:
    # Only the argument and the session's own transaction refer to it. Counting is cheap, and the collector decides.
    if sys.getrefcount(record.session()) > 2 or (session := record.session()) is None:
        return False
    has_changes = bool(session.new or session.dirty or session.deleted)
    return has_changes or is_explicit(session) or any(work.has_writes(ask=False) for work in record.works)


@contextmanager
def managing(session: Session) -> Iterator[None]:
    """In this block the session's savepoints on SQLite lie inside a transaction, whoever made its engine."""
    session.info[MANAGED] = session.info.get(MANAGED, 0) + 1
    works_of(session)  # A dormant connection would not tell of its savepoints.
    try:
        yield
    finally:
        session.info[MANAGED] -= 1


def _is_alive(record: Record) -> bool:
    return record.open and (record.connection if isinstance(record, Work) else record.session)() is not None
