import compileall
import gc
import json
import os
import secrets
import shutil
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import create_engine, make_url, text

from artisan_py import Application, Artisan, runtime
from artisan_py.payload import imports
from artisan_py.storage.backends import urls
from artisan_py.storage.database import Database
from tests.support.fast.plugin import Fast
from tests.support.models import create_tables
from tests.support.postgres import PostgresServer, pgbouncer
from tests.support.projects import ProjectFolder

SETTINGS = ("ARTISAN_", "DATABASE_", "QUEUE_", "CACHE_", "REDIS_", "APP_")
for name in [name for name in os.environ if name.startswith(SETTINGS)]:
    del os.environ[name]


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="leave out the tests that need another process")


def pytest_configure(config):
    if config.getoption("fast"):
        config.pluginmanager.register(Fast())
    # Tests start many interpreters, which should not each compile the package. A test's own files change too
    # quickly to be cached.
    compileall.compile_dir(Path(runtime.__file__).parent, quiet=2)
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    # At Python's own pace, a quarter of the time would go into looking for garbage among the tests and their imports.
    gc.set_threshold(100_000)
    site = str(Path(__file__).with_name("support") / "site")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")]))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The test modules, with their rewritten assertions, are kept for the next run."""
    sys.dont_write_bytecode = False
    try:
        return (yield)
    finally:
        sys.dont_write_bytecode = True
        gc.freeze()


def pytest_runtest_logfinish():
    """What a test dropped is finalized now, and not in the middle of a later test."""
    gc.collect(1)


def pytest_sessionfinish():
    """pytest looks for garbage five times on its way out."""
    gc.freeze()


def migrate(url, root):
    database = Database(urls.parse(url, root, "the test's URL"))
    database.migrate()
    database.close()


@contextmanager
def new_postgres_database(server_url, template="template1", options=""):
    name = f"artisan_test_{secrets.token_hex(6)}"
    url = make_url(server_url).set(drivername="postgresql")
    with psycopg.connect(url.render_as_string(hide_password=False), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE {template} {options}")
        yield url.set(database=name).render_as_string(hide_password=False)
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def postgres_server_url():
    with ExitStack() as stack:
        yield os.environ.get("TEST_DATABASE_URL") or stack.enter_context(PostgresServer("fsync=off")).url


@pytest.fixture(scope="session")
def postgres_template(postgres_server_url, tmp_path_factory):
    with new_postgres_database(postgres_server_url) as url:
        migrate(url, tmp_path_factory.getbasetemp())
        yield make_url(url).database


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    file = tmp_path_factory.mktemp("template") / "template.sqlite"
    migrate(f"sqlite:///{file}", file.parent)
    return file


@pytest.fixture
def empty_postgres_url(postgres_server_url):
    """A database without our tables."""
    with new_postgres_database(postgres_server_url) as url:
        yield url


def pytest_generate_tests(metafunc):
    """A test that needs a database runs on both, unless it is marked `@pytest.mark.only("sqlite")` or so."""
    if "dialect" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("only")
        metafunc.parametrize("dialect", only.args if only else ("sqlite", "postgres"))


@pytest.fixture
def database_url(dialect, request, tmp_path):
    """A new database with our tables."""
    if dialect == "sqlite":
        shutil.copy(request.getfixturevalue("sqlite_template"), tmp_path / "test.sqlite")
        yield f"sqlite:///{tmp_path / 'test.sqlite'}"
    else:
        template = request.getfixturevalue("postgres_template")
        with new_postgres_database(request.getfixturevalue("postgres_server_url"), template) as url:
            yield url


@pytest.fixture
def pooled_url(database_url):
    with pgbouncer(database_url) as url:
        yield url


@pytest.fixture
def project(database_url, tmp_path):
    folder = ProjectFolder(tmp_path / "project", database_url)
    yield folder
    folder.close()


@pytest.fixture
def boot(project):
    """Boot the project in this process, with any settings: `boot(queue_connection="sync")`."""
    apps = []

    def boot(**settings):
        apps.append(Application(project.root, **{"database_url": project.database_url, **settings}).boot())
        return apps[-1]

    yield boot
    for app in apps:
        app.close()


@pytest.fixture
def app(boot):
    """The project, booted in this process. Its `app` package may still be written and imported afterwards."""
    return boot()


@pytest.fixture
def work():
    """Work all queues in this process until nothing is due, and return what the worker printed."""

    def work(*flags):
        queues = [] if "--queue" in " ".join(flags) else ["--queue=*"]
        assert Artisan.call(" ".join(["queue:work --stop-when-empty", *queues, *flags])) == 0
        return Artisan.output()

    return work


@pytest.fixture
def url_for(database_url):
    """The test's database, through one of `psycopg2`, `asyncpg`, `aiosqlite` and so on."""
    url = make_url(database_url)

    def url_for(driver):
        return url.set(drivername=f"{url.get_backend_name()}+{driver}").render_as_string(hide_password=False)

    return url_for


@pytest.fixture
def plain_url(url_for, dialect):
    return url_for("pysqlite" if dialect == "sqlite" else "psycopg2")


@pytest.fixture
def committed(plain_url):
    """The first column of a query, as another process would see it."""
    engine = create_engine(plain_url)

    def committed(query):
        with engine.connect() as connection:
            return list(connection.scalars(text(query)))

    yield committed
    engine.dispose()


@pytest.fixture
def sql(app):
    """Execute a statement on the queue's database, and return its rows if it has any."""

    def execute(statement, parameters=None):
        def run(connection):
            result = connection.execute(statement, parameters)
            return result.all() if result.returns_rows else None

        return app.database.write(run)

    return execute


@pytest.fixture
def artisan():
    """Run a command in this process, and return its output, parsed if it is JSON."""

    def call(line, code=0):
        assert Artisan.call(line) == code, Artisan.output()
        return json.loads(Artisan.output()) if "--json" in line else Artisan.output()

    return call


@pytest.fixture
def mypy_cache(request):
    """The test's own, kept between runs: most of a first run goes into checking our dependencies."""
    return request.config.cache.mkdir(f"mypy-{request.node.originalname}")


@pytest.fixture
def tables(app):
    create_tables()


@pytest.fixture
def own_engine(tables, database_url):
    """An engine as an application makes it, with nothing of ours in it."""
    engine = create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
    yield engine
    engine.dispose()


@pytest.fixture(autouse=True)
def forget_the_project():
    path, modules = list(sys.path), len(sys.modules)
    yield
    runtime.install(None)
    sys.path[:] = path
    sys.path_importer_cache.clear()
    imports._trusted.clear()
    if "app" in sys.modules or len(sys.modules) != modules:
        for name in [name for name in sys.modules if name[:4] in ("app", "app.")]:
            del sys.modules[name]
