"""Finds the transaction that the calling code is in, so that a job exists exactly when its data does."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import Connection, Engine, inspect
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session, scoped_session

from artisan_py import bridge
from artisan_py.errors import DispatchError
from artisan_py.model.scope import job_scope
from artisan_py.orm import late_import, tracking
from artisan_py.orm.transactions import Work, autocommits, was_begun_by_hand, work_of
from artisan_py.storage.backends import urls

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session

    AnySession = Session | scoped_session[Any] | Connection | AsyncSession | async_scoped_session[Any] | AsyncConnection

Target = Session | Connection


class Caller(NamedTuple):
    """A transaction of the caller's. `bind` is its connection, or the engine that its session will connect to."""

    session: Session | None
    bind: Connection | Engine
    implicit: bool

    def connection(self) -> Connection:
        require_usable(self.bind)
        if self.session is None:
            assert isinstance(self.bind, Connection)
            return self.bind
        # Going through the session lets it begin a savepoint that it has so far only promised.
        with tracking.managing(self.session):
            return self.session.connection(bind_arguments={"bind": self.bind})

    def commits_each_statement(self) -> bool:
        connection = self.connection()
        return autocommits(connection) and not was_begun_by_hand(connection)

    def begun_connection(self) -> Connection:
        connection = self.connection()
        if not connection.in_transaction():
            connection.begin()
        return connection


@dataclass(eq=False)
class _Block:
    target: Target | None
    thread: int
    task: object
    outer: "_Block | None"
    has_raised: bool = False


_block: ContextVar[_Block | None] = ContextVar("artisan_block", default=None)


def keep_open(session: Session) -> bool:
    """Make `close` do nothing, and say whether that is news.

    A job or a `DB` block lends its session to whatever it calls. A helper's `with DB.session() as session:`, which is
    right everywhere else, would silently discard the lender's writes.
    """
    is_news = "close" not in vars(session)
    vars(session)["close"] = lambda: None
    return is_news


def allow_closing(session: Session) -> None:
    vars(session).pop("close", None)


def require_usable(bind: Connection | Engine, form: str = "`await job.adispatch()` or `await Cache.aput(...)`") -> None:
    if bind.dialect.is_async and not bridge.can_suspend():
        raise DispatchError(
            "The caller's transaction is async, and a plain call cannot take part in it. "
            f"Use the async form, such as {form}."
        )


def as_target(given: Any) -> Target:
    """The plain session or connection behind any of SQLAlchemy's wrappers."""
    if isinstance(given, scoped_session) or type(given).__name__ == "async_scoped_session":
        given = given()
    target = getattr(given, "sync_session", None) or getattr(given, "sync_connection", None) or given
    if not isinstance(target, Session | Connection):
        raise DispatchError(f"session= takes a Session or a Connection, not {type(given).__name__}.")
    return target


@contextmanager
def block(target: Target | None) -> Iterator[None]:
    entered = _Block(target, bridge.thread_id(), bridge.current_task(), _block.get())
    _block.set(entered)
    lent = target if isinstance(target, Session) and keep_open(target) else None
    try:
        yield
    except BaseException:
        entered.has_raised = True
        raise
    finally:
        if lent:
            allow_closing(lent)
        # Contexts copied inside the block outlive it, and a framework may leave it in another context than it entered.
        entered.target = None
        _block.set(entered.outer)


def enclosing_blocks() -> list[_Block]:
    blocks, entered = [], _block.get()
    while entered is not None:
        blocks.append(entered)
        entered = entered.outer
    return blocks


def enclosing_block() -> Target | None:
    """The session of the enclosing `DB` block. It reaches the threads that the block waits for, but no other task."""
    entered = _block.get()
    if entered is None:
        return None
    task = bridge.current_task()
    is_ours = task is None or task is entered.task or (entered.task is None and entered.thread == bridge.thread_id())
    return entered.target if is_ours else None


def binds_of(target: Target) -> list[Connection | Engine]:
    if isinstance(target, Connection):
        return [target]
    record = tracking.session_work.get(target)
    binds: list[Connection | Engine] = [c for work in (record.works if record else ()) if (c := work.connection())]
    try:
        binds.insert(0, target.get_bind())
    except UnboundExecutionError:
        binds += [bind for bind in getattr(target, "binds", {}).values() if isinstance(bind, Connection | Engine)]
    return binds


def explicit(target: Target, database: object) -> Caller | None:
    for bind in binds_of(target):
        if urls.identity(bind.engine) == database:
            return Caller(target if isinstance(target, Session) else None, bind, implicit=False)
    return None


def writers(database: object, carried: Sequence[Session] = (), *, pending: bool = True) -> list[Caller]:
    """Whoever has uncommitted writes on `database` (None: on any): carried models' sessions, else the caller's."""
    late_import.catch_up(carried)
    found = [caller for session in carried if (caller := _session_writer(session, database, pending))]
    if not found:
        scope = job_scope.get()
        sessions = [scope.opened_session] if scope and scope.opened_session else []
        records = tracking.own_records()
        if not records and not sessions:
            return []
        tracking.collect_abandoned(records)
        for record in records:
            if isinstance(record, Work):
                found += _connection_writers([record], database)
            elif session := record.session():
                sessions.append(session)
        found[:0] = [caller for session in sessions if (caller := _session_writer(session, database, pending))]
    # One connection is one transaction, however many sessions stand on it.
    distinct = {c.bind if isinstance(c.bind, Connection) else c.session: c for c in reversed(found)}
    return list(distinct.values())


def _connection_writers(works: list[Work], database: object) -> list[Caller]:
    return [
        Caller(work.session() if work.session else None, connection, implicit=True)
        for work in works
        if work.has_writes() and (connection := work.connection()) and _matches(connection, database)
    ]


def _session_writer(session: Session, database: object, pending: bool) -> Caller | None:
    record = tracking.session_work.get(session)
    if record is None:
        return None
    for caller in _connection_writers(record.works, database):
        return Caller(session, caller.bind, implicit=True)
    return _pending_writer(session, database) if pending else None


def _pending_writer(session: Session, database: object) -> Caller | None:
    if not session.is_active:
        return None
    changed = [*session.new, *session.deleted, *filter(session.is_modified, session.dirty)]
    for model in {type(instance) for instance in changed}:
        try:
            bind = session.get_bind(inspect(model))
        except UnboundExecutionError:
            continue
        if _matches(bind, database):
            return Caller(session, bind, implicit=True)
    return None


def _matches(bind: Connection | Engine, database: object) -> bool:
    return database is None or urls.identity(bind.engine) == database


def lock_holders(database: object) -> list[Caller]:
    """The caller's transactions that hold SQLite's write lock on `database`."""
    target = enclosing_block()
    if isinstance(target, Connection):
        return _connection_writers([work_of(target)], database) or writers(database, pending=False)
    return writers(database, [target] if target else (), pending=False)
