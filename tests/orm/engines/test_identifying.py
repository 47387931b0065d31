"""A database is known by what its server says."""

import subprocess
from contextlib import ExitStack
from urllib.parse import quote

import psycopg
import pytest
from sqlalchemy import NullPool, create_engine, event, make_url, text
from sqlalchemy.orm import Session

from artisan_py import Queue
from artisan_py.storage.backends import engines, urls
from tests.orm.engines.jobs import ask
from tests.support.models import Note
from tests.support.postgres import PostgresServer, server_folder, unprivileged

pytestmark = pytest.mark.only("postgres")


def engine_on(url, driver="psycopg", **options):
    return create_engine(make_url(url).set(drivername=f"postgresql+{driver}"), poolclass=NullPool, **options)


def identity_once_used(url):
    engine = engine_on(url)
    engine.connect().close()
    return urls.identity(engine)


@pytest.mark.parametrize("route", ["pgbouncer", "dbname", "creator", "pg8000"])
def test_another_route_to_the_queues_database_is_joined(boot, tables, database_url, request, route):
    server, _, name = database_url.rpartition("/")
    engine = {
        "pgbouncer": lambda: engine_on(request.getfixturevalue("pooled_url"), "psycopg2"),
        "dbname": lambda: engine_on(f"{server}/?dbname={name}"),
        "creator": lambda: engine_on("postgresql://", creator=lambda: psycopg.connect(database_url)),
        "pg8000": lambda: engine_on(request.getfixturevalue("pooled_url"), "pg8000"),
    }[route]()
    boot()  # Its first contact with the database is this dispatch.
    for ending, size in ((Session.rollback, 0), (Session.commit, 1)):
        with Session(engine) as session:
            session.add(Note())
            session.flush()
            ask.dispatch("SELECT 1")
            ending(session)
        assert Queue.size() == size


def test_a_named_session_is_joined_before_its_engine_has_ever_connected(app, pooled_url):
    with Session(engine_on(pooled_url)) as session:
        ask.job("SELECT 1").dispatch(session=session)
        assert Queue.size() == 0
        session.commit()
    assert Queue.size() == 1


def test_a_transaction_from_before_our_import_is_joined_by_another_route(project, tables, pooled_url):
    project.write("app/jobs/plain.py", "from artisan_py import Job\nclass Plain(Job):\n    def handle(self): pass")
    project.python(f"""
        from sqlalchemy import create_engine, orm, text
        with orm.Session(create_engine({pooled_url.replace("postgresql:", "postgresql+psycopg2:")!r})) as session:
            session.execute(text("INSERT INTO notes VALUES (1, '', 0)"))
            from app.jobs.plain import Plain
            assert Plain.dispatch()
    """)
    assert Queue.size() == 0


def test_an_env_file_may_name_the_applications_database_by_another_route(
    project, application, database_url, pooled_url
):
    project.write(".env", f"DATABASE_URL={database_url}")
    application(f"engine = make('psycopg2', {pooled_url!r})")
    assert Queue.size() == 0


def test_the_same_url_with_another_database_in_connect_args_is_another(app, database_url):
    engine = engine_on(database_url, connect_args={"dbname": "postgres"})
    engine.connect().close()
    assert urls.identity(engine) != app.database.identity


def test_an_unrelated_engine_is_never_connected_and_sees_no_statement(app, empty_postgres_url):
    engine, seen = engine_on(empty_postgres_url), []
    event.listen(engine, "connect", lambda *_: seen.append("connect"))
    event.listen(engine, "before_cursor_execute", lambda *_: seen.append("statement"))
    assert (Queue.size(), urls.identity(engine) == app.database.identity, seen) == (0, False, [])
    with engine.connect() as connection:
        assert not connection.connection.driver_connection.info.transaction_status
    assert (urls.identity(engine) == app.database.identity, seen) == (False, ["connect"])


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "pg8000"])
def test_what_a_listener_has_set_and_not_committed_stays(database_url, driver):
    engine = engine_on(database_url, driver)
    event.listen(engine, "checkout", lambda connection, *_: connection.cursor().execute("SET LOCAL app.tenant = 'a'"))
    with engine.connect() as connection:
        assert urls.identity(engine).latest and connection.scalar(text("SHOW app.tenant")) == "a"


class Copy(PostgresServer):
    """On the original's port, in a socket folder of its own."""

    def __init__(self, original, *flags):
        self._folder = server_folder()
        super().__init__("fsync=off", "listen_addresses=", f"unix_socket_directories={self._folder}")
        self.port, self.url = original.port, f"postgresql://artisan@/postgres?host={self._folder}&port={original.port}"
        self._copying = [self.binaries / "pg_basebackup", "-d", original.url, "-D", "data", "-N", "-c", "fast", *flags]

    def __enter__(self):
        subprocess.run(self._copying, cwd=self._folder, check=True, capture_output=True, **unprivileged())
        self.start()
        return self


def test_clones_and_replicas_are_other_databases_and_a_restart_makes_none(tmp_path):
    with ExitStack() as stack:
        original = stack.enter_context(PostgresServer("fsync=off"))
        ours = engines.own_identity(urls.parse(original.url, tmp_path, "URL"))
        other_route = original.url.replace("@127.0.0.1", "@localhost") + "?host=127.0.0.1,127.0.0.1"
        other_route += f"&port={original.port},{original.port}"
        before = identity_once_used(other_route)
        assert before == ours

        clone, replica = stack.enter_context(Copy(original)), stack.enter_context(Copy(original, "-R"))
        copies = [identity_once_used(copy.url) for copy in (clone, replica)]
        assert ours not in copies and copies[0] != copies[1]
        assert urls.identity(engine_on(clone.url)) != urls.identity(engine_on(replica.url))
        by_netloc = f"postgresql://artisan@{quote(str(clone._folder), safe='')}:{clone.port}/postgres"
        assert engines.own_identity(urls.parse(by_netloc, tmp_path, "URL")) == copies[0]

        original.stop()
        original.start()
        assert identity_once_used(other_route) == ours == before
        assert ours not in copies
