"""The private attributes of other libraries that we rely on. Each function here has a test."""

import asyncio
import copy
import functools
import inspect
import itertools
import sqlite3
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any, TypeVar

from sqlalchemy import Connection, Dialect, Engine, NullPool, Pool, QueuePool, Table, event
from sqlalchemy.engine import create
from sqlalchemy.event import registry
from sqlalchemy.orm import InstanceState, Mapper, Session, SessionTransaction
from sqlalchemy.orm.session import _sessions

Hook = TypeVar("Hook", bound=Callable[..., Any])


# Models and their columns


def state_of(value: object) -> InstanceState[Any] | None:
    """None for anything but a model. `inspect` would take ten times as long to say so."""
    state = getattr(value, "_sa_instance_state", None)
    return state if isinstance(state, InstanceState) else None


def as_if_loaded(session: Session, mapper: Mapper[Any], key: tuple[Any, ...], values: Iterable[Any]) -> object:
    """A model with these attributes, as a query gives it. `add` would begin a transaction, and take thrice as long."""
    model = mapper.class_manager.new_instance()
    state = model._sa_instance_state
    state.dict.update(values)
    state.key, state.session_id = mapper.identity_key_from_primary_key(key), session.hash_key
    session.identity_map.add(state)
    return model


def by_name(mappers: Iterable[Mapper[Any]]) -> list[Mapper[Any]]:
    return sorted(mappers, key=lambda mapper: mapper._sort_key)


def inserted_as_null(mapper: Mapper[Any], table: Table) -> list[str]:
    """The columns for which a flush sends NULL if they have no value, whatever default the database has."""
    return sorted(mapper._insert_cols_as_none[table])


def takes_its_statement(default: Any) -> bool:
    """Whether a column's default is a function with a parameter. SQLAlchemy wraps the others."""
    if default is None or not default.is_callable:
        return False
    return getattr(default.arg, "__globals__", {}).get("__name__") != Table.__module__


def types_in(kind: Any) -> list[Any]:
    """A column's type, with its variants and the types that it is made of."""
    parts = [*kind._variant_mapping.values(), *(vars(kind).get(name) for name in ("item_type", "data_type"))]
    return [kind, *(one for part in parts if part is not None for one in types_in(part))]


def exempt_from_schema_maps(table: Table) -> None:
    table._use_schema_map = False


# Sessions


def all_sessions() -> list[Session]:
    return list(_sessions.values())


def pending_states(session: Session) -> tuple[list[InstanceState[Any]], list[InstanceState[Any]], bool]:
    """The changed and the added models, each in the order of a flush, and whether any is deleted."""
    changed = list(session.identity_map._modified)
    if len(changed) > 1:
        changed.sort(key=lambda state: (state.mapper._sort_key, state.mapper._persistent_sortkey_fn(state)))
    return changed, list(session._new), bool(session._deleted)


def are_new_models_kept(session: Session) -> bool:
    """Whether anything but the session refers to a model that was added."""
    new = session._new
    return any(sys.getrefcount(new[state]) > 2 + (state._strong_obj is not None) for state in new)


def close_as_if_committed(session: Session) -> None:
    """A rollback would expire its models, and a mere `close` leave their changes for another session to flush."""
    for state in list(session.identity_map._modified):
        state._commit_all(state.dict, session.identity_map)
    type(session).close(session)


def is_flushing(session: Session) -> bool:
    return session._flushing


@contextmanager
def as_if_flushing(session: Session) -> Iterator[None]:
    """A query then starts no autoflush."""
    session._flushing = True
    try:
        yield
    finally:
        session._flushing = False


@contextmanager
def free_to_flush(session: Session) -> Iterator[None]:
    """For a flush that has done all its work: SQLAlchemy would refuse the next, which a dispatch may need."""
    session._flushing = False
    try:
        yield
    finally:
        session._flushing = True


@contextmanager
def outside_its_block(session: Session) -> Iterator[None]:
    """Once the transaction of `with session.begin()` has ended, SQLAlchemy forbids any use of the session in it."""
    block, session._trans_context_manager = session._trans_context_manager, None
    try:
        yield
    finally:
        session._trans_context_manager = block


def transactions_of(session: Session) -> list[SessionTransaction]:
    return list(session._transaction._iterate_self_and_parents()) if session._transaction else []


def connections_of(transaction: SessionTransaction) -> set[Connection]:
    return {entry[0] for entry in transaction._connections.values()}


def forget_connection(transaction: SessionTransaction, connection: Connection) -> None:
    """The session will neither commit nor roll back what it has done there."""
    for bind in [bind for bind, entry in transaction._connections.items() if entry[0] is connection]:
        del transaction._connections[bind]


def choose_binds(transaction: SessionTransaction, choose: Callable[[Any], Any]) -> None:
    """`choose` gets each engine or connection that the session wants, and gives the one that it gets."""
    usual = transaction._connection_for_bind
    vars(transaction)["_connection_for_bind"] = lambda bind, options: usual(choose(bind), options)


def intercept_changes(session: Session, make: Callable[[Callable[[], object]], None]) -> None:
    """Leave it to `make` when a session takes note of a model that was added or assigned to."""
    save = session._save_or_update_state
    vars(session)["_save_or_update_state"] = lambda state: make(partial(lambda kept: save(state), state.obj()))
    session.identity_map._modified = modified = _Modified(session.identity_map._modified)
    modified.make = make


class _Modified(set[Any]):
    make: Callable[[Callable[[], object]], None]

    def add(self, state: Any) -> None:
        # While it is put off it must not look modified: another's rollback would discard the change.
        state.modified = False
        self.make(partial(self._note, state, state.obj()))

    def _note(self, state: Any, kept_alive: object) -> None:
        state.modified = True
        set.add(self, state)


# Connections, engines and pools


def savepoint_names(connection: Connection) -> list[str]:
    """The outermost first."""
    names, savepoint = list[str](), connection.get_nested_transaction()
    while savepoint is not None:
        names, savepoint = [savepoint._savepoint, *names], savepoint._previous_nested
    return names


def is_set_to_autocommit(connection: Connection) -> bool:
    """By an execution option, or by `create_engine`, whose level nothing public tells."""
    return connection._is_autocommit_isolation()


def is_in_its_block(connection: Connection) -> bool:
    return connection._trans_context_manager is not None


def locks_rows(statement: object) -> bool:
    return getattr(statement, "_for_update_arg", None) is not None


def has_own_json(dialect: Dialect) -> bool:
    return bool(dialect._json_serializer or dialect._json_deserializer)


def with_new_pool(engine: Engine, *, keeps_connections: bool = True) -> Engine:
    """The engine with all its options and listeners, but none of its connections."""
    pool = engine.pool
    if keeps_connections:
        return with_pool(engine, pool.recreate())
    return with_pool(engine, pool_like(pool, NullPool))


def pool_like(pool: Pool, kind: Callable[..., Pool], **options: Any) -> Pool:
    """A pool of another kind, which connects in the same way and has the same listeners."""
    return kind(pool._creator, _dispatch=pool.dispatch, dialect=pool._dialect, **options)


def with_pool(engine: Engine, pool: Any) -> Engine:
    twin = copy.copy(engine)
    vars(twin).pop("raw_connection", None)  # The wrapper from `keep_off_the_loop` leads to the old pool.
    if proxied := vars(engine).get("_proxied"):
        vars(twin)["_proxied"] = with_pool(proxied, pool)
    else:
        twin.pool = pool
    return twin


def has_own_creator(engine: Engine) -> bool:
    """Whether the engine's URL may have nothing to do with what it connects to."""
    is_usual = inspect.getmodule(engine.pool._creator) is create
    return not is_usual or bool(engine.dialect.dispatch.do_connect)


def fit_for_async_results(cursor_class: Any) -> None:
    """An `AsyncSession` tells each cursor that its rows will be read by plain calls."""

    async def nothing_to_do(cursor: object) -> None:
        pass

    cursor_class._async_soft_close = nothing_to_do


def flask_engines(extension: Any) -> dict[Any, dict[str | None, Engine]]:
    """By application. `db.engines` needs a context, and leaving one runs the application's teardown functions."""
    return dict(extension._app_engines)


class AnyLoopPool(QueuePool):
    """It never waits, since a wait would bind it to one loop."""

    _is_asyncio = True


# SQLAlchemy's events


def state_of_listeners() -> object:
    """Equal to what it was only if `event.listen` has added nothing since, on any target, that is still there."""
    try:
        return len(registry._key_to_collection), next(reversed(registry._key_to_collection))
    except RuntimeError:  # Another thread is adding one.
        return object()


def listen_before_commit(session: Session, hook: Callable[[Session], None]) -> None:
    """As `event.listen` with `insert=True`, which takes longer than making the session."""
    hooks: Any = session.dispatch.before_commit.for_modify(session.dispatch)
    hooks.listeners.appendleft(hook)


def without_listeners(kind: type[Connection], engine: Engine) -> Connection:
    return kind(engine, _has_events=False)


def listen_quietly(name: str) -> Callable[[Hook], Hook]:
    """`event.listens_for(Engine, name)`, but only for a connection that `has_events`: it turns none on."""

    def listen(hook: Hook) -> Hook:
        had_events = Engine._has_events
        event.listen(Engine, name, hook, **({"retval": True} if name == "before_cursor_execute" else {}))
        Engine._has_events = had_events
        return hook

    return listen


def has_events(connection: Connection) -> bool:
    return bool(connection._has_events or connection.engine._has_events)


def turn_events_on(connection: Connection) -> None:
    connection._has_events = True


def after_each_connect(hook: Callable[[Connection], None]) -> None:
    """As the event `engine_connect`. The mere presence of an event on the Engine class costs a query a seventh."""
    make = Connection.__init__

    @functools.wraps(make)
    def __init__(self: Connection, *args: Any, **kwargs: Any) -> None:
        make(self, *args, **kwargs)
        if kwargs.get("_has_events") is None:
            hook(self)

    Connection.__init__ = __init__  # type: ignore[method-assign]


def before_each_begin(hook: Callable[[Connection, bool], None]) -> None:
    """Ahead of the event `begin`, and also without events. The hook is told whether a session is the cause."""
    begin = Connection._begin_impl

    @functools.wraps(begin)
    def _begin_impl(self: Connection, transaction: Any) -> None:
        hook(self, _caller_of(sys._getframe(3)) == "_connection_for_bind")
        begin(self, transaction)

    Connection._begin_impl = _begin_impl  # type: ignore[method-assign]


def is_begun_by_application() -> bool:
    """In a listener of `begin`: whether the application called it, and not a first statement or a session."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code is not Connection.begin.__code__:
        frame = frame.f_back
    return bool(frame) and _caller_of(frame) not in ("_autobegin", "_connection_for_bind", "begun_connection")


def is_begun_for_savepoint() -> bool:
    """As a session's transaction is created: whether `begin_nested` needed one. Its origin does not tell."""
    frames = itertools.islice(traceback.walk_stack(sys._getframe(1)), 8)
    return any(frame.f_code is Session.begin.__code__ and frame.f_locals["nested"] for frame, _ in frames)


def is_being_closed() -> bool:
    """In a listener of `rollback`: whether the application closed the connection, and did not roll it back."""
    frames = itertools.islice(traceback.walk_stack(sys._getframe(1)), 8)
    return any(frame.f_code is Connection.close.__code__ for frame, _ in frames)


def _caller_of(frame: FrameType | None) -> str | None:
    return frame.f_back.f_code.co_name if frame and frame.f_back else None


# Drivers


def is_in_transaction(driver: Any) -> bool:
    """For a connection of any driver for Postgres or SQLite."""
    if hasattr(driver, "is_in_transaction"):
        return bool(driver.is_in_transaction())
    if hasattr(driver, "info"):
        return bool(driver.info.transaction_status)
    return bool(driver.in_transaction if hasattr(driver, "in_transaction") else driver._in_transaction)


def login_of(driver: Any) -> tuple[dict[str, Any], Any, Any]:
    """For asyncpg and pg8000: whom a connection signed in as, the address that it reached, and its TLS if any."""
    if socket := getattr(driver, "_usock", None):
        given = {"user": driver.user.decode(), "password": driver.password and driver.password.decode()}
        return given, socket.getpeername(), socket if hasattr(socket, "context") else None
    parameters, about = driver._params, driver._transport.get_extra_info
    given = {"user": parameters.user, "password": parameters.password, "dbname": parameters.database}
    return given, about("peername"), about("ssl_object")


def spare_idle_trips(driver: Any) -> None:
    """aiosqlite sends every call to a thread. Make those that cannot wait right here: they are half of a job's."""
    in_thread, unanswered = driver._execute, list[object]()

    async def execute(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        name, owner = function.__name__, getattr(function, "__self__", None)
        is_quick = name == "cursor" or (name == "close" and isinstance(owner, sqlite3.Cursor))
        if not unanswered and (is_quick or (name in ("commit", "rollback") and not driver.in_transaction)):
            return function(*args, **kwargs)
        # A call whose task was cancelled goes on in the thread, until a later one is answered.
        unanswered.append(call := object())
        result = await in_thread(function, *args, **kwargs)
        del unanswered[: unanswered.index(call) + 1 if call in unanswered else 0]
        return result

    driver._execute = execute


# asyncio and anyio


def future_awaited_by(task: object) -> "asyncio.Future[Any] | None":
    return getattr(task, "_fut_waiter", None)


def gathered_by(future: object) -> Iterable[object]:
    return getattr(future, "_children", ())


def callbacks_of(future: object) -> list[tuple[Any, Any]]:
    """Each with its context."""
    return list(getattr(future, "_callbacks", None) or ())


def thread_callbacks_of(future: Any) -> list[Any]:
    """For a future of `concurrent.futures`."""
    return list(future._done_callbacks)


def waiting_on(group: Any) -> list[Any]:
    """The task that is in a task group, or the futures that wait on the queue of `as_completed`."""
    if isinstance(group, asyncio.TaskGroup):
        return [task] if (task := vars(group)["_parent_task"]) else []
    if host := getattr(getattr(group, "cancel_scope", None), "_host_task", None):
        return [host]
    return list(getattr(getattr(group, "_done", group), "_getters", ()))


def thread_waiting_for(loop: object) -> int | None:
    """The thread that asgiref has blocked to run this event loop in another, as Flask does for an async view."""
    adapter = getattr(sys.modules.get("asgiref.sync"), "AsyncToSync", None)
    executor = getattr(adapter, "loop_thread_executors", {}).get(loop)
    return getattr(getattr(executor, "_work_thread", None), "ident", None)
