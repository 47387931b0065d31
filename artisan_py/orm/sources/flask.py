"""The setting `flask`: which application is the running one, and its Flask-SQLAlchemy as a source of sessions."""

import sys
from contextlib import AbstractContextManager, suppress
from typing import Any

from flask import Flask, current_app, g, has_app_context
from sqlalchemy import Connection, Engine
from sqlalchemy.orm import Session

from artisan_py.errors import ConfigurationError
from artisan_py.model.scope import JobScope, job_scope
from artisan_py.orm import internals
from artisan_py.orm.sources.application import OwnSource, lend_to_jobs, plain_engines
from artisan_py.orm.sources.source import SessionSource
from artisan_py.project import Project

_JOB = "_artisan_job"


class FlaskApplications:
    """A process may make several, each with a database of its own, as tests do."""

    def __init__(self, project: Project, reference: str) -> None:
        self._project, self._reference = project, reference
        self._module = reference.partition(":")[0].strip()
        self._extensions: list[Any] = []
        self._loaded: Flask | None = None
        self._is_loading = False

    def existing(self) -> Flask | None:
        """The application of the current context, or else the one made last."""
        active = _active()
        if active and "sqlalchemy" in active.extensions:
            return active
        if not self._extensions and not self._loaded:
            self._extensions = self._find_extensions()
        if self._extensions:
            return next(reversed([app for one in self._extensions for app in internals.flask_engines(one)]), None)
        # Until the named module is imported, nothing shows whether the application has a database of its own.
        if active and self._module in sys.modules:
            self._loaded = active
        return self._loaded

    def is_active(self, app: Flask) -> bool:
        return _active() is app

    def load(self) -> Flask:
        setting = f'The setting flask = "{self._reference}"'
        if self._is_loading:
            raise ConfigurationError(f"{setting} uses artisan-py before its database is set up. Do that after it.")
        self._is_loading = True
        try:
            found = self._project.load(self._reference.removesuffix("()"), "flask")
            # Importing the factory's module may have made the application already.
            app = found if isinstance(found, Flask) else self.existing() or _call(found, setting)
        finally:
            self._is_loading = False
        if not isinstance(app, Flask):
            raise ConfigurationError(f"{setting} gives a {type(app).__name__}, not a Flask application.")
        self._loaded = app
        self._extensions = [app.extensions["sqlalchemy"]] if "sqlalchemy" in app.extensions else []
        return app

    def _find_extensions(self) -> list[Any]:
        kind = getattr(sys.modules.get("flask_sqlalchemy"), "SQLAlchemy", None)
        homes = {name.partition(".")[0] for name in (self._module, self._project.package)}
        modules = [module for name, module in sys.modules.copy().items() if name.partition(".")[0] in homes]
        values = [value for module in modules for value in list(getattr(module, "__dict__", {}).values())]
        return list({id(value): value for value in values if kind and issubclass(type(value), kind)}.values())


class FlaskSource(OwnSource):
    def __init__(self, app: Flask, pool_size: int, instead: SessionSource | None) -> None:
        self._app, self._db = app, app.extensions["sqlalchemy"]
        binds = internals.flask_engines(self._db)[app]
        if None not in binds:
            raise ConfigurationError(f"The Flask application [{app.name}] has no SQLALCHEMY_DATABASE_URI. Set it.")
        engines = plain_engines([binds[None], *binds.values()])
        super().__init__(self._db.session.session_factory, engines, pool_size, instead)
        self.surroundings = app.app_context
        lend_to_jobs(self._db.session, _job_of_context)

    def job_context(self) -> AbstractContextManager[object]:
        context = self._app.app_context()
        setattr(context.g, _JOB, job_scope.get())
        return context

    def ambient_session(self) -> Session | None:
        return self._db.session() if _active() is self._app and not self._instead else None

    def _own_choice(self, session: Session, *args: Any, **kwargs: Any) -> Engine | Connection:
        if _active() is self._app:
            return super()._own_choice(session, *args, **kwargs)
        with self._app.app_context():
            return super()._own_choice(session, *args, **kwargs)


def _active() -> Flask | None:
    return current_app._get_current_object() if has_app_context() else None  # type: ignore[attr-defined]


def _job_of_context() -> JobScope | None:
    """A context that the job pushes itself, as its threads do, has a session of its own."""
    with suppress(RuntimeError):
        job: JobScope | None = g.get(_JOB)
        return job
    return None


def _call(factory: Any, setting: str) -> object:
    if not callable(factory):
        return factory
    try:
        return factory()
    except Exception as error:
        raise ConfigurationError(f"{setting} cannot make the application: {type(error).__name__}: {error}") from error
