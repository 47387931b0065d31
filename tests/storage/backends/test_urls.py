"""Database URLs as applications have them."""

import traceback

import pytest
from sqlalchemy import make_url

from artisan_py import Application, ArtisanError, ConfigurationError, Queue
from artisan_py.storage.backends import urls
from tests.support.postgres import free_port


@pytest.mark.only("postgres")
@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg2", "postgresql+asyncpg", "PostgreSQL"])
def test_postgres_urls_work_with_any_driver(boot, database_url, scheme):
    query = "?ssl=false&prepared_statement_cache_size=0" * ("asyncpg" in scheme)
    boot(database_url=f"{scheme}:{database_url.partition(':')[2]}{query}")
    assert Queue.size() == 0


@pytest.mark.parametrize(
    "url", ["sqlite:///data/a.db", "sqlite+aiosqlite:///./data/a.db", "sqlite:///file:data/a.db?uri=1"]
)
def test_a_relative_sqlite_path_starts_at_the_root(tmp_path, url):
    app = Application(tmp_path, database_url=url).boot()
    assert Queue.size() == 0 and (tmp_path / "data" / "a.db").is_file()
    app.close()


def test_mysql_is_refused_unless_the_queue_is_apart(tmp_path):
    url = "mysql+pymysql://user:hunter2@127.0.0.1/shop"
    Application(tmp_path, database_url=url).boot()
    with pytest.raises(ConfigurationError, match="QUEUE_DATABASE_URL"):
        Queue.size()
    app = Application(tmp_path, database_url=url, queue_database_url="sqlite:///queue.db").boot()
    assert Queue.size() == 0
    app.close()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://user:hunter2@127.0.0.1:{port}/shop",
        "postgresql://user@127.0.0.1:{port}/shop?password=hunter2",
        "postgresql://user:a@hunter2@127.0.0.1:{port}/shop",
        "postgresql://user:hunter2",
        "user:hunter2@127.0.0.1/shop",
    ],
)
def test_a_password_never_reaches_an_error(tmp_path, url):
    Application(tmp_path, database_url=url.format(port=free_port())).boot()
    with pytest.raises(ArtisanError) as caught:
        Queue.size()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.only("postgres")
@pytest.mark.parametrize(
    "form",
    [
        "postgresql+pg8000://{user}@{host}:{port}/{name}?timeout=5",
        "postgresql://{user}@{host}:{port}/{name}?pgbouncer=true&schema=public",
        "postgresql://{user}@{host}:{port}/{name}?schema=public",
        "postgresql://{user}@{host}:{port}/other?dbname={name}",
        "postgres://{user}@127.0.0.1:{closed},{host}:{port}/{name}?target_session_attrs=read-write",
        "postgresql://{user}@/{name}?host=127.0.0.1:{closed}&host={host}:{port}",
    ],
)
def test_urls_of_other_tools_work(boot, database_url, form):
    url = make_url(database_url)
    user = f"{url.username}:{url.password}" if url.password else url.username
    boot(database_url=form.format(user=user, host=url.host, port=url.port, name=url.database, closed=free_port()))
    assert Queue.size() == 0


@pytest.mark.parametrize(
    "url",
    [
        "postgresql+pg8000://user@/shop?unix_sock=/run/My/.s.PGSQL.6000",
        "postgresql://user@%2Frun%2FMy:6000/shop",
        "postgresql://user@:6000/shop?host=/run/My",
    ],
)
def test_each_way_to_name_a_socket(tmp_path, url):
    parsed = urls.parse(url, tmp_path, "URL")
    assert (parsed.host, dict(parsed.query)) == (None, {"host": "/run/My", "port": "6000"})


@pytest.mark.parametrize(
    ("query", "named"), [("connection_limit=5", "connection_limit"), ("host=127.0.0.1&port=x", "port")]
)
def test_an_option_that_cannot_work_is_named_in_one_line(tmp_path, query, named):
    Application(tmp_path, database_url=f"postgresql://user:hunter2@127.0.0.1:{free_port()}/shop?{query}").boot()
    with pytest.raises(ConfigurationError, match=rf"(option \[|non-integer ){named}") as caught:
        Queue.size()
    assert "hunter2" not in str(caught.value) and "\n" not in str(caught.value)
