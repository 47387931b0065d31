"""Transactions that began before artisan-py was imported, as when a function imports its job after a flush.

No event has told of them, so they are looked for among what the calling code can reach, once for each caller.
"""

import sys
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from types import FrameType, ModuleType
from typing import Any

import greenlet
from sqlalchemy import Connection
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession
from sqlalchemy.orm import Session, scoped_session

from artisan_py.orm import internals, write_lock
from artisan_py.orm.caller import tracking
from artisan_py.orm.caller.transactions import current_visit, is_dormant, is_usable, open_work, work_of
from artisan_py.orm.engines import identifying

_open_at_import = weakref.WeakSet(session for session in internals.all_sessions() if session.in_transaction())
_has_looked: ContextVar[bool] = ContextVar("artisan_looked_for_earlier", default=False)
_anybody_has_looked = False


def catch_up(carried: Iterable[Session]) -> None:
    global _anybody_has_looked
    for session in carried:
        _adopt_session(session)
    if _anybody_has_looked and (_has_looked.get() or not any(map(_is_unobserved, list(_open_at_import)))):
        return
    targets = list({id(target): target for value in _reachable() if (target := _target(value))}.values())
    for target in targets:
        if isinstance(target, Session):
            _adopt_session(target)
    for target in targets:
        if isinstance(target, Connection) and _is_unheard(target):
            _adopt_connection(target)
    _anybody_has_looked = True
    _has_looked.set(True)


def _is_unobserved(session: Session) -> bool:
    return session.in_transaction() and session not in tracking.session_work


def _is_unheard(connection: Connection) -> bool:
    return connection.in_transaction() and connection not in open_work and not is_dormant(connection)


def _adopt_session(session: Session) -> None:
    transaction = session.get_transaction()
    if transaction is None or session in tracking.session_work:
        return
    connections = internals.connections_of(transaction)
    tracking.observe(session, connections)
    for connection in connections:
        _adopt_connection(connection)


def _adopt_connection(connection: Connection) -> None:
    identifying.learn_now(connection)
    work = work_of(connection)
    work.savepoints, work.user = [True] * len(internals.savepoint_names(connection)), current_visit()
    work.is_explicit = work.session is None and internals.is_in_its_block(connection)
    # What it did before is unknown, unless the database can be asked.
    if write_lock.is_open(work):
        work.changes_before = -1
    work.seen_to_write = connection.dialect.name != "postgresql" or not is_usable(connection)
    tracking.remember(work)


def _target(value: Any) -> Session | Connection | None:
    # By type, since `isinstance` wakes lazy proxies such as Flask's `request`.
    kind = type(value)
    if issubclass(kind, scoped_session):
        with suppress(RuntimeError):  # Flask's has no answer outside an application context.
            return value() if value.registry.has() else None
    if issubclass(kind, AsyncSession | AsyncConnection):
        value = value.sync_session if issubclass(kind, AsyncSession) else value.sync_connection
    return value if issubclass(type(value), Session | Connection) else None


def _reachable() -> Iterator[object]:
    """The variables of the calling functions, and their attributes."""
    frames = [frame for frame in _frames() if not frame.f_globals.get("__name__", "").startswith("artisan_py.")]
    namespaces = {id(names): names for frame in frames for names in (frame.f_locals, frame.f_globals)}
    for names in namespaces.values():
        for value in list(names.values()):
            yield value
            if not issubclass(type(value), ModuleType | type):
                attributes: list[object] = []
                with suppress(Exception):
                    attributes = list(object.__getattribute__(value, "__dict__").values())
                yield from attributes


def _frames() -> Iterator[FrameType]:
    current = greenlet.getcurrent()
    frame: FrameType | None = sys._getframe()
    while current is not None:
        while frame is not None:
            yield frame
            frame = frame.f_back
        current = current.parent
        frame = current.gr_frame if current is not None else None
