"""Notices which sessions and connections of a thread or task have uncommitted writes.

Importing this module installs listeners on SQLAlchemy's Engine and Session classes, so that they also see the
application's own engines, Core statements and `text()`.
"""

import functools
import gc
import logging
import re
import sys
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Connection, Engine, ExceptionContext, event
from sqlalchemy.orm import Session, SessionTransaction

from artisan_py import bridge
from artisan_py.model.scope import job_scope
from artisan_py.orm import internals
from artisan_py.orm.transactions import Callback, Work, autocommits, open_work, take_write_lock, work_of
from artisan_py.storage.backends import engines, urls
from artisan_py.storage.backends.postgres.turns import connection_tag
from artisan_py.storage.backends.sqlite.write_lock import holds_write_lock

logger = logging.getLogger("artisan_py")

_MANAGED = "artisan_managed"

_FIRST_WORD = re.compile(r"(?:\s|\(|--[^\n]*|/\*.*?\*/)*+(\w+)", re.DOTALL)
_WRITE_IN_CTE = re.compile(r"\b(?:(?:insert|merge|replace)\s+into|delete\s+from|update\s[^()]{1,200}?\sset)\b", re.I)
_WRITES = {"insert", "update", "delete", "replace", "merge", "create", "alter", "drop", "truncate", "call", "do"}


@dataclass(eq=False)
class SessionWork:
    """One outermost transaction of a session, over all its connections."""

    session: "weakref.ref[Session]"
    works: list[Work] = field(default_factory=list)
    open: bool = True
    ending: str | None = None
    survived_collection: bool = False


class _Entry(NamedTuple):
    record: Work | SessionWork
    thread: int
    task: object


session_work: weakref.WeakKeyDictionary[Session, SessionWork] = weakref.WeakKeyDictionary()
_entries: ContextVar[tuple[_Entry, ...]] = ContextVar("artisan_open_work", default=())
_request: ContextVar[tuple[object, list[Work | SessionWork]] | None] = ContextVar("artisan_request", default=None)


async def request_scope() -> None:
    """A FastAPI dependency: a request's dependencies and endpoint count as one caller, in whatever threads."""
    task, request = bridge.current_task(), _request.get()
    if request is None or request[0] is not task:
        _request.set((task, own_records()))


def observe(session: Session, connections: Iterable[Connection] = ()) -> None:
    """Count the session's transaction, with the connections that it has so far, as this caller's."""
    record = session_work[session] = SessionWork(weakref.ref(session))
    _remember(record)
    for connection in connections:
        _on_session_connection(session, None, connection)


def note_write(connection: Connection) -> None:
    work = work_of(connection)
    work.note_write()
    _remember(work)


def own_records() -> list[Work | SessionWork]:
    """The open transactions of this very thread or task. Those inherited from a parent task are not."""
    entries, request = _entries.get(), _request.get()
    if not entries and not request:
        return []
    thread, task = bridge.thread_id(), bridge.current_task()
    records = [entry.record for entry in entries if entry.thread == thread and entry.task in (None, task)]
    if request and task in (None, request[0]):
        records += request[1]
    return [record for record in records if record.open]


def collect_abandoned(records: Iterable[Work | SessionWork]) -> None:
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
    return any(work.has_writes() for work in record.works) or bool(session.new or session.dirty or session.deleted)


@contextmanager
def managing(session: Session) -> Iterator[None]:
    """In this block the session's savepoints on SQLite lie inside a transaction, whoever made its engine."""
    outermost = _MANAGED not in session.info
    session.info[_MANAGED] = True
    try:
        yield
    finally:
        if outermost:
            del session.info[_MANAGED]


def _remember(record: Work | SessionWork) -> None:
    task, request = bridge.current_task(), _request.get()
    if request and task in (None, request[0]):
        request[1][:] = [*(other for other in request[1] if other.open and other is not record), record]
        return
    entry, entries = _Entry(record, bridge.thread_id(), task), _entries.get()
    if entry not in entries:
        _entries.set((*(other for other in entries if _is_alive(other.record)), entry))


def _is_alive(record: Work | SessionWork) -> bool:
    return record.open and (record.connection if isinstance(record, Work) else record.session)() is not None


def _is_write(statement: str, sqlite: bool) -> bool:
    match = _FIRST_WORD.match(statement)
    word = match[1].lower() if match else ""
    if word == "with":
        return _WRITE_IN_CTE.search(statement) is not None
    if word == "begin":
        return sqlite and statement.lower().split()[1:2] in (["immediate"], ["exclusive"])
    return word in _WRITES


def _is_managed(connection: Connection) -> bool:
    """Whether we decide when SQLite's transaction begins. Outside jobs, the application's engines are left alone."""
    if engines.OURS not in connection.get_execution_options() and job_scope.get() is None:
        work = open_work.get(connection)
        session = work.session() if work and work.session else None
        if session is None or _MANAGED not in session.info:
            return False
    return not autocommits(connection)


@event.listens_for(Engine, "before_cursor_execute", retval=True)
def _before_statement(
    connection: Connection, cursor: Any, statement: str, parameters: Any, context: Any, many: bool
) -> tuple[str, Any]:
    if engines.UNTRACKED in connection.get_execution_options():
        return statement, parameters
    sqlite = connection.dialect.name == "sqlite"
    writes = _is_write(statement, sqlite)
    if sqlite and _is_managed(connection):
        # SQLite has no FOR UPDATE; its write lock gives the same protection.
        locks = internals.locks_rows(getattr(context, "invoked_statement", None))
        if statement[:5].lower() == "begin":
            # Many applications send this as each transaction opens. It could not write once another had committed.
            statement = statement if writes else ""
        # A savepoint outside a transaction would commit when it is released.
        elif writes or locks or statement[:9].lower() == "savepoint":
            take_write_lock(connection)
            writes = True
    if writes:
        note_write(connection)
    return statement, parameters


@event.listens_for(Engine, "engine_connect")
def _on_connect(connection: Connection) -> None:
    engines.watch_for_forks(connection.engine)


@event.listens_for(Engine, "begin")
def _tag_job_transaction(connection: Connection) -> None:
    scope = job_scope.get()
    if scope and scope.worker_id and connection.dialect.name == "postgresql" and not autocommits(connection):
        tag = connection_tag(scope.worker_id, scope.job_id)
        connection.exec_driver_sql(f"SET LOCAL application_name = '{tag}'")


@event.listens_for(Engine, "handle_error")
def _on_error(context: ExceptionContext) -> None:
    scope = job_scope.get()
    if scope and context.engine and not context.is_pre_ping and (context.is_disconnect or context.connection is None):
        scope.note_lost_connection(urls.identity(context.engine))


@event.listens_for(Engine, "savepoint")
def _on_savepoint(connection: Connection, name: str) -> None:
    work_of(connection).depth += 1


@event.listens_for(Engine, "release_savepoint")
def _on_release(connection: Connection, name: str, context: None) -> None:
    work_of(connection).leave_savepoint(kept=True)


@event.listens_for(Engine, "rollback_savepoint")
def _on_savepoint_rollback(connection: Connection, name: str, context: None) -> None:
    work_of(connection).leave_savepoint(kept=False)


@event.listens_for(Engine, "commit")
def _on_commit(connection: Connection) -> None:
    work = open_work.pop(connection, None)
    if work is None:
        return
    work.end(committed=True)
    for callback in work.before_commit:
        callback()
    if work.session is None and (work.when_committed or work.when_settled):
        # A bare connection has no event after its commit, so commit here. SQLAlchemy's own then finds nothing to do.
        if connection.dialect.name != "sqlite" or holds_write_lock(connection):
            connection.exec_driver_sql("COMMIT")
        work.run_callbacks()


@event.listens_for(Engine, "rollback")
def _on_rollback(connection: Connection) -> None:
    work = open_work.pop(connection, None)
    if work is None:
        return
    work.end(committed=False)
    if work.session is None and work.when_settled:
        if not connection.invalidated:
            connection.dialect.do_rollback(connection.connection)
        work.run_callbacks()


@event.listens_for(Session, "after_transaction_create")
def _on_session_begin(session: Session, transaction: SessionTransaction) -> None:
    if transaction.parent is None:
        observe(session)


@event.listens_for(Session, "after_attach")
def _on_attach(session: Session, instance: object) -> None:
    if record := session_work.get(session):
        _remember(record)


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
        if work.when_committed or work.when_settled:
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
