"""Sessions of the application's own kind, on its own engines. This is the setting `sessions`."""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, event
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession, async_scoped_session, async_sessionmaker
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from artisan_py.errors import ConfigurationError
from artisan_py.model.scope import JobScope, job_scope
from artisan_py.orm import internals, joining, tracking
from artisan_py.orm.source import SessionSource, default_session_class
from artisan_py.storage.backends import engines, urls


class OwnSource(SessionSource):
    """`binds` are the application's engines, the main one first. `instead` is a database that replaces that one."""

    def __init__(
        self, factory: Callable[..., Any] | None, binds: list[Engine], pool_size: int, instead: SessionSource | None
    ) -> None:
        self._factory, self.main, self._others = factory, binds[0], binds[1:]
        self._main_identity = urls.identity(self.main)
        self._instead = instead if instead and instead.identity != self._main_identity else None
        self._twins: dict[Engine, Engine] = {}
        if self._instead:
            super().__init__(self._instead.url, pool_size, self._instead.memory)
        else:
            url = _our_url(self.main)
            in_memory = url.get_backend_name() == "sqlite" and not url.database
            super().__init__(url, pool_size, self.main if in_memory else None)

    @property
    def engine(self) -> Engine:
        return self._instead.engine if self._instead else self._plain(self.main)

    def new_async_engine(self) -> AsyncEngine | None:
        if self._instead or self.memory:
            return self._instead.new_async_engine() if self._instead else None
        if self.main.dialect.is_async:
            return AsyncEngine(internals.with_new_pool(self.main))
        engine = super().new_async_engine()
        if engine:
            _share_sqlite_setup(self.main, engine.sync_engine)
        return engine

    @cached_property
    def async_bind(self) -> Engine:
        return self.main if self.main.dialect.is_async and not self._instead else super().async_bind

    def new_session(self, bind: Engine | Connection | None = None, **options: Any) -> Session:
        bind = bind or self.engine
        if self._factory is None:
            return default_session_class()(bind, **options)
        session = joining.as_target(self._factory(**options))
        assert isinstance(session, Session)
        self._route(session, bind)
        return session

    def job_session(self, bind: Engine | Connection | None = None, **options: Any) -> Session:
        # With the application's own autoflush, on which its helpers rely.
        session = self.new_session(bind, **options)
        if self._others:
            event.listen(session, "before_commit", self._commit_other_databases)
        return session

    def covers(self, bind: Engine | Connection) -> bool:
        return super().covers(bind) or urls.identity(bind.engine) in map(urls.identity, self._others)

    def close(self) -> None:
        for twin in self._twins.values():
            twin.dispose()
        if self._instead:
            self._instead.close()

    def _async_class(self) -> type[AsyncSession]:
        return self._factory.class_ if isinstance(self._factory, async_sessionmaker) else super()._async_class()

    def _own_choice(self, session: Session, *args: Any, **kwargs: Any) -> Engine | Connection:
        return type(session).get_bind(session, *args, **kwargs)

    def _route(self, session: Session, bind: Engine | Connection) -> None:
        """Send to `bind` what is meant for the main database. A session's class may choose engines by itself."""

        def get_bind(*args: Any, **kwargs: Any) -> Engine | Connection:
            if (named := kwargs.get("bind")) is not None:
                return named  # type: ignore[no-any-return]
            chosen = self._own_choice(session, *args, **kwargs)
            if chosen is bind or urls.identity(chosen.engine) == self._main_identity:
                return bind
            return chosen if bind.dialect.is_async or isinstance(chosen, Connection) else self._plain(chosen)

        session.bind = bind
        session.get_bind = get_bind  # type: ignore[method-assign]

    def _plain(self, engine: Engine) -> Engine:
        """The engine itself, or for an async one a twin that plain code can use."""
        if not engine.dialect.is_async or engine is self.memory:
            return engine
        if engine not in self._twins:
            twin = engines.session_engine(_our_url(engine), self._pool_size)
            _share_sqlite_setup(engine, twin)
            self._twins.setdefault(engine, twin)
        return self._twins[engine]

    def _commit_other_databases(self, session: Session) -> None:
        """A session commits its connections in any order, but the outcome must not be stored before the writes."""
        if session.in_nested_transaction():
            return
        session.flush()
        record = tracking.session_work.get(session)
        for work in record.works if record else ():
            connection = work.connection()
            if (
                connection
                and connection is not session.bind
                and urls.identity(connection.engine) != self.queue_identity
            ):
                connection.dialect.do_commit(connection.connection)


def from_setting(given: object, reference: str, pool_size: int, instead: SessionSource | None) -> OwnSource:
    if isinstance(given, Engine | AsyncEngine):
        return OwnSource(None, plain_engines([given]), pool_size, instead)
    factory = given.session_factory if isinstance(given, scoped_session | async_scoped_session) else given
    if not isinstance(factory, sessionmaker | async_sessionmaker):
        raise ConfigurationError(
            f'The setting sessions = "{reference}" names a {type(given).__name__}. '
            "It takes a sessionmaker, an async_sessionmaker, a scoped_session or an engine."
        )
    binds = plain_engines([factory.kw.get("bind"), *(factory.kw.get("binds") or {}).values()])
    if not binds:
        raise ConfigurationError(
            f'The setting sessions = "{reference}" names a factory without an engine. '
            "Bind it when its module is imported, since a worker runs none of the web server's start-up."
        )
    source = OwnSource(factory, binds, pool_size, instead)
    if isinstance(given, scoped_session):
        lend_to_jobs(given, job_scope.get)
    elif isinstance(given, async_scoped_session):
        lend_to_jobs(given, job_scope.get, source.as_async)
    return source


def plain_engines(binds: Iterable[Any]) -> list[Engine]:
    return list(dict.fromkeys(getattr(bind, "sync_engine", bind).engine for bind in binds if bind is not None))


def lend_to_jobs(scoped: Any, job: Callable[[], JobScope | None], face: Callable[[Session], Any] | None = None) -> None:
    """Make a scoped session stand for the job's session wherever `job` finds one."""
    registry = scoped.registry
    scoped.registry = _JobRegistry(registry.usual if isinstance(registry, _JobRegistry) else registry, job, face)


class _JobRegistry:
    """Asks each time, because a job's `failed` hook gets another session than its `handle`."""

    def __init__(self, usual: Any, job: Callable[[], JobScope | None], face: Callable[[Session], Any] | None) -> None:
        self.usual, self._job, self._face = usual, job, face

    def __call__(self) -> Any:
        if (job := self._job()) is None:
            return self.usual()
        return self._face(job.session()) if self._face else job.session()

    def has(self) -> bool:
        job = self._job()
        return job.opened_session is not None if job else bool(self.usual.has())

    def clear(self) -> None:
        if self._job() is None:
            self.usual.clear()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.usual, name)


def _our_url(engine: Engine) -> URL:
    return urls.parse(engine.url, Path.cwd(), "The application's database URL")


def _share_sqlite_setup(original: Engine, twin: Engine) -> None:
    """Applications turn on foreign keys, for example, as each connection opens."""
    if original.dialect.name == "sqlite":
        for listener in original.pool.dispatch.connect:
            if not getattr(listener, "__module__", "").startswith("sqlalchemy."):
                event.listen(twin, "connect", listener)
