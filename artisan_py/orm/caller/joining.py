"""Finds the transaction that the calling code is in, so that a job exists exactly when its data does."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from sqlalchemy import Connection, Engine, inspect
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session, scoped_session

from artisan_py.errors import DispatchError
from artisan_py.model.scope import job_scope
from artisan_py.orm import blocks, write_lock
from artisan_py.orm.blocks import Target
from artisan_py.orm.caller import late_import, tracking
from artisan_py.orm.caller.transactions import Work, is_usable, open_work, work_of
from artisan_py.orm.job.sharing import Sharing
from artisan_py.storage.backends import urls

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session

    AnySession = Session | scoped_session[Any] | Connection | AsyncSession | async_scoped_session[Any] | AsyncConnection

T = TypeVar("T")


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

    def begun_connection(self) -> Connection:
        connection = self.connection()
        if not connection.in_transaction():
            connection.begin()
        return connection

    def run(self, operation: Callable[[Connection], T]) -> T:
        """Use its connection. That of a job's session is used in the caller's turn, from any thread."""
        sharing = Sharing.of(self.session)
        return (sharing.call if sharing else operator.call)(lambda: operation(self.begun_connection()))

    def work(self) -> Work:
        return self.run(work_of)

    @property
    def is_a_job(self) -> bool:
        """Whether this is the session of a job whose attempt lasts, and which holds what it dispatches."""
        scope, sharing = job_scope.get(), Sharing.of(self.session)
        is_running = scope is not None and scope.held is not None and scope.opened_session is self.session
        return is_running and sharing is not None and sharing.holds_children

    def is_on(self, database: object) -> bool:
        return urls.identity(self.bind.engine) == database


DETACHED: Any = object()
"""In the place of a session: the dispatch belongs to no transaction, job or request."""

_left_out: ContextVar[Sequence[Session | Work]] = ContextVar("artisan_left_out", default=())


def chosen(session: Any, detached: bool) -> Any:
    """`session=` and `detached=` as one value."""
    if detached is False:
        return session
    if detached is not True or session is not None:
        raise DispatchError("detached= takes True, and then no session=: such a dispatch joins no transaction.")
    return DETACHED


def require_usable(bind: Connection | Engine, form: str = "`await job.adispatch()` or `await Cache.aput(...)`") -> None:
    if not is_usable(bind):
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


def is_detached(session: Any) -> bool:
    entered = blocks.innermost()
    return session is DETACHED or (session is None and entered is not None and entered.is_detached)


@contextmanager
def apart_if_detached(session: Any) -> Iterator[None]:
    """What a detached job dispatches as it runs at once belongs with its own writes, and not with its caller's."""
    token = _left_out.set([*_left_out.get(), *_own()] if is_detached(session) else _left_out.get())
    try:
        yield
    finally:
        _left_out.reset(token)


def binds_of(target: Target) -> list[Connection | Engine]:
    if isinstance(target, Connection):
        return [target]
    binds: list[Connection | Engine] = [c for work in tracking.works_of(target) if (c := work.connection())]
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
    of_models = [caller for session in carried if (caller := _session_writer(session, database, pending))]
    if of_models or not (holders := _joinable()):
        return _distinct(of_models)
    found = [
        _session_writer(one, database, pending) if isinstance(one, Session) else _writer(one, database)
        for one in holders
    ]
    return _distinct(filter(None, found))


def begun(database: object) -> Caller | None:
    """The innermost transaction on `database` that the caller has begun in so many words."""
    for holder in reversed(_joinable()):
        if isinstance(holder, Session):
            caller = explicit(holder, database) if tracking.is_explicit(holder) and not is_busy(holder) else None
        else:
            is_begun = holder.is_explicit or (holder.depth and not holder.session)
            caller = _caller_of(holder, database) if is_begun else None
        if caller:
            return caller._replace(implicit=True)
    return None


def open_transactions(database: object) -> list[tuple[Caller, Work]]:
    """The caller's transactions that have a connection to `database`, newest first."""
    late_import.catch_up(())
    target, found = blocks.lent(), dict[Work, Caller]()
    for holder in [*_own(), *([work_of(target) if isinstance(target, Connection) else target] if target else [])]:
        record = tracking.session_work.get(holder) if isinstance(holder, Session) else None
        for work in [holder] if isinstance(holder, Work) else record.works if record else ():
            if (caller := _caller_of(work, database)) and (work not in found or record):
                found[work] = caller._replace(session=holder) if isinstance(holder, Session) else caller
    # A synchronous job stands on its dispatcher's connection, whether it has used that yet or not.
    session = scope.opened_session if (scope := job_scope.get()) else None
    lent = open_work.get(session.bind) if session and isinstance(session.bind, Connection) else None
    if lent and (caller := _caller_of(lent, database)):
        found[lent] = caller._replace(session=session)
    return [(caller, work) for work, caller in reversed(found.items())]


def lock_holders(database: object) -> list[Caller]:
    """The caller's transactions that are known to hold SQLite's write lock on `database`."""
    return [caller for caller, work in open_transactions(database) if write_lock.is_held_by(work)]


def holds_lock_itself(database: object) -> bool:
    """Whether the caller holds SQLite's write lock in a transaction other than the job's."""
    holders = [(caller, work) for caller, work in open_transactions(database) if not Sharing.of(caller.session)]
    return any(write_lock.is_held_by(work) for _, work in holders)


def is_in_none() -> bool:
    """The quick answer for most dispatches: no transaction, block or job is anywhere near."""
    late_import.catch_up(())
    return blocks.innermost() is None and job_scope.get() is None and not tracking.is_any_open()


def has_pending_changes(session: Session) -> bool:
    return bool(session.new or session.deleted or any(map(session.is_modified, session.dirty)))


def _own() -> list[Session | Work]:
    """The job's session, then the caller's sessions and connections, oldest first."""
    scope, records = job_scope.get(), tracking.own_records()
    found: list[Session | Work] = [scope.opened_session] if scope and scope.opened_session else []
    if records:
        tracking.collect_abandoned(records)
        for record in records:
            if holder := tracking.session_of(record) or (record if isinstance(record, Work) else None):
                found.append(holder)
    return list(dict.fromkeys(found))


def _joinable() -> list[Session | Work]:
    """Not the session of a job that runs this one. What this one dispatches must go if it raises."""
    scope, left_out = job_scope.get(), _left_out.get()
    return [
        one
        for one in _own()
        if scope is None or one is scope.opened_session or not (Sharing.of(one) or one in left_out)
    ]


def _distinct(callers: Iterable[Caller]) -> list[Caller]:
    """One connection is one transaction, however many sessions stand on it."""
    sessions_last = sorted(callers, key=lambda caller: caller.session is not None)
    return list({one.bind if isinstance(one.bind, Connection) else one.session: one for one in sessions_last}.values())


def _caller_of(work: Work, database: object) -> Caller | None:
    connection = work.live_connection()
    if connection is None or not _matches(connection, database):
        return None
    return Caller(tracking.session_of(work), connection, implicit=True)


def _writer(work: Work, database: object, *, ask: bool = True) -> Caller | None:
    caller = _caller_of(work, database)
    return caller if caller and work.has_writes(ask=ask) else None


def is_busy(session: Session | None) -> bool:
    sharing = Sharing.of(session)
    return bool(sharing and sharing.is_busy())


def _session_writer(session: Session, database: object, pending: bool) -> Caller | None:
    record = tracking.session_work.get(session)
    if record is None or is_busy(session):
        return None
    # A job's dispatches share the fate of its session anyway, so that need not be asked.
    for work in record.works:
        if caller := _writer(work, database, ask=Sharing.of(session) is None):
            return caller._replace(session=session)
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
