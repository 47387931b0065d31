"""Sessions of the application's own kind, on its own engines. This is the setting `sessions`."""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import URL, Connection, Engine, event
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession, async_scoped_session, async_sessionmaker
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from artisan_py.errors import ConfigurationError
from artisan_py.model.scope import JobScope, job_scope
from artisan_py.orm import internals
from artisan_py.orm.caller import joining, tracking
from artisan_py.orm.engines import relay, signing_in
from artisan_py.orm.sources.source import SessionSource, default_session_class
from artisan_py.storage.backends import urls
from artisan_py.storage.backends.postgres.identity import PostgresIdentity


class OwnSource(SessionSource):
    """`binds` are the application's engines, the main one first. `instead` is a database that replaces that one."""

    def __init__(
        self, factory: Callable[..., Any] | None, binds: list[Engine], pool_size: int, instead: SessionSource | None
    ) -> None:
        self._factory, self.main, self._others = factory, binds[0], binds[1:]
        self._instead = instead if instead and not instead.stands_for(self.main) else None
        self._twins: WeakKeyDictionary[Engine, Engine] = WeakKeyDictionary()
        if self._instead:
            super().__init__(self._instead.url, pool_size, self._instead.memory)
            self.identity, self.sign_in = self._instead.identity, self._instead.sign_in
            return
        url = _our_url(self.main)
        super().__init__(url, pool_size, self.main if urls.is_in_memory(url) else None)
        self.identity, self.is_encrypted = urls.identity(self.main), self.main.dialect.driver == "pysqlcipher"
        if isinstance(self.identity, PostgresIdentity):
            self.sign_in = self.identity.connect = lambda: signing_in.sign_in(self.main, self.surroundings)

    @cached_property
    def engine(self) -> Engine:
        return self._instead.engine if self._instead else self._usable(self.main, is_async=False)

    def new_async_engine(self) -> AsyncEngine | None:
        if self._instead or self.memory:
            return self._instead.new_async_engine() if self._instead else None
        return AsyncEngine(internals.with_new_pool(self.main) if self.main.dialect.is_async else self.async_bind)

    @cached_property
    def async_bind(self) -> Engine:
        return self._instead.async_bind if self._instead else self._usable(self.main, is_async=True)

    def unpooled_engine(self) -> Engine | None:
        if self._instead:
            return self._instead.unpooled_engine()
        # A creator of the application's may give every caller the same connection.
        is_safe = not internals.has_own_creator(self.main)
        return internals.with_new_pool(self.main, keeps_connections=False) if is_safe else None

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

    def stands_for(self, engine: Engine) -> bool:
        return False

    def close(self) -> None:
        for twin in list(self._twins.values()):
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
            if chosen is bind or self._is_main(chosen.engine):
                return bind
            return chosen if isinstance(chosen, Connection) else self._usable(chosen, bind.dialect.is_async)

        session.bind = bind
        session.get_bind = get_bind  # type: ignore[method-assign]

    def _is_main(self, engine: Engine) -> bool:
        """A second engine on the same database may have another schema or role, and so keeps its own connections."""
        if engine is self.main or engine is self.memory:
            return True
        # SQLite would have the second wait for the first's write lock, and a test must not reach the real database.
        is_one_file = (
            engine.dialect.name == "sqlite" and engine.get_execution_options() == self.main.get_execution_options()
        )
        return bool(self._instead or is_one_file) and urls.are_spelled_alike(engine.url, self.main.url)

    def _usable(self, engine: Engine, is_async: bool) -> Engine:
        """The engine itself, or a twin for code of the other colour."""
        if engine.dialect.is_async == is_async or isinstance(urls.identity(engine), urls.InMemory):
            return engine
        if engine not in self._twins:
            self._twins.setdefault(engine, (relay.for_async_code if is_async else relay.for_plain_code)(engine))
        return self._twins[engine]

    def _commit_other_databases(self, session: Session) -> None:
        """A session commits its connections in any order, but the outcome must not be stored before the writes."""
        if session.in_nested_transaction():
            return
        session.flush()
        connections = [connection for work in tracking.works_of(session) if (connection := work.connection())]
        on_queue = [one for one in connections if urls.identity(one.engine) == self.queue_identity]
        elsewhere = [one for one in connections if one not in on_queue and one is not session.bind]
        # The outcome is on the first of the queue's database that has written.
        for connection in elsewhere + on_queue[:0:-1]:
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
    identity = urls.identity(engine)
    if isinstance(identity, urls.InMemory) and not identity.is_certain and internals.has_own_creator(engine):
        (relay.for_plain_code(engine, keeps_connections=False) if engine.dialect.is_async else engine).connect().close()
    if isinstance(file := urls.identity(engine), str):
        return urls.of_file(Path(file))
    return urls.parse(engine.url, Path.cwd(), "The application's database URL")
