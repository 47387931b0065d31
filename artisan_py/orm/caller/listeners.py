"""Hears what SQLAlchemy's transactions do, and tells `tracking`.

Importing this module installs listeners on the Engine and Session classes, so that they also see the application's own
engines. Outside a job or a `DB` block they only watch.

A session's connection starts dormant: it sends no events and has no `Work` until it does more than query, or until
we ask about it. So a session that only reads pays next to nothing.
"""

import asyncio
import functools
import logging
from typing import Any

from sqlalchemy import Connection, Engine, ExceptionContext, event
from sqlalchemy.engine.interfaces import ExecuteStyle
from sqlalchemy.orm import Session, SessionTransaction, SessionTransactionOrigin
from sqlalchemy.orm.attributes import instance_state
from sqlalchemy.sql.expression import SavepointClause

from artisan_py.model.scope import job_scope
from artisan_py.orm import internals, write_lock
from artisan_py.orm.caller.tracking import (
    MANAGED,
    begun_for_savepoint,
    engines_seen,
    note_connection,
    note_dormant,
    observe,
    remember,
    session_of,
    session_work,
)
from artisan_py.orm.caller.transactions import (
    ON_WAKING,
    Callback,
    Work,
    autocommits,
    current_visit,
    driver_of,
    is_dormant,
    open_work,
    run_plainly,
    work_of,
)
from artisan_py.orm.job.plain_reads import is_plain_read
from artisan_py.storage.backends import engines, urls
from artisan_py.storage.backends.backend import connection_tag

logger = logging.getLogger("artisan_py")


def _is_managed(connection: Connection, work: Work) -> bool:
    """Whether we decide when SQLite's transaction begins. Otherwise the application's engines are left alone."""
    session = session_of(work)
    is_ours = work.is_jobs or engines.OURS in connection.get_execution_options()
    return bool(is_ours or (session and session.info.get(MANAGED))) and not autocommits(connection)


def _note_user(work: Work) -> None:
    """A transaction belongs to whoever uses it, in whatever thread it began."""
    if work.user is not (visit := current_visit()):
        work.user = visit
        remember(work)


def _on_connect(connection: Connection) -> None:
    if connection.engine not in engines_seen:
        engines_seen.add(connection.engine)
        engines.watch_for_forks(connection.engine)


def _before_begin(connection: Connection, is_for_session: bool) -> None:
    setattr(connection, ON_WAKING, None)
    options = connection.get_execution_options()
    if (not is_for_session or job_scope.get() or engines.OURS in options) and engines.UNTRACKED not in options:
        internals.turn_events_on(connection)


internals.after_each_connect(_on_connect)
internals.before_each_begin(_before_begin)


def _before_dormant_statement(*arguments: Any) -> None:
    context = arguments[-1]
    connection = context.root_connection
    if (dormant := getattr(connection, ON_WAKING, None)) is None:
        return
    statement = getattr(context.compiled, "statement", None)
    if getattr(statement, "is_select", False) and dormant.record.user is current_visit():
        if dormant.changes is not None and urls.identity(connection.engine) in write_lock.queue_databases:
            write_lock.watch_result(connection, context)
        return
    work = work_of(connection)
    _note_user(work)
    # It is too late for the events of these two.
    work.seen_to_write |= context.execute_style is ExecuteStyle.INSERTMANYVALUES
    if isinstance(statement, SavepointClause):
        work.enter_savepoint()


for _name in ("do_execute", "do_executemany", "do_execute_no_params"):
    event.listen(Engine, _name, _before_dormant_statement)


@internals.listen_quietly("begin")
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


@internals.listen_quietly("before_cursor_execute")
def _before_statement(
    connection: Connection, cursor: Any, statement: str, parameters: Any, context: Any, many: bool
) -> tuple[str, Any]:
    if connection.dialect.name == "sqlite" and (work := open_work.get(connection)):
        if _is_managed(connection, work):
            _note_user(work)  # Taking the lock sets the user, after which this would be no news.
            statement = write_lock.before_statement(connection, statement, parameters, context)
        elif work.is_overtaken:
            write_lock.before_unmanaged_statement(connection, statement, parameters, context)
    return statement, parameters


@internals.listen_quietly("after_cursor_execute")
def _after_statement(
    connection: Connection, cursor: Any, statement: str, parameters: Any, context: Any, many: bool
) -> None:
    """Seeing a write spares asking for it."""
    if work := open_work.get(connection):
        if not work.seen_to_write and cursor.rowcount > 0:
            work.seen_to_write = bool(context and context.is_crud) or cursor.description is None
        if work.is_jobs and not (work.is_sqlite or work.seen_to_write or is_plain_read(statement)):
            work.may_have_written = True
        _note_user(work)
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


@internals.listen_quietly("savepoint")
def _on_savepoint(connection: Connection, name: str) -> None:
    work_of(connection).enter_savepoint()


@internals.listen_quietly("release_savepoint")
def _on_release(connection: Connection, name: str, context: None) -> None:
    work = work_of(connection)
    if work.is_sqlite and work.carries_jobs and work.depth == 1:
        # If no BEGIN came before the savepoint, its release would commit the jobs. This namesake is released instead.
        connection.dialect.do_savepoint(connection, name)
    work.leave_savepoint(kept=True)


@internals.listen_quietly("rollback_savepoint")
def _on_savepoint_rollback(connection: Connection, name: str, context: None) -> None:
    work_of(connection).leave_savepoint(kept=False)


@internals.listen_quietly("commit")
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


@internals.listen_quietly("rollback")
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
            begun_for_savepoint.add(transaction)


@event.listens_for(Session, "after_attach")
def _on_attach(session: Session, instance: object) -> None:
    if record := session_work.get(session):
        record.has_added = record.has_added or not instance_state(instance).has_identity
        remember(record)


@event.listens_for(Session, "after_begin")
def _on_session_connection(session: Session, transaction: object, connection: Connection) -> None:
    if internals.has_events(connection) or session.info.get(MANAGED) or is_dormant(connection):
        note_connection(session, connection)
    else:
        note_dormant(session, connection)


def _note_ending(ending: str, session: Session) -> None:
    record = session_work.get(session)
    # Both events also fire for a savepoint, which leaves the connections' transactions open.
    if record and not any(work.open for work in record.awake):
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
    for work in record.awake:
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
