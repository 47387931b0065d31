"""Wires the parts together. Each is built on first use, so a program pays only for what it touches."""

import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from artisan_py import payload, runtime
from artisan_py.container import Container
from artisan_py.database import models, urls
from artisan_py.database.database import Database
from artisan_py.database.jobs import JobStore
from artisan_py.database.opening import open_database, open_source
from artisan_py.database.sessions import Sessions
from artisan_py.database.sources import SessionSource
from artisan_py.errors import ConfigurationError
from artisan_py.events.discovery import discover
from artisan_py.events.dispatcher import Dispatcher
from artisan_py.project import Project
from artisan_py.providers import ServiceProvider
from artisan_py.queue.injection import bind_sessions
from artisan_py.queue.manager import QueueManager
from artisan_py.settings import Settings

if TYPE_CHECKING:
    from artisan_py.cache.cache import Cache
    from artisan_py.cache.rate_limiter import RateLimiter
    from artisan_py.queue.bus import Bus
    from artisan_py.schedule.schedule import Schedule
    from artisan_py.worker.keeper import Keeper

T = TypeVar("T")


class _part(Generic[T]):
    """A `cached_property` that two threads cannot both build."""

    def __init__(self, build: Callable[[Any], T]) -> None:
        self._build = build

    def __get__(self, app: "Application", owner: object = None) -> T:
        with app.building:
            name = self._build.__name__
            if name not in vars(app):
                vars(app)[name] = self._build(app)
            built: T = vars(app)[name]
            return built


class Application:
    """A project with its settings. `Application(...).boot()` makes it the one that the facades use.

    Keyword arguments are settings in lower case, such as `database_url`, and win over the environment.
    """

    def __init__(
        self, root: Path | str | None = None, *, providers: Iterable[type[ServiceProvider]] = (), **settings: object
    ) -> None:
        self._no_root: ConfigurationError | None = None
        try:
            self.project = Project.find(root, fall_back_to_cwd=bool(settings))
        except ConfigurationError as error:
            # Events need no root, and neither does a database that is named in full.
            self.project, self._no_root = Project.find(root), error
        self.settings = Settings.load(self.project, **settings)
        self.container = Container()
        self.events = Dispatcher(self.container, self._enqueue, self._after_commit)
        self.building = threading.RLock()
        self._providers = list(providers)

    def boot(self) -> Self:
        runtime.boot(self)
        return self

    def close(self) -> None:
        """Close the connections, and stop being the running application."""
        if runtime.running() is self:
            runtime.install(None)
        for name in ("source", "database"):
            if name in vars(self):
                vars(self)[name].close()

    def load_project(self) -> None:
        project = self.project
        project.make_importable()
        payload.trust(project.root)
        payload.trust(project.package_path)
        payload.find_aliases_with(lambda: [project.classes(name) for name in ("jobs", "events", "listeners", "models")])
        self.container.instance(Application, self)
        self.container.instance(Container, self.container)
        self.container.instance(Dispatcher, self.events)
        bind_sessions(self.container, lambda: self.sessions)

        found = [cls for cls in project.classes("providers") if issubclass(cls, ServiceProvider)]
        providers = [cls(self.container) for cls in dict.fromkeys([*self._providers, *found])]
        for provider in providers:
            provider.register()
        for provider in providers:
            self.container.call(provider.boot)
        discover(project, self.events)

    @_part
    def source(self) -> SessionSource:
        if self._no_root and urls.depends_on_root(self.settings.database_url):
            raise self._no_root
        return open_source(self.project, self.settings)

    @_part
    def database(self) -> Database:
        return open_database(self.project, self.settings, lambda: self.source)

    @_part
    def sessions(self) -> Sessions:
        return Sessions(self.source, self.database)

    @_part
    def queue(self) -> QueueManager:
        return QueueManager(self.settings, self.container, JobStore(self.database), self.sessions, self.events)

    @_part
    def cache_store(self) -> Any:
        from artisan_py.cache.stores import open_store

        return open_store(self.settings, self.database)

    @_part
    def cache(self) -> "Cache":
        from artisan_py.cache.cache import Cache

        return Cache(self.cache_store, self.sessions)

    @_part
    def rate_limiter(self) -> "RateLimiter":
        from artisan_py.cache.rate_limiter import RateLimiter

        return RateLimiter(self.cache_store)

    @_part
    def bus(self) -> "Bus":
        from artisan_py.queue.bus import Bus

        return Bus(self.queue)

    @_part
    def schedule(self) -> "Schedule":
        from artisan_py.schedule.schedule import Schedule

        return Schedule()

    def keeper(self) -> "Keeper":
        """The upkeep for one worker."""
        from artisan_py.worker.keeper import Keeper

        chores = [self.queue.operations.prune_statuses, lambda: self.cache_store.prune()]
        return Keeper(self.queue.settler, self.settings.queue_lease, chores)

    def _enqueue(self, listener: Any, method: str, arguments: Sequence[object]) -> None:
        self.queue.push_listener(listener, method, arguments)

    def _after_commit(self, callback: Callable[[], object], subject: object) -> None:
        self.sessions.after_commit(callback, models.sessions_of(subject))
