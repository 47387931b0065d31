"""The application's own engine for code of the other colour: a plain one for async code, an async one for plain code.

Each call to the driver is relayed to where that driver is at home: a thread for each connection, or one event loop in
the background. All else is the application's: its driver, options, listeners and way of signing in.
"""

import asyncio
import contextvars
import functools
import inspect
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from sqlalchemy import Engine, QueuePool
from sqlalchemy.util import await_only

from artisan_py import bridge
from artisan_py.model.scope import off_the_clock
from artisan_py.orm import internals

T = TypeVar("T")
Run = Callable[[Callable[[], Any]], Any]

_READ_AHEAD = 200


def for_async_code(engine: Engine) -> Engine:
    # The other pools lend one connection to many callers, or one to each thread.
    pooled = engine if isinstance(engine.pool, QueuePool) else internals.with_new_pool(engine, keeps_connections=False)
    return with_pool(engine, _ThreadedPool(pooled), is_async=True)


def for_plain_code(engine: Engine, *, keeps_connections: bool = True) -> Engine:
    return with_pool(engine, _LoopPool(engine, keeps_connections), is_async=False)


def has_async_driver(twin: Engine) -> bool:
    return isinstance(twin.pool, _LoopPool)


def with_pool(engine: Engine, pool: Any, *, is_async: bool) -> Engine:
    twin = internals.with_pool(engine, pool)
    kind: Any = type(engine.dialect)
    twin.dialect = object.__new__(_coloured(kind, is_async))
    # One state for both, since a dialect learns about its server at the first connection.
    twin.dialect.__dict__ = engine.dialect.__dict__
    return twin


@functools.cache
def _coloured(kind: Any, is_async: bool) -> Any:
    caches = vars(kind).get("supports_statement_cache")
    return type(kind.__name__, (kind,), {"is_async": is_async, "supports_statement_cache": caches})


def on_background_loop(call: Callable[[], T]) -> T:
    """Call code that uses an async driver, from anywhere."""
    future = asyncio.run_coroutine_threadsafe(bridge.run_async(call), _background_loop(os.getpid()))
    try:
        return await_only(asyncio.wrap_future(future)) if bridge.can_suspend() else future.result()
    finally:
        future.cancel()


_loops: dict[int, asyncio.AbstractEventLoop] = {}


def _background_loop(process: int) -> asyncio.AbstractEventLoop:
    if process not in _loops:
        # psycopg cannot use the loop that is the default on Windows.
        loop = asyncio.SelectorEventLoop()
        if _loops.setdefault(process, loop) is loop:
            threading.Thread(target=loop.run_forever, name="artisan-async-driver", daemon=True).start()
        else:
            loop.close()
    return _loops[process]


class Relayed:
    """A connection or a cursor of the driver's, whose methods are called through `run`."""

    _target: Any
    _run: Run

    def __init__(self, target: Any, run: Run) -> None:
        vars(self).update(_target=target, _run=run)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._target, name)
        if name == "dbapi_connection" and value is not None:
            return Relayed(value, self._run)
        return functools.partial(self._call, name) if inspect.isroutine(value) else value

    def __setattr__(self, name: str, value: object) -> None:
        self._run(lambda: setattr(self._target, name, value))

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        result = self._run(lambda: getattr(self._target, name)(*args, **kwargs))
        if result is self._target:
            return self
        return _RelayedCursor(result, self._run) if hasattr(result, "fetchmany") else result


class _RelayedCursor(Relayed):
    """It reads ahead, since a trip to another thread for each row would be slow."""

    _rows: deque[Any]

    def __init__(self, target: Any, run: Run) -> None:
        super().__init__(target, run)
        vars(self)["_rows"] = deque()

    def execute(self, *args: Any, **kwargs: Any) -> Any:
        self._rows.clear()
        return self._call("execute", *args, **kwargs)

    def fetchone(self) -> Any:
        if not self._rows:
            self._rows.extend(self._call("fetchmany", _READ_AHEAD))
        return self._rows.popleft() if self._rows else None

    def fetchmany(self, size: int | None = None) -> list[Any]:
        size = size or self.arraysize
        if size > len(self._rows):
            self._rows.extend(self._call("fetchmany", size - len(self._rows)))
        return [self._rows.popleft() for _ in range(min(size, len(self._rows)))]

    def fetchall(self) -> list[Any]:
        rows = [*self._rows, *self._call("fetchall")]
        self._rows.clear()
        return rows

    def __iter__(self) -> Any:
        return iter(self.fetchone, None)

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


internals.fit_for_async_results(_RelayedCursor)


class _Thread:
    """Runs the calls on one connection in turn, so that the clean-up after a cancelled one waits for it."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="artisan-connection")
        self.interrupt: Callable[[], object] | None = None

    def __call__(self, call: Callable[[], T]) -> T:
        future = self._executor.submit(contextvars.copy_context().run, call)
        if not bridge.can_suspend():
            return future.result()
        try:
            return await_only(asyncio.shield(asyncio.wrap_future(future)))
        except asyncio.CancelledError:
            if self.interrupt and future.running():
                with suppress(Exception):
                    bridge.blocking(self.interrupt)
            raise


def _interrupt(driver: Any) -> None:
    if hasattr(driver, "cancel"):
        driver.cancel()
    # SQLite would roll the whole transaction back with a statement that writes.
    elif hasattr(driver, "interrupt") and not driver.in_transaction:
        driver.interrupt()


class _ThreadedPool:
    """Lends the connections of the application's pool, which stays the application's to dispose of."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def connect(self) -> Relayed:
        thread = _Thread()
        with off_the_clock():
            connection = thread(self._engine.pool.connect)
        thread.interrupt = functools.partial(_interrupt, connection.driver_connection)
        return Relayed(connection, thread)

    def dispose(self) -> None:
        pass

    def recreate(self) -> "_ThreadedPool":
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine.pool, name)


class _LoopPool:
    """A pool like the application's, whose connections belong to the background loop."""

    def __init__(self, engine: Engine, keeps_connections: bool) -> None:
        self._new = functools.partial(internals.with_new_pool, engine, keeps_connections=keeps_connections)
        # A forked child keeps its parent's too: closing them there would take them off the parent's loop.
        self._engines: dict[int, Engine] = {}

    def connect(self) -> Relayed:
        with off_the_clock():
            return Relayed(on_background_loop(self._own().pool.connect), on_background_loop)

    def dispose(self) -> None:
        if engine := self._engines.pop(os.getpid(), None):
            on_background_loop(engine.pool.dispose)

    def recreate(self) -> "_LoopPool":
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own().pool, name)

    def _own(self) -> Engine:
        return self._engines.get(os.getpid()) or self._engines.setdefault(os.getpid(), self._new())
