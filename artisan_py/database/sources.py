"""Where sessions on the application's data come from."""

from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sqlalchemy import URL, Connection, Engine
from sqlalchemy.orm import Session

from artisan_py.database import engines, urls

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession


class SessionSource:
    """Plain sessions on an engine of our own."""

    def __init__(self, url: URL, pool_size: int, memory: Engine | None = None) -> None:
        self.url = url
        self.memory = memory
        self.identity = urls.identity(memory) if memory else urls.url_identity(url)
        self._pool_size = pool_size

    @cached_property
    def engine(self) -> Engine:
        return self.memory or engines.session_engine(self.url, self._pool_size)

    def new_async_engine(self) -> "AsyncEngine | None":
        """For one event loop's jobs. None if they have to make do with `engine`."""
        if self.memory or self.url.get_backend_name() not in ("sqlite", "postgresql"):
            return None
        return engines.async_session_engine(self.url, self._pool_size)

    def new_session(self, bind: Engine | Connection | None = None, **options: Any) -> Session:
        return Session(bind or self.engine, **options)

    def job_session(self, bind: Engine | Connection | None = None, **options: Any) -> Session:
        # An autoflush would take SQLite's write lock at the job's first query, and keep it to the job's end.
        return self.new_session(bind, autoflush=False, expire_on_commit=False, **options)

    def as_async(self, session: Session) -> "AsyncSession":
        """The async face of a job's session."""
        from sqlalchemy.ext.asyncio import AsyncSession

        return AsyncSession(sync_session_class=lambda **_: session)  # type: ignore[arg-type]

    def job_context(self) -> AbstractContextManager[object] | None:
        """What must be entered around each job, if anything."""
        return None

    def covers(self, bind: Engine | Connection) -> bool:
        """Whether a job's session can load a model that lives on `bind`."""
        return urls.identity(bind.engine) == self.identity

    def close(self) -> None:
        if "engine" in vars(self) and not self.memory:
            self.engine.dispose()
