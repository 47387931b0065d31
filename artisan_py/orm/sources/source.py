"""Where sessions on the application's data come from."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

from sqlalchemy import URL, Connection, Engine, event
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession, async_session
from sqlalchemy.orm import Session

from artisan_py.orm import internals
from artisan_py.orm.engines import loop_pool
from artisan_py.storage.backends import engines, urls


class SessionSource:
    """Plain sessions on an engine of our own."""

    surroundings: Callable[[], AbstractContextManager[object]] | None = None
    """Makes what the application's code needs around it, such as Flask's application context."""
    queue_identity: object = None
    is_encrypted = False
    sign_in: engines.SignIn | None = None
    """How the queue's own connections get in, if the URL does not say it all."""

    def __init__(self, url: URL, pool_size: int, memory: Engine | None = None) -> None:
        self.url = url
        self.memory = memory
        self.identity = urls.identity(memory) if memory else engines.own_identity(url)
        self._pool_size = pool_size

    @cached_property
    def engine(self) -> Engine:
        engine = self.memory or engines.session_engine(self.url, self._pool_size)
        urls.identify(engine, self.identity)
        return engine

    def new_async_engine(self) -> AsyncEngine | None:
        """For one event loop's jobs. None if they have to make do with `engine`."""
        if self.memory or self.url.get_backend_name() not in ("sqlite", "postgresql"):
            return None
        engine = engines.async_session_engine(self.url, self._pool_size)
        urls.identify(engine.sync_engine, self.identity)
        if engine.dialect.name == "sqlite":
            event.listen(
                engine.sync_engine, "connect", lambda ours, _: internals.spare_idle_trips(ours.driver_connection)
            )
        return engine

    @cached_property
    def async_bind(self) -> Engine:
        """For async code outside a worker, on any event loop."""
        if (engine := self.new_async_engine()) is None:
            return self.engine
        if engine.dialect.driver == "psycopg":
            return loop_pool.keep_connections(engine.sync_engine, self._pool_size)
        # Each connection of aiosqlite's is a thread, and others can be closed only on the loop that opened them.
        return internals.with_new_pool(engine.sync_engine, keeps_connections=False)

    def unpooled_engine(self) -> Engine | None:
        """For code that keeps a connection, and must not take one from the application's pool. It may be async."""
        return internals.with_new_pool(self.engine, keeps_connections=False)

    def new_session(self, bind: Engine | Connection | None = None, **options: Any) -> Session:
        return default_session_class()(bind or self.engine, **options)

    def job_session(self, bind: Engine | Connection | None = None, **options: Any) -> Session:
        # An autoflush would take SQLite's write lock at the job's first query, and keep it to the job's end.
        return self.new_session(bind, autoflush=False, **options)

    def ambient_session(self) -> Session | None:
        """The session that the application's own code reaches here without being handed one, as with `db.session`."""
        return None

    def as_async(self, session: Session, wanted: type[AsyncSession] = AsyncSession) -> AsyncSession:
        """The async face of a session."""
        face = async_session(session)
        if isinstance(face, wanted):
            return face
        usual = self._async_class()
        return (usual if issubclass(usual, wanted) else wanted)(sync_session_class=lambda **_: session)  # type: ignore[arg-type]

    def job_context(self) -> AbstractContextManager[object] | None:
        """What must be entered around each job, if anything."""
        return self.surroundings() if self.surroundings else None

    def covers(self, bind: Engine | Connection) -> bool:
        """Whether a job's session can load a model that lives on `bind`."""
        return urls.identity(bind.engine) == self.identity

    def stands_for(self, engine: Engine) -> bool:
        """Whether the application's engine is this very source, with more options."""
        return urls.are_spelled_alike(self.url, engine.url)

    def close(self) -> None:
        if "engine" in vars(self) and not self.memory:
            self.engine.dispose()
        if "async_bind" in vars(self):
            loop_pool.close(self.async_bind)

    def _async_class(self) -> type[AsyncSession]:
        found: type[AsyncSession] = getattr(
            sys.modules.get("sqlmodel.ext.asyncio.session"), "AsyncSession", AsyncSession
        )
        return found


def default_session_class() -> type[Session]:
    """In a program that uses SQLModel, helpers expect `session.exec`."""
    found: type[Session] = getattr(sys.modules.get("sqlmodel"), "Session", Session)
    return found
