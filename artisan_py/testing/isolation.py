"""Points the application at a database that only one test uses."""

import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Engine
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from artisan_py import runtime
from artisan_py.application import Application
from artisan_py.errors import ConfigurationError
from artisan_py.orm.caller import joining
from artisan_py.orm.sources.application import OwnSource, from_setting, plain_engines
from artisan_py.orm.sources.opening import database_beside
from artisan_py.orm.sources.source import SessionSource
from artisan_py.settings import Settings
from artisan_py.storage import temporary_tables
from artisan_py.storage.backends import urls
from artisan_py.storage.database import Database
from artisan_py.testing.isolated_queue import IsolatedQueue
from artisan_py.testing.outer_transaction import OuterTransaction, when_it_ends

if TYPE_CHECKING:
    from flask import Flask

    TestDatabase = Engine | AsyncEngine | Connection | AsyncConnection | Flask

_ON_THE_DATABASE = ("source", "database", "sessions", "queue", "cache_store", "cache", "rate_limiter", "bus", "monitor")
_CHOOSE_A_DATABASE = {"database_url", "queue_database_url", "queue_table_prefix"}


@contextmanager
def isolated_queue(engine: "TestDatabase | None" = None, **settings: object) -> Iterator[IsolatedQueue]:
    """A block with an empty queue and cache: in a new SQLite file, or beside the data of the test's own engine.

    If the test has begun a transaction on a connection of that engine, the queue and its jobs work inside it.
    Keyword arguments are settings, such as `app_key`. The configured databases and Redis are never opened.
    """
    if chosen := _CHOOSE_A_DATABASE.intersection(settings):
        raise ConfigurationError(f"isolated_queue does not take {min(chosen)}. Pass it an engine for that database.")
    # The same application, not a new one: modules that called `Event.listen` will not be imported again.
    app = runtime.unbooted()
    with ExitStack() as stack:
        tests = _source_of(engine, app, stack)
        stack.callback(tests.close)
        source = _open_source(app, tests, engine)
        stack.callback(source.close)
        # Tables under a name of their own, so that a queue which is in that database already is left alone.
        prefix = "" if engine is None else f"test_{secrets.token_hex(4)}_"
        database = database_beside(source, prefix)
        stack.callback(database.close)
        outer = OuterTransaction(source, database, tests.main if isinstance(tests, OwnSource) else None)
        stack.callback(outer.close)
        if engine is None:
            temporary_tables.create_tables(database)
        else:
            stack.enter_context(_tables_beside(database, outer, _connection_of(engine) or outer.find()))
        stack.enter_context(_parts_replaced(app, _settings(app, prefix, settings), source, database))
        runtime.application()
        stack.enter_context(app.events.undoing_changes())
        stack.enter_context(_registrations_undone(app))
        yield IsolatedQueue(app, outer)


def _connection_of(given: object) -> Connection | None:
    if not isinstance(given, Connection | AsyncConnection):
        return None
    connection = joining.as_target(given)
    assert isinstance(connection, Connection)
    if not connection.in_transaction():
        joining.require_usable(connection, "`await connection.begin()` before the queue is made")
        connection.begin()
    return connection


@contextmanager
def _tables_beside(database: Database, outer: OuterTransaction, wrapping: Connection | None) -> Iterator[None]:
    if database.in_memory and not wrapping:
        if database.engine.dialect.is_async:
            raise ConfigurationError(
                "A worker cannot reach an async SQLite database in memory. "
                "Give the engine a file, such as in `tmp_path`."
            )
        if joining.lock_holders(database.identity):
            raise ConfigurationError("The test has uncommitted writes in its database. Commit them first.")
    # Where there is one writer, that may be the test.
    are_inside = bool(wrapping) and database.backend.has_one_writer
    outer.enter(wrapping if are_inside else None)
    temporary_tables.create_tables(database)
    outer.enter(wrapping)

    def drop_after(connection: Connection, committed: bool) -> None:
        (connection.dialect.do_commit if committed else connection.dialect.do_rollback)(connection.connection)
        temporary_tables.drop_tables(database)
        database.close()

    try:
        yield
    finally:
        if are_inside and outer.connection:
            temporary_tables.drop_tables(database)
        elif connection := outer.find():
            # It holds locks on them for as long as it lasts.
            when_it_ends(connection, partial(drop_after, connection))
        elif not database.engine.dialect.is_async:
            _drop_tables(database)


def _drop_tables(database: Database) -> None:
    # A test that failed halfway may have left a transaction whose locks would block this.
    for caller in joining.writers(database.identity, pending=False):
        if not caller.bind.dialect.is_async:
            (caller.session or caller.connection()).rollback()
    temporary_tables.drop_tables(database)


def _source_of(engine: object, app: Application, stack: ExitStack) -> SessionSource:
    pool_size = app.settings.queue_pool_size
    if engine is None:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="artisan-py-", ignore_cleanup_errors=True))
        return SessionSource(urls.of_file(Path(folder, "test.db")), pool_size)
    if _is_flask(engine):
        return _flask_source(engine, pool_size, None)
    if not isinstance(engine, Engine | AsyncEngine | Connection | AsyncConnection):
        raise ConfigurationError(
            f"isolated_queue takes an engine, a connection or a Flask application, not a {type(engine).__name__}."
        )
    return OwnSource(None, plain_engines([engine]), pool_size, None)


def _open_source(app: Application, tests: SessionSource, engine: object) -> SessionSource:
    """The test's database, with the kind of session that the project's settings give its jobs."""
    settings = app.settings
    if _is_flask(engine):
        return tests
    if settings.sessions:
        given = app.project.load(settings.sessions, "sessions")
        return from_setting(given, settings.sessions, settings.queue_pool_size, tests)
    if not settings.flask:
        return tests
    # Never from the factory, which would make it with the real configuration.
    if (flask := app._flasks.existing()) is None:
        raise ConfigurationError("Make the test's Flask application first, and pass it: isolated_queue(app).")
    return _flask_source(flask, settings.queue_pool_size, tests)


def _is_flask(given: object) -> bool:
    return "flask" in sys.modules and isinstance(given, sys.modules["flask"].Flask)


def _flask_source(flask: Any, pool_size: int, instead: SessionSource | None) -> SessionSource:
    from artisan_py.orm.sources.flask import FlaskSource

    if "sqlalchemy" in flask.extensions:
        return FlaskSource(flask, pool_size, instead)
    if instead is None:
        raise ConfigurationError(f"The Flask application [{flask.name}] has no Flask-SQLAlchemy. Pass an engine.")
    instead.surroundings = flask.app_context
    return instead


def _settings(app: Application, prefix: str, given: dict[str, object]) -> Settings:
    checked = Settings.load(app.project, **given)
    chosen: dict[str, Any] = {"queue_connection": "database", "cache_store": "database", "redis_url": None}
    chosen |= {name: getattr(checked, name) for name in given}
    return replace(app.settings, database_url=None, queue_database_url=None, queue_table_prefix=prefix, **chosen)


@contextmanager
def _parts_replaced(app: Application, settings: Settings, source: SessionSource, database: Database) -> Iterator[None]:
    parts, names = vars(app), ("settings", "is_isolated", *_ON_THE_DATABASE)

    def swap(new: dict[str, Any]) -> dict[str, Any]:
        with app.building:
            old = {name: parts[name] for name in names if name in parts}
            parts.update(new)
            for name in old.keys() - new.keys():
                del parts[name]
            return old

    before = swap({"settings": settings, "is_isolated": True, "source": source, "database": database})
    try:
        yield
    finally:
        if cache_store := swap(before).get("cache_store"):
            cache_store.close()


@contextmanager
def _registrations_undone(app: Application) -> Iterator[None]:
    """A double that one test binds must not be there in the next."""
    middleware, tasks = list(app.queue.preparer.global_middleware), list(app.schedule.tasks)
    try:
        with app.container.undoing_changes():
            yield
    finally:
        app.queue.preparer.global_middleware[:] = middleware
        app.schedule.tasks[:] = tasks
