"""Every private attribute of another library that we rely on. Each function here has a test."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, Engine, NullPool, Table
from sqlalchemy.engine import create
from sqlalchemy.orm import InstanceState, Session, SessionTransaction
from sqlalchemy.orm.session import _sessions


def state_of(value: object) -> InstanceState[Any] | None:
    """None for anything but a model. `inspect` would take ten times as long to say so."""
    state = getattr(value, "_sa_instance_state", None)
    return state if isinstance(state, InstanceState) else None


def all_sessions() -> list[Session]:
    return list(_sessions.values())


def connections_of(transaction: SessionTransaction) -> set[Connection]:
    return {entry[0] for entry in transaction._connections.values()}


def savepoint_depth(connection: Connection) -> int:
    depth, savepoint = 0, connection.get_nested_transaction()
    while savepoint is not None:
        depth, savepoint = depth + 1, savepoint._previous_nested
    return depth


def is_set_to_autocommit(connection: Connection) -> bool:
    """By an execution option, or by `create_engine`, whose level nothing public tells."""
    return connection._is_autocommit_isolation()


def locks_rows(statement: object) -> bool:
    return getattr(statement, "_for_update_arg", None) is not None


def is_flushing(session: Session) -> bool:
    return session._flushing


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


def with_new_pool(engine: Engine, *, keeps_connections: bool = True) -> Engine:
    """The engine with all its options and listeners, but none of its connections."""
    pool = engine.pool
    if keeps_connections:
        return with_pool(engine, pool.recreate())
    return with_pool(engine, NullPool(pool._creator, _dispatch=pool.dispatch, dialect=engine.dialect))


def with_pool(engine: Engine, pool: Any) -> Engine:
    twin = copy.copy(engine)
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


def exempt_from_schema_maps(table: Table) -> None:
    table._use_schema_map = False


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


def flask_engines(extension: Any) -> dict[Any, dict[str | None, Engine]]:
    """By application. `db.engines` needs a context, and leaving one runs the application's teardown functions."""
    return dict(extension._app_engines)
