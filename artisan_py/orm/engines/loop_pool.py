"""Async connections to Postgres that are kept between uses, in a process whose event loops come and go."""

import asyncio
import weakref
from typing import Any

from sqlalchemy import Engine, event
from sqlalchemy.exc import DisconnectionError
from sqlalchemy.pool import ConnectionPoolEntry

from artisan_py.orm import internals
from artisan_py.orm.engines import relay


def keep_connections(engine: Engine, size: int) -> Engine:
    engine.pool = internals.pool_like(engine.pool, internals.AnyLoopPool, pool_size=size, max_overflow=-1)
    event.listen(engine, "checkout", _refuse_another_loops)
    return engine


def close(engine: Engine) -> None:
    if isinstance(engine.pool, internals.AnyLoopPool) and engine.pool.checkedin():
        relay.on_background_loop(engine.dispose)


def _refuse_another_loops(connection: Any, record: ConnectionPoolEntry, proxy: object) -> None:
    loop = asyncio.get_running_loop()
    if record.info.setdefault("artisan_loop", weakref.ref(loop))() is not loop:
        raise DisconnectionError
