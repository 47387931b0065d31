"""A plain job's coroutines run on the worker's event loop, but its session has a driver that blocks.

Waiting there for a connection or a lock would stop the very job that has to give it up.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import Engine

from artisan_py import bridge
from artisan_py.orm.engines import relay

_MAY_WAIT = ("do_execute", "do_executemany", "do_execute_no_params", "do_commit")


def keep_off_the_loop(engine: Engine) -> None:
    """Have the engine wait in a thread when such a coroutine uses it. For any other code it stays as it is."""
    # The twin of an async engine suspends as it is, and shares its dialect with one that cannot work in a thread.
    if "raw_connection" not in vars(engine) and not relay.has_async_driver(engine):
        for owner, name in [*((engine.dialect, name) for name in _MAY_WAIT), (engine, "raw_connection")]:
            setattr(owner, name, partial(_call, getattr(owner, name)))


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return bridge.blocking(function, *args, **kwargs) if bridge.waiter() else function(*args, **kwargs)
