"""Creating and upgrading our tables. Alembic is imported only when there is something to do."""

from importlib import import_module
from pathlib import Path

from sqlalchemy import Connection, column, inspect, select, table

from artisan_py import bridge
from artisan_py.errors import ConfigurationError
from artisan_py.storage.backends.backend import Backend
from artisan_py.storage.schema import REVISION, Tables

_FIRST_TABLES = (
    *("jobs", "failed_jobs", "job_keys", "job_links", "job_batches", "job_statuses", "scheduled_tasks"),
    *("queue_workers", "queue_pauses", "queue_metrics", "cache", "cache_locks", "rate_limits"),
)


def stored_revision(connection: Connection, tables: Tables) -> str | None:
    if not inspect(connection).has_table(tables.version_table, tables.schema):
        return None
    versions = table(tables.version_table, column("version_num"), schema=tables.schema)
    revision: str | None = connection.scalar(select(versions))
    if revision is not None and revision > REVISION:
        raise ConfigurationError(
            f"The queue's tables are at revision {revision}, newer than this artisan-py ({REVISION}). Upgrade it."
        )
    return revision


def upgrade(connection: Connection, backend: Backend) -> bool:
    """Bring the tables up to date inside the connection's transaction, and say whether anything changed."""
    tables = backend.tables
    backend.lock_migrations(connection)
    revision = stored_revision(connection, tables)
    if revision == REVISION:
        return False
    refuse_foreign_tables(connection, tables, is_upgrade=revision is not None)

    bridge.blocking(import_module, "alembic.command")
    from alembic import command, context, op
    from alembic.config import Config

    config = Config(attributes={"connection": connection, "prefix": tables.prefix})
    config.attributes.update(version_table=tables.version_table, schema=tables.schema)
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    # Alembic keeps its state in these modules and clears it when done, but the application's migration may be running.
    outer = [(vars(module), dict(vars(module))) for module in (context, op)]
    translation = connection.get_execution_options().get("schema_translate_map")
    try:
        with backend.in_our_schema(connection.execution_options(schema_translate_map=None)):
            command.upgrade(config, "head")
    finally:
        connection.execution_options(schema_translate_map=translation)
        for names, before in outer:
            names.update(before)
    return True


def refuse_foreign_tables(connection: Connection, tables: Tables, *, is_upgrade: bool) -> None:
    existing = {tables.prefix + name for name in _FIRST_TABLES} if is_upgrade else set()
    ours = {name.lower() for name in tables.metadata.tables.keys() - existing}
    inspector = inspect(connection)
    names = inspector.get_table_names(tables.schema) + inspector.get_view_names(tables.schema)
    taken = sorted(name for name in names if name.lower() in ours)
    if taken:
        # Another prefix would leave the jobs behind in the old tables.
        prefix = "Set QUEUE_TABLE_PREFIX, for example to artisan_, to give the queue's tables other names."
        raise ConfigurationError(
            f"The database has a table of its own named [{', '.join(taken)}], which artisan-py will not touch. "
            + ("This version needs that name, so rename the table and migrate again." if is_upgrade else prefix)
        )
