"""Notices which transactions a thread or task has open.

Importing this module installs listeners on SQLAlchemy's Engine and Session classes, so that they also see the
application's own engines. Outside a job or a `DB` block they only watch.
"""

import asyncio
import functools
import gc
import logging
import sys
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Connection, Engine, ExceptionContext, event
from sqlalchemy.orm import Session, SessionTransaction, SessionTransactionOrigin
from sqlalchemy.orm.attributes import instance_state

from artisan_py import bridge
from artisan_py.model.scope import job_scope
from artisan_py.orm import internals, write_lock
from artisan_py.orm.transactions import (
    Callback,
    Work,
    autocommits,
    current_visit,
    driver_of,
    open_work,
    run_plainly,
    work_of,
)
from artisan_py.storage.backends import engines, urls
from artisan_py.storage.backends.backend import connection_tag

logger = logging.getLogger("artisan_py")

_MANAGED = "artisan_managed"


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
    task: object


@dataclass
class Request:
    task: object
    records: list[Record]
    before_response: list[Callback] = field(default_factory=list)
    has_responded: bool = False


session_work: weakref.WeakKeyDictionary[Session, SessionWork] = weakref.WeakKeyDictionary()
_begun_for_savepoint: weakref.WeakSet[SessionTransaction] = weakref.WeakSet()
engines_seen: weakref.WeakSet[Engine] = weakref.WeakSet()
_entries: ContextVar[tuple[_Entry, ...]] = ContextVar("artisan_open_work", default=())
_request: ContextVar[Request | None] = ContextVar("artisan_request", default=None)


def enter_request() -> Request:
    task, request = bridge.current_task(), _request.get()
    if request is None or request.task is not task:
        _request.set(request := Request(task, own_records()))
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
        _on_session_connection(session, None, connection)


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


def own_records() -> list[Record]:
    """The open transactions of this very thread or task, oldest first. Those inherited from a parent task are not."""
    entries = _entries.get()
    if not entries and not _request.get():
        return []
    thread, task, request = bridge.thread_id(), bridge.current_task(), current_request()
    records = [entry.record for entry in entries if entry.thread == thread and entry.task in (None, task)]
    return [record for record in records + (request.records if request else []) if record.open]


def is_explicit(session: Session) -> bool:
    """Whether the application began the session's transaction, or a savepoint in it, in so many words."""
    transaction = session.get_transaction()
    is_begun = transaction is not None and transaction.origin is SessionTransactionOrigin.BEGIN
    is_begun = is_begun and transaction not in _begun_for_savepoint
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
    session.info[_MANAGED] = session.info.get(_MANAGED, 0) + 1
    try:
        yield
    finally:
        session.info[_MANAGED] -= 1


def _is_alive(record: Record) -> bool:
    return record.open and (record.connection if isinstance(record, Work) else record.session)() is not None


def _is_managed(connection: Connection, work: Work) -> bool:
    """Whether we decide when SQLite's transaction begins. Otherwise the application's engines are left alone."""
    session = work.session() if work.session else None
    is_ours = work.is_jobs or engines.OURS in connection.get_execution_options()
    return bool(is_ours or (session and session.info.get(_MANAGED))) and not autocommits(connection)


@event.listens_for(Engine, "engine_connect")
def _on_connect(connection: Connection) -> None:
    if connection.engine not in engines_seen:
        engines_seen.add(connection.engine)
        engines.watch_for_forks(connection.engine)


@event.listens_for(Engine, "begin")
def _on_begin(connection: Connection) -> None:
    if engines.UNTRACKED in connection.get_execution_options():
        return
    work, scope = work_of(connection), job_scope.get()
    if internals.is_begun_by_application():
        work.is_explicit = True
        remember(work)
    if scope and urls.identity(connection.engine) in scope.databases:
        work.is_jobs = True
        if scope.worker_id and connection.dialect.name == "postgresql" and not autocommits(connection):
            run_plainly(connection, f"SET LOCAL application_name = '{connection_tag(scope.worker_id, scope.job_id)}'")


@event.listens_for(Engine, "before_cursor_execute", retval=True)
def _before_statement(
    connection: Connection, cursor: Any, statement: str, parameters: Any, context: Any, many: bool
) -> tuple[str, Any]:
    if connection.dialect.name == "sqlite" and (work := open_work.get(connection)):
        if _is_managed(connection, work):
            statement = write_lock.before_statement(connection, statement, parameters, context)
        elif work.is_overtaken:
            write_lock.before_unmanaged_statement(connection, statement, parameters, context)
    return statement, parameters


@event.listens_for(Engine, "after_cursor_execute")
def _after_statement(
    connection: Connection, cursor: Any, statement: str, parameters: Any, context: Any, many: bool
) -> None:
    """A transaction belongs to whoever uses it, in whatever thread it began. Seeing a write spares asking for it."""
    if work := open_work.get(connection):
        if not work.seen_to_write and cursor.rowcount > 0:
            work.seen_to_write = bool(context and context.is_crud) or cursor.description is None
        if work.user is not (visit := current_visit()):
            work.user = visit
            remember(work)
        is_query = work.is_sqlite and context and not context.is_crud and cursor.description
        if is_query and (
            urls.identity(connection.engine) in write_lock.queue_databases or _is_managed(connection, work)
        ):
            write_lock.watch_result(connection, context)


@event.listens_for(Engine, "handle_error")
def _on_error(context: ExceptionContext) -> None:
    scope, work = job_scope.get(), open_work.get(context.connection) if context.connection else None
    if work and context.execution_context and getattr(context.execution_context, "is_crud", False):
        work.has_tried_to_write = True
    if work and work.is_jobs and work.depth and isinstance(context.original_exception, asyncio.CancelledError):
        # The drivers end the statement and go on. Dropping the connection would take the whole job's writes along.
        context.is_disconnect = "SAVEPOINT" in (context.statement or "SAVEPOINT")[:30]
    if scope and context.engine and not context.is_pre_ping and (context.is_disconnect or context.connection is None):
        scope.note_lost_connection(urls.identity(context.engine))


@event.listens_for(Engine, "savepoint")
def _on_savepoint(connection: Connection, name: str) -> None:
    work_of(connection).enter_savepoint()


@event.listens_for(Engine, "release_savepoint")
def _on_release(connection: Connection, name: str, context: None) -> None:
    work = work_of(connection)
    if work.is_sqlite and work.carries_jobs and work.depth == 1:
        # If no BEGIN came before the savepoint, its release would commit the jobs. This namesake is released instead.
        connection.dialect.do_savepoint(connection, name)
    work.leave_savepoint(kept=True)


@event.listens_for(Engine, "rollback_savepoint")
def _on_savepoint_rollback(connection: Connection, name: str, context: None) -> None:
    work_of(connection).leave_savepoint(kept=False)


@event.listens_for(Engine, "commit")
def _on_commit(connection: Connection) -> None:
    work = open_work.pop(connection, None)
    if work is None:
        return
    for callback in work.before_commit:
        callback()
    work.end(committed=True)
    if work.session is None and work.has_callbacks:
        # A bare connection has no event after its commit, so commit here. SQLAlchemy's own then finds nothing to do.
        try:
            if not work.is_sqlite:
                run_plainly(connection, "COMMIT")
            elif driver_of(connection).in_transaction:
                connection.dialect.do_commit(connection.connection)
        except BaseException:
            work.committed = False
            if not connection.invalidated:
                connection.dialect.do_rollback(connection.connection)
            raise
        finally:
            work.run_callbacks()


@event.listens_for(Engine, "rollback")
def _on_rollback(connection: Connection) -> None:
    work = open_work.get(connection)
    if work is None:
        return
    for callback in work.before_rollback:
        callback()
    del open_work[connection]
    work.end(committed=False)
    if work.session is None and work.implicit_jobs and internals.is_being_closed():
        work.log_lost_jobs("closed")
    if work.session is None and work.has_callbacks:
        if not connection.invalidated:
            connection.dialect.do_rollback(connection.connection)
        work.run_callbacks()


@event.listens_for(Session, "after_transaction_create")
def _on_session_begin(session: Session, transaction: SessionTransaction) -> None:
    if transaction.parent is None:
        observe(session)
        if transaction.origin is SessionTransactionOrigin.BEGIN and internals.is_begun_for_savepoint():
            _begun_for_savepoint.add(transaction)


@event.listens_for(Session, "after_attach")
def _on_attach(session: Session, instance: object) -> None:
    if record := session_work.get(session):
        record.has_added = record.has_added or not instance_state(instance).has_identity
        remember(record)


@event.listens_for(Session, "after_begin")
def _on_session_connection(session: Session, transaction: object, connection: Connection) -> None:
    record, work = session_work.get(session), work_of(connection)
    if record and work not in record.works:
        record.works.append(work)
        if not isinstance(session.bind, Connection):
            work.session = record.session


def _note_ending(ending: str, session: Session) -> None:
    record = session_work.get(session)
    # Both events also fire for a savepoint, which leaves the connections' transactions open.
    if record and not any(work.open for work in record.works):
        record.ending = ending


event.listen(Session, "after_commit", functools.partial(_note_ending, "commit"))
event.listen(Session, "after_rollback", functools.partial(_note_ending, "rollback"))


@event.listens_for(Session, "after_transaction_end")
def _on_session_end(session: Session, transaction: SessionTransaction) -> None:
    if transaction.nested and (record := session_work.get(session)):
        record.has_added = False  # What was added has been flushed or dropped, and the database knows which.
    record = session_work.pop(session, None) if transaction.parent is None else None
    if record is None:
        return
    record.open = False
    for work in record.works:
        if work.session is not record.session:
            continue
        if record.ending is None and not work.committed:
            work.log_lost_jobs("closed")
        work.committed = record.ending == "commit"
        if work.has_callbacks:
            _run_outside_block(session, work)


def _run_outside_block(session: Session, work: Work) -> None:
    scope = job_scope.get()
    with internals.outside_its_block(session):
        if scope and scope.opened_session is session:
            work.run_callbacks(functools.partial(_run_apart_from_job, session))
        else:
            work.run_callbacks()


def _run_apart_from_job(session: Session, callback: Callback) -> None:
    """The job's writes are stored, so an error must not fail it, and nobody else will commit what this writes."""
    try:
        callback()
        if session.in_transaction():
            session.commit()
    except Exception:
        logger.exception("An after-commit listener raised. What the job had committed stays.")
        session.rollback()
