"""For an application that has Alembic migrations of its own."""

from contextlib import suppress
from functools import cache
from typing import Any

from sqlalchemy import Connection

from artisan_py import runtime
from artisan_py.errors import ConfigurationError
from artisan_py.storage import migrate
from artisan_py.storage.backends import urls
from artisan_py.storage.backends.backend import Backend, SearchPath
from artisan_py.storage.backends.choice import backend_for
from artisan_py.storage.schema import Tables


def alembic_include_name(name: str | None, type_: str, parent_names: Any) -> bool:
    """Alembic's `include_name`. It keeps autogenerate from dropping the tables of artisan-py."""
    return type_ != "table" or parent_names.get("schema_name") is not None or not _is_ours(name)


def alembic_include_object(item: Any, name: str | None, type_: str, reflected: bool, compare_to: Any) -> bool:
    """The same as Alembic's `include_object`."""
    return type_ != "table" or not reflected or compare_to is not None or item.schema is not None or not _is_ours(name)


def alembic_upgrade() -> None:
    """Call it in a migration's `upgrade`: it does what `artisan-py migrate` does, in that migration's transaction."""
    from alembic import op

    app, connection = runtime.unbooted(), op.get_bind()
    if not isinstance(connection, Connection):
        raise ConfigurationError("alembic_upgrade() needs a database, so it cannot run under --sql.")
    if app.settings.queue_database_url and urls.identity(connection.engine) != app.database.identity:
        app.database.migrate()
        return
    backend = backend_for(connection.engine.url, Tables(app.settings.queue_table_prefix))
    if not connection.in_transaction():
        connection.begin()
    # SQLite's driver would run each CREATE outside any transaction, and a failure would leave half the tables.
    backend.join(connection)
    backend.find_tables(connection, _search_path(connection, backend))
    migrate.upgrade(connection, backend)


def _search_path(connection: Connection, backend: Backend) -> SearchPath:
    """The workers' own, since a migration may run once for each tenant's schema."""
    with suppress(ConfigurationError):
        database = runtime.unbooted().database if connection.dialect.name == "postgresql" else None
        if database and urls.identity(connection.engine) == database.identity:
            with database.translating_errors(), database.engine.connect() as own:
                return database.backend.search_path(own)
    return backend.search_path(connection)


def _is_ours(name: str | None) -> bool:
    return name in _table_names(runtime.unbooted().settings.queue_table_prefix)


@cache
def _table_names(prefix: str) -> frozenset[str]:
    tables = Tables(prefix)
    return frozenset([*tables.metadata.tables, tables.version_table])
