"""Database URLs as applications have them."""

import traceback

import pytest

from artisan_py import Application, ArtisanError, ConfigurationError, Queue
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
