"""Every private attribute of SQLAlchemy and Flask-SQLAlchemy that we rely on. Each function here has a test."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, Engine, NullPool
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
    twin, pool = copy.copy(engine), engine.pool
    if proxied := vars(engine).get("_proxied"):
        vars(twin)["_proxied"] = with_new_pool(proxied, keeps_connections=keeps_connections)
    elif keeps_connections:
        twin.pool = pool.recreate()
    else:
        twin.pool = NullPool(pool._creator, _dispatch=pool.dispatch, dialect=engine.dialect)
    return twin


def flask_engines(extension: Any) -> dict[Any, dict[str | None, Engine]]:
    """By application. `db.engines` needs a context, and leaving one runs the application's teardown functions."""
    return dict(extension._app_engines)
