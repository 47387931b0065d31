"""From the settings to the application's sessions and the queue's database."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from artisan_py.errors import ConfigurationError
from artisan_py.orm import internals
from artisan_py.orm.sources.source import SessionSource
from artisan_py.project import Project
from artisan_py.settings import Settings
from artisan_py.storage.backends import engines, urls
from artisan_py.storage.database import Database

if TYPE_CHECKING:
    from flask import Flask

    from artisan_py.orm.sources.application import OwnSource


def open_source(
    project: Project, settings: Settings, flask: "Flask | None" = None, *, url_wins: bool = False
) -> SessionSource:
    """The application's own engine outranks DATABASE_URL, unless `url_wins`: then only its kind of session is used."""
    has_extension = flask is not None and "sqlalchemy" in flask.extensions
    source: SessionSource
    if settings.sessions or has_extension:
        source = _from_application(project, settings, flask, _from_url(project, settings) if url_wins else None)
        if not url_wins and not source.memory and not (flask and flask.testing):
            _refuse_what_workers_would_not_share(project, settings, source)
    else:
        source = _from_url(project, settings)
    if flask:
        source.surroundings = flask.app_context
    return source


def open_database(project: Project, settings: Settings, source: Callable[[], SessionSource]) -> Database:
    if settings.queue_database_url:
        url = urls.parse(settings.queue_database_url, project.root, "QUEUE_DATABASE_URL")
        return _apart_from_tenants(Database(url, settings.queue_table_prefix))
    return database_beside(source(), settings.queue_table_prefix)


def database_beside(source: SessionSource, prefix: str) -> Database:
    """The queue in the application's own database."""
    if source.is_encrypted:
        raise ConfigurationError(
            "The queue cannot open a file that SQLCipher encrypts. Set QUEUE_DATABASE_URL to give it one of its own."
        )
    return _apart_from_tenants(Database(source.url, prefix, source.memory, source.sign_in, source.identity))


def _apart_from_tenants(database: Database) -> Database:
    for table in database.tables.metadata.tables.values():
        internals.exempt_from_schema_maps(table)
    return database


def _from_url(project: Project, settings: Settings) -> SessionSource:
    url = urls.parse(settings.database_url or urls.DEFAULT_URL, project.root, "DATABASE_URL")
    in_memory = url.get_backend_name() == "sqlite" and not url.database
    return SessionSource(url, settings.queue_pool_size, engines.memory_engine() if in_memory else None)


def _from_application(
    project: Project, settings: Settings, flask: "Flask | None", instead: SessionSource | None
) -> "OwnSource":
    if settings.sessions:
        from artisan_py.orm.sources.application import from_setting

        given = project.load(settings.sessions, "sessions")
        return from_setting(given, settings.sessions, settings.queue_pool_size, instead)
    from artisan_py.orm.sources.flask import FlaskSource

    assert flask is not None
    return FlaskSource(flask, settings.queue_pool_size, instead)


def _refuse_what_workers_would_not_share(project: Project, settings: Settings, source: "OwnSource") -> None:
    file = urls.sqlite_file(source.main.url) if source.main.dialect.name == "sqlite" else None
    if file and not os.path.isabs(file) and Path.cwd().resolve() != project.root.resolve():
        raise ConfigurationError(
            f"The application's engine has the relative path [{file}], and this process was started in {Path.cwd()}, "
            f"so it would use another file than one started in {project.root}. Start it there, or give a full path."
        )
    # The command line copies .env into the environment, so a worker's application sees what this one may not have.
    if settings.database_url and not os.environ.get("DATABASE_URL", "").strip():
        folders = [project.root, *([Path(source.url.database).parent] if file and source.url.database else [])]
        meant = [urls.parse(settings.database_url, folder, "DATABASE_URL") for folder in folders]
        if source.identity not in map(engines.own_identity, meant):
            raise ConfigurationError(
                f"The application uses {urls.describe(source.url)}, but DATABASE_URL names {urls.describe(meant[0])}, "
                f"so a worker might use that one. Have the application load {project.relative(settings.env_file)} "
                "before it makes its engine, or remove DATABASE_URL."
            )
