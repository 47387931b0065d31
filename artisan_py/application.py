"""Wires the parts together. Each is built on first use, so a program pays only for what it touches."""

import inspect
import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from artisan_py import bridge, payload, runtime
from artisan_py.container import Container
from artisan_py.errors import ConfigurationError, DiscoveryError
from artisan_py.events.discovery import discover
from artisan_py.events.dispatcher import Dispatcher
from artisan_py.orm import models
from artisan_py.orm.job.injection import SessionContainer
from artisan_py.orm.sessions import Sessions
from artisan_py.orm.sources.opening import open_database, open_source
from artisan_py.orm.sources.source import SessionSource
from artisan_py.project import Project
from artisan_py.providers import ServiceProvider
from artisan_py.queue.manager import QueueManager
from artisan_py.queue.steps.steps import Steps
from artisan_py.settings import Settings
from artisan_py.storage.backends import urls
from artisan_py.storage.database import Database

if TYPE_CHECKING:
    from flask import Flask

    from artisan_py.cache.cache import Cache
    from artisan_py.cache.rate_limiter import RateLimiter
    from artisan_py.cache.stores import Store
    from artisan_py.monitor import Monitor
    from artisan_py.orm.sources.flask import FlaskApplications
    from artisan_py.queue.flows.bus import Bus
    from artisan_py.schedule.schedule import Schedule
    from artisan_py.worker.upkeep import Upkeep

T = TypeVar("T")


class _part(Generic[T]):
    """A `cached_property` that two threads cannot both build."""

    def __init__(self, build: Callable[[Any], T]) -> None:
        self._build = build

    def __get__(self, app: "Application", owner: object = None) -> T:
        parts, name = self._home(app), self._build.__name__
        if name not in parts:
            with app.building:
                if name not in parts:
                    parts[name] = bridge.without_suspending(lambda: self._build(app))
        built: T = parts[name]
        return built

    def _home(self, app: "Application") -> dict[str, Any]:
        return vars(app)


class _database_part(_part[T]):
    """A part that stands on the database, and so exists once for each Flask application that the process makes."""

    def _home(self, app: "Application") -> dict[str, Any]:
        flask = None if "source" in vars(app) else app.flask()
        if flask is None:
            return vars(app)
        parts: dict[str, Any] = flask.extensions.setdefault("artisan_py", {}).setdefault(app, {})
        return parts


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
        self.container: Container = SessionContainer(lambda: self.sessions)
        self.container.bind(Steps)  # Only what is bound takes the place of a parameter's default.
        self.events = Dispatcher(self.container, lambda *call: self.queue.push_listener(*call), self._after_commit)
        self.building = threading.RLock()
        self.is_isolated = False
        """Whether a test has given it a database that the settings do not name."""
        self.has_booted = False
        self._providers = list(providers)
        self._url_wins = bool(settings.get("database_url"))
        self._flasks_used: weakref.WeakSet[Flask] = weakref.WeakSet()
        # What providers register once, and every Flask application's parts must know.
        self._global_middleware: list[Any] = []
        self._limiters: dict[str, Any] = {}

    def boot(self) -> Self:
        runtime.boot(self)
        return self

    def close(self) -> None:
        """Close the connections, and stop being the running application."""
        if runtime.running() is self:
            runtime.install(None)
        for parts in (vars(self), *(flask.extensions["artisan_py"].pop(self, {}) for flask in self._flasks_used)):
            for name in ("cache_store", "source", "database"):
                if name in parts:
                    parts[name].close()

    def flask(self) -> "Flask | None":
        """The running Flask application, if the setting `flask` names one. It is made only if there is none."""
        if not self.settings.flask:
            return None
        if flask := self._flasks.existing():
            return flask
        with self.building:
            return self._flasks.existing() or bridge.without_suspending(self._flasks.load)

    def surroundings(self) -> AbstractContextManager[object]:
        """What must be entered around a command's code: Flask's application context, or nothing."""
        flask = self.flask()
        return flask.app_context() if flask and not self._flasks.is_active(flask) else nullcontext()

    def load_project(self) -> None:
        bridge.without_suspending(self._load_project)

    def _load_project(self) -> None:
        project = self.project
        project.make_importable()
        payload.trust(project.root)
        payload.trust(project.package_path)
        # A task's job may still be queued when nothing defines a schedule any more.
        payload.trust(Path(__file__).with_name("schedule"))
        payload.find_aliases_with(lambda: [project.classes(name) for name in ("jobs", "events", "listeners", "models")])
        self.container.instance(Application, self)
        self.container.instance(Container, self.container)
        self.container.instance(Dispatcher, self.events)

        found = [cls for cls in project.classes("providers") if issubclass(cls, ServiceProvider)]
        providers = [cls(self.container) for cls in dict.fromkeys([*self._providers, *found])]
        for provider in providers:
            if any(map(inspect.iscoroutinefunction, (provider.register, provider.boot))):
                raise DiscoveryError(f"{type(provider).__name__} is async, but `register` and `boot` must be plain.")
            provider.register()
        for provider in providers:
            self.container.call(provider.boot)
        discover(project, self.events)
        self.has_booted = True

    @_part
    def _flasks(self) -> "FlaskApplications":
        try:
            from artisan_py.orm.sources.flask import FlaskApplications
        except ModuleNotFoundError as error:
            raise ConfigurationError(f"The setting flask needs Flask: {error}.") from None
        return FlaskApplications(self.project, self.settings.flask or "")

    @_database_part
    def source(self) -> SessionSource:
        if self._no_root and urls.depends_on_root(self.settings.database_url):
            raise self._no_root
        if flask := self.flask():
            self._flasks_used.add(flask)
        return open_source(self.project, self.settings, flask, url_wins=self._url_wins)

    @_database_part
    def database(self) -> Database:
        return open_database(self.project, self.settings, lambda: self.source)

    @_database_part
    def sessions(self) -> Sessions:
        return Sessions(self.source, self.database)

    @_database_part
    def queue(self) -> QueueManager:
        queue = QueueManager(self.settings, self.container, self.database, self.sessions, self.events)
        queue.preparer.global_middleware = self._global_middleware
        queue.store.rate_gate.meter = lambda: self.cache_store.limits
        return queue

    @_database_part
    def cache_store(self) -> "Store":
        from artisan_py.cache.stores import open_store

        return open_store(self.settings, self.database)

    @_database_part
    def cache(self) -> "Cache":
        from artisan_py.cache.cache import Cache

        return Cache(self.cache_store, self.sessions)

    @_database_part
    def rate_limiter(self) -> "RateLimiter":
        from artisan_py.cache.rate_limiter import RateLimiter

        return RateLimiter(self.cache_store, self._limiters)

    @_database_part
    def bus(self) -> "Bus":
        from artisan_py.queue.flows.bus import Bus

        return Bus(self.queue)

    @_database_part
    def monitor(self) -> "Monitor":
        from artisan_py.monitor import Monitor

        return Monitor(self.queue)

    @_part
    def schedule(self) -> "Schedule":
        from artisan_py.schedule.schedule import Schedule

        return Schedule(lambda: self.is_isolated or not self.has_booted)

    def upkeep(self) -> "Upkeep":
        """The upkeep for one worker."""
        from artisan_py.worker.upkeep import Upkeep

        chores = [self.queue.operations.prune_statuses, self.cache_store.prune]
        return Upkeep(self.queue.store, self.settings.queue_lease, chores)

    def _after_commit(self, callback: Callable[[], object], subject: object) -> None:
        self.sessions.after_commit(callback, models.sessions_of(subject))
