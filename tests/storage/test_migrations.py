"""Our tables: making them, and living beside an application's own Alembic."""

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import Column, Integer, MetaData, Table, create_engine, inspect

from artisan_py import ConfigurationError, Queue
from artisan_py.orm.alembic_hooks import alembic_include_name, alembic_include_object
from artisan_py.storage.schema import Tables

ENVIRONMENT = """
    from alembic import context

    with context.config.attributes["engine"].connect() as connection:
        context.configure(connection=connection)
        with context.begin_transaction():
            context.run_migrations()
"""
MIGRATION = """
    import sqlalchemy as sa
    from alembic import context, op
    from artisan_py.orm.alembic_hooks import alembic_upgrade

    revision, down_revision = "a", None

    def upgrade():
        alembic_upgrade()
        op.create_table("theirs", sa.Column("id", sa.Integer, primary_key=True))
        assert not context.config.attributes["fails"]
"""


@pytest.fixture
def database_url(dialect, request, tmp_path):
    """A database without our tables."""
    return (
        f"sqlite:///{tmp_path}/empty.sqlite" if dialect == "sqlite" else request.getfixturevalue("empty_postgres_url")
    )


@pytest.fixture
def engine(plain_url):
    engine = create_engine(plain_url)
    yield engine
    engine.dispose()


def described(engine, names):
    inspector = inspect(engine)

    def indexes(name):
        found = inspector.get_indexes(name)
        return [{**one, "dialect_options": {k: str(v) for k, v in one["dialect_options"].items()}} for one in found]

    return {
        name: (
            [{**column, "type": str(column["type"])} for column in inspector.get_columns(name)],
            inspector.get_pk_constraint(name),
            indexes(name),
        )
        for name in names
    }


@pytest.mark.parametrize("prefix", ["", "queue_"])
def test_the_migrated_tables_are_those_of_the_schema(boot, engine, prefix):
    tables = Tables(prefix)
    boot(queue_table_prefix=prefix).database.migrate()
    assert set(inspect(engine).get_table_names()) == {*tables.metadata.tables, tables.version_table}
    migrated = described(engine, tables.metadata.tables)
    tables.metadata.drop_all(engine)
    tables.metadata.create_all(engine)
    assert migrated == described(engine, tables.metadata.tables)


@pytest.mark.parametrize("hook", [{"include_name": alembic_include_name}, {"include_object": alembic_include_object}])
def test_autogenerate_leaves_our_tables_alone_and_sees_the_applications(boot, engine, hook):
    Table("jobs", old := MetaData(), Column("id", Integer, primary_key=True))
    old.create_all(engine)
    boot(queue_table_prefix="queue_").database.migrate()
    with engine.connect() as connection:
        changes = compare_metadata(MigrationContext.configure(connection, opts=hook), MetaData())
    assert [(change, table.name) for change, table in changes] == [("remove_table", "jobs")]


@pytest.mark.parametrize("apart", [False, True])
def test_their_migration_runs_ours_and_carries_on(project, boot, engine, tmp_path, apart):
    project.write("migrations/env.py", ENVIRONMENT)
    project.write("migrations/versions/a.py", MIGRATION)
    boot(queue_table_prefix="queue_", queue_database_url=f"sqlite:///{tmp_path}/queue.sqlite" if apart else None)
    config = Config(attributes={"engine": engine, "fails": not apart})
    config.set_main_option("script_location", str(project.root / "migrations"))
    if not apart:
        with pytest.raises(AssertionError):
            command.upgrade(config, "head")
        assert "queue_jobs" not in inspect(engine).get_table_names()
    config.attributes["fails"] = False
    command.upgrade(config, "head")
    names = inspect(engine).get_table_names()
    assert "theirs" in names and ("queue_jobs" in names) is not apart
    assert Queue.size() == 0
    with engine.connect() as connection:
        assert MigrationContext.configure(connection).get_current_revision() == "a"


def test_processes_that_make_the_tables_at_once_all_succeed(project, dialect, committed):
    action = "app.database.migrate(); " * (dialect == "postgres") + "Cache.increment('n')"
    code = f"""
        import os, time, alembic.command
        from artisan_py import Application, Cache
        app = Application().boot()
        print("ready", flush=True)
        while not os.path.exists("go"):
            time.sleep(0.001)
        {action}
    """
    processes = [project.start_python(code) for _ in range(4)]
    for process in processes:
        process.wait_for_output("ready")
    project.write("go", "")
    assert [(process.wait(), process.stderr) for process in processes] == [(0, "")] * 4
    assert committed("SELECT value FROM cache") == ["4"]


@pytest.mark.only("postgres")
def test_postgres_without_tables_says_to_migrate(app):
    with pytest.raises(ConfigurationError, match="Run `artisan-py migrate`"):
        Queue.size()
    assert app.database.migrate() and Queue.size() == 0
