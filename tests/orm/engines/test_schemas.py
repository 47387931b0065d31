"""Data goes to the application's schema. Our tables are in one schema, whatever a tenant's session has set."""

import sys

import psycopg
import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from artisan_py import DB, INJECTED, Cache, ConfigurationError, Queue, alembic_upgrade, job
from tests.orm.engines.jobs import ask, results
from tests.support.models import Base, Note, Seat

pytestmark = pytest.mark.only("postgres")

LISTENER = """
@event.listens_for(engine, "connect", insert=True)
def on_connect(connection, record):
    connection.cursor().execute('SET search_path TO "Shop"')
    connection.commit()
"""
WAYS = {
    "options": """engine = make("psycopg2", URL, connect_args={"options": '-csearch_path="Shop"'})""",
    "settings": """engine = make("asyncpg", URL, connect_args={"server_settings": {"search_path": '"Shop"'}})""",
    "listener": "engine = make('psycopg', URL)" + LISTENER,
    "pg8000": "engine = make('pg8000', URL)" + LISTENER,
    "map": "engine = make('psycopg', URL, execution_options={'schema_translate_map': {None: 'Shop'}})",
    "derived": "engine = make('asyncpg', URL).execution_options(schema_translate_map={None: 'Shop'})",
}
HOMES = "SELECT schemaname FROM pg_tables WHERE tablename = 'jobs' ORDER BY 1"


@pytest.fixture
def execute(database_url):
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute('CREATE SCHEMA "Shop"; CREATE SCHEMA tenant')
        yield connection.execute


@pytest.fixture
def without_tables(execute):
    execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")


@job
def write(session: Session = INJECTED):
    session.add(Note(title="plain"))


@job
async def write_async(session: AsyncSession = INJECTED):
    session.add(Note(title="async"))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("home", ["Shop", "public"])
def test_tables_are_made_beside_the_data_or_found_where_the_url_alone_put_them(
    application, database_url, execute, committed, request, way, home
):
    if home == "Shop":
        request.getfixturevalue("without_tables")
    assert application(f"URL = {database_url!r}\n{WAYS[way]}").database.migrate() == (home == "Shop")
    Base.metadata.create_all(DB.engine())
    with DB.transaction() as session:
        session.add(Note(title="request"))
        write.dispatch(), write_async.dispatch()
    results()
    assert committed('SELECT title FROM "Shop".notes ORDER BY 1') == ["async", "plain", "request"]
    assert (committed(HOMES), Queue.size()) == ([home], 0)


def test_tables_in_the_roles_default_schema_are_found(application, boot, database_url, execute, without_tables):
    execute(f"ALTER DATABASE {database_url.rpartition('/')[2]} SET search_path TO tenant")
    boot().database.migrate()
    ask.dispatch("SELECT 1")
    application(f"URL = {database_url!r}\n{WAYS['options']}")
    assert Queue.size() == 1


@pytest.mark.parametrize("option", ["schema=Shop", "currentSchema=Shop", "options=-csearch_path%3D%22Shop%22"])
def test_a_schema_in_the_url_has_a_queue_of_its_own(boot, database_url, execute, committed, option):
    database = boot(database_url=f"{database_url}?{option}").database
    with pytest.raises(ConfigurationError, match=r"schema Shop\) are missing"):
        Queue.size()
    database.migrate()
    assert results(ask.dispatch("SELECT current_schema()")) == ["Shop"]
    assert committed(HOMES) == ["Shop", "public"]


def test_a_schema_that_does_not_exist_is_named(boot, database_url):
    with pytest.raises(ConfigurationError, match=r"search_path is \[nowhere\]"):
        boot(database_url=f"{database_url}?schema=nowhere").database.migrate()


@job
def write_for_tenant(session: Session = INJECTED):
    session.execute(text("SET LOCAL search_path TO tenant"))
    session.add(Note(title="job"))
    ask.dispatch("SELECT 1")


@pytest.mark.parametrize("mapping", [None, {None: "tenant"}, {None: "tenant", "public": "tenant"}])
def test_a_tenants_session_is_joined_without_leading_jobs_astray(
    application, database_url, execute, committed, work, mapping
):
    execute("CREATE TABLE tenant.jobs (LIKE public.jobs INCLUDING ALL)")
    application(f"engine = make('psycopg2', {database_url!r})")
    with DB.engine().connect() as connection:
        if mapping:
            connection.execution_options(schema_translate_map=mapping)
        else:
            connection.execute(text("SET search_path TO tenant"))
        Base.metadata.create_all(connection)
        connection.commit()
        with Session(connection) as session:
            session.add(Note(title="request"))
            write_for_tenant.dispatch()
            Cache.put("key", 1)
            assert committed("SELECT count(*) FROM public.jobs") == [0]
            session.commit()
    assert work().count("DONE") == 2
    assert committed("SELECT title FROM tenant.notes ORDER BY id") == ["request", "job"]
    assert committed("SELECT count(*) FROM tenant.jobs UNION ALL SELECT count(*) FROM public.jobs") == [0, 0]


def test_a_tenant_that_is_current_as_the_queue_first_connects_does_not_move_it(
    application, database_url, without_tables, committed
):
    app = application(f"""
from contextvars import ContextVar
tenant = ContextVar("tenant", default="public")
engine = make('psycopg', {database_url!r})
event.listen(engine, "checkout", lambda connection, *_: connection.execute(f"SET search_path TO {{tenant.get()}}"))
""")
    sys.modules["app.db"].tenant.set("tenant")
    app.database.migrate()
    assert committed(HOMES) == ["public"]


def test_a_migration_that_runs_for_each_tenant_makes_one_queue(application, database_url, without_tables, committed):
    application(f"engine = make('psycopg2', {database_url!r})")
    for schema in ("tenant", '"Shop"'):
        with DB.engine().begin() as connection, Operations.context(MigrationContext.configure(connection)):
            connection.execute(text(f"SET LOCAL search_path TO {schema}"))
            alembic_upgrade()
            assert connection.scalar(text("SHOW search_path")) == schema
    assert committed(HOMES) == ["public"]


@job
def write_both(session: Session = INJECTED):
    session.add_all([Note(title="main"), Seat("A", 1, "other")])


def test_a_second_engine_on_the_same_database_keeps_its_schema(application, database_url, execute, committed):
    application(f"""
from tests.support.models import Base, Seat
engine = make('psycopg', {database_url!r})
other = make('psycopg', {database_url!r}, connect_args={{"options": "-csearch_path=tenant"}})
Base.metadata.create_all(engine), Base.metadata.create_all(other)
sessions = sessionmaker(engine, binds={{Seat: other}})
""")
    write_both.dispatch()
    results()
    assert committed("SELECT title FROM public.notes UNION ALL SELECT guest FROM tenant.seats") == ["main", "other"]
    assert Queue.size() == 0
    sys.modules["app.db"].other.dispose()


@pytest.mark.only("sqlite")
def test_a_tenant_in_an_attached_file_on_sqlite(application, database_url, tmp_path, committed):
    application(f"""
engine = make('pysqlite', {database_url!r}, execution_options={{"schema_translate_map": {{None: "tenant"}}}})
event.listen(engine, "connect", lambda connection, _: connection.execute("ATTACH '{tmp_path}/tenant.db' AS tenant"))
""")
    Base.metadata.create_all(DB.engine())
    with DB.transaction():
        write.dispatch(), write_async.dispatch()
    assert committed("SELECT count(*) FROM jobs") == [2]
    assert results(ask.dispatch("SELECT 1")) and results(ask.dispatch("SELECT count(*) FROM tenant.notes")) == [2]
