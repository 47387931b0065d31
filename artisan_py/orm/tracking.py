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
from typing import Any, NamedTuple

from sqlalchemy import Connection, Engine
from sqlalchemy.orm import Session, SessionTransaction, SessionTransactionOrigin

from artisan_py import bridge
from artisan_py.orm.transactions import (
    Callback,
    Work,
    work_of,
)

logger = logging.getLogger("artisan_py")

MANAGED = "artisan_managed"


@dataclass(eq=False)
class SessionWork:
    """One outermost transaction of a session, over all its connections."""

    session: "weakref.ref[Session]"
    works: list[Work] = field(default_factory=list)
    open: bool = True
    ending: str | None = None
    has_added: bool = False
    """Whether a model was added, which a session that is being closed no longer shows."""
    survived_collection: bool = False


Record = Work | SessionWork


class _Entry(NamedTuple):
    record: Record
    thread: int
    task: "asyncio.Task[Any] | None"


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


def observe(session: Session, connections: Iterable[Connection] = ()) -> None:
    """Count the session's transaction, with the connections that it has so far, as this caller's."""
    record = session_work[session] = SessionWork(weakref.ref(session))
    remember(record)
    for connection in connections:
        note_connection(session, connection)


def note_connection(session: Session, connection: Connection) -> None:
    record, work = session_work.get(session), work_of(connection)
    if record and work not in record.works:
        record.works.append(work)
        if not isinstance(session.bind, Connection):
            work.session = record.session


def remember(record: Record) -> None:
    if request := current_request():
        request.records[:] = [*(other for other in request.records if other.open and other is not record), record]
        return
    entry, entries = _Entry(record, bridge.thread_id(), bridge.current_task()), _entries.get()
    if entry not in entries:
        _entries.set((*(other for other in entries if _is_alive(other.record)), entry))


def forget_all() -> None:
    _entries.set(())
    _request.set(None)


def is_any_open() -> bool:
    """Whether this thread or task, or one that started it, has a transaction open."""
    for entry in _entries.get():
        if entry.record.open:
            return True
    return (request := _request.get()) is not None and any(record.open for record in request.records)


def own_records() -> list[Record]:
    """The open transactions of this very thread or task, oldest first. Those inherited from a parent task are not."""
    entries = _entries.get()
    if not entries and not _request.get():
        return []
    thread, task, request = bridge.thread_id(), bridge.current_task(), current_request()
    records = [entry.record for entry in entries if entry.thread == thread and entry.task in (None, task)]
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
            *(_Entry(record, request.thread, request.task) for record in request.records),
            *(entry for entry in entries if entry not in request.before),
        )
    return [
        (one.task, one.thread, one.record) for one in entries if one.record.open and one.task and one.task is not task
    ]


def request_of(task: object) -> Request | None:
    request = _request.get()
    return request if request and request.task is task else None


@contextmanager
def acting_for(records: Iterable[Record], request: Request | None) -> Iterator[None]:
    """In this block these are the caller's transactions, and that is its request."""
    entries, outer, thread, task = _entries.get(), _request.get(), bridge.thread_id(), bridge.current_task()
    _entries.set(tuple(_Entry(record, thread, task) for record in dict.fromkeys(records)))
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
    try:
        yield
    finally:
        session.info[MANAGED] -= 1


def _is_alive(record: Record) -> bool:
    return record.open and (record.connection if isinstance(record, Work) else record.session)() is not None
