import inspect
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest
import redis

from artisan_py.cache.cache import Cache
from artisan_py.cache.rate_limiter import RateLimiter
from artisan_py.cache.stores import open_store
from artisan_py.orm.sessions import Sessions
from artisan_py.orm.sources.source import SessionSource
from artisan_py.settings import Settings
from artisan_py.storage.backends import urls
from artisan_py.storage.database import Database


def pytest_collection_modifyitems(items):
    """With Redis as the store, the database's dialect matters only to tests that write to it themselves."""

    def is_repeat(item):
        chosen = item.callspec.params if hasattr(item, "callspec") else {}
        on_both = chosen.get("settings") == "redis" and chosen.get("dialect") == "postgres"
        return on_both and "sessions" not in inspect.signature(item.function).parameters

    items[:] = [item for item in items if not is_repeat(item)]


def _wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


@pytest.fixture
def eventually():
    return _wait_until


@pytest.fixture
def together():
    """Calls a function in eight threads at the same instant, and gives their results."""

    def run(function):
        barrier = Barrier(8)

        def start(index):
            barrier.wait()
            return function(index)

        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(start, range(8)))

    return run


@pytest.fixture(scope="session")
def redis_socket():
    if not shutil.which("redis-server"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("redis-server is not installed")
    # Not under tmp_path: a socket's path may have only about a hundred bytes.
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "redis.sock")
        options = ["--port", "0", "--unixsocket", str(socket), "--save", "", "--requirepass", "open-sesame"]
        with subprocess.Popen(["redis-server", *options], cwd=folder, stdout=subprocess.DEVNULL) as server:
            try:
                _wait_until(socket.exists)
                yield socket
            finally:
                server.terminate()


@pytest.fixture
def redis_url(redis_socket):
    url = f"unix://:open-sesame@{redis_socket}"
    with redis.Redis.from_url(url) as client:
        client.flushall()
    return url


@pytest.fixture(params=["database", "redis"])
def settings(request):
    url = request.getfixturevalue("redis_url") if request.param == "redis" else None
    return Settings(cache_store=request.param, redis_url=url)


@pytest.fixture
def database(database_url, tmp_path):
    database = Database(urls.parse(database_url, tmp_path, "DATABASE_URL"))
    yield database
    database.close()


@pytest.fixture
def sessions(database):
    sessions = Sessions(SessionSource(database.url, 10), database)
    with sessions.engine().begin() as connection:
        connection.exec_driver_sql("CREATE TABLE stock (amount INTEGER)")
        connection.exec_driver_sql("INSERT INTO stock VALUES (0)")
    yield sessions
    sessions.source.close()


@pytest.fixture
def store(settings, database):
    store = open_store(settings, database)
    yield store
    store.close()


@pytest.fixture
def cache(store, sessions):
    return Cache(store, sessions)


@pytest.fixture
def limiter(store):
    return RateLimiter(store, {})


_EIGHT_PROCESSES = """
import multiprocessing, sys
from sqlalchemy import make_url
from artisan_py.cache.cache import Cache
from artisan_py.cache.rate_limiter import Limit, RateLimiter
from artisan_py.cache.stores import open_store
from artisan_py.storage.database import Database
from artisan_py.orm.sessions import Sessions
from artisan_py.orm.sources.source import SessionSource
from artisan_py.settings import Settings

database = Database(make_url(sys.argv[1]))
store = open_store(Settings(cache_store=sys.argv[2], redis_url=sys.argv[3]), database)
cache, limiter = Cache(store, Sessions(SessionSource(database.url, 1), database)), RateLimiter(store, {{}})
cache.has("a connection that the children inherit")
context = multiprocessing.get_context("fork")
barrier = context.Barrier(8)

def work(index):
    barrier.wait()
{body}

processes = [context.Process(target=work, args=[index]) for index in range(8)]
for process in processes:
    process.start()
for process in processes:
    process.join()
sys.exit(any(process.exitcode for process in processes))
"""


@pytest.fixture
def in_eight_processes(settings, database):
    """Runs code, with `cache`, `limiter` and `index` in scope, in eight processes at the same instant."""

    def run(body):
        script = _EIGHT_PROCESSES.format(body=textwrap.indent(textwrap.dedent(body), "    "))
        arguments = [database.url.render_as_string(hide_password=False), settings.cache_store, settings.redis_url or ""]
        subprocess.run([sys.executable, "-c", script, *arguments], check=True)

    return run
