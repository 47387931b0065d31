import traceback

import pytest
import redis
from sqlalchemy import make_url

from artisan_py.cache.stores import open_store
from artisan_py.errors import ConfigurationError, DatabaseUnavailableError
from artisan_py.settings import Settings
from artisan_py.storage.database import Database


def open_redis(url, prefix=""):
    settings = Settings(cache_store="redis", redis_url=url, queue_table_prefix=prefix)
    return open_store(settings, Database(make_url("sqlite://")))


def test_flush_removes_only_our_own_keys(redis_url):
    ours, neighbour = open_redis(redis_url), open_redis(redis_url, "shop_")
    neighbour.values.put("key", "1", None)
    with redis.Redis.from_url(redis_url) as client:
        client.set("session:1", "theirs")
        client.mset({f"artisan::cache:{index}": 1 for index in range(2500)})
        assert ours.values.get("2499") == "1"
        ours.values.flush()
        assert sorted(client.keys()) == [b"artisan:shop_:cache:key", b"session:1"]


def test_a_connection_that_the_server_closed_is_replaced(redis_url):
    store = open_redis(redis_url)
    assert store.values.increment("key", 1) == 1
    with redis.Redis.from_url(redis_url) as client:
        assert client.client_kill_filter(_type="normal", skipme=True)
    assert store.values.increment("key", 1) == 2


def test_errors_name_the_server_and_never_the_password(redis_socket, tmp_path):
    for socket, kind in [(redis_socket, ConfigurationError), (tmp_path / "none", DatabaseUnavailableError)]:
        store = open_redis(f"unix://:hunter2@{socket}")
        with pytest.raises(kind, match=f"Redis at {socket}") as caught:
            store.values.get("key")
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "url",
    [
        None,
        "hunter2@localhost",
        "http://:hunter2@localhost",
        "redis://:hunter2/x@localhost",
        "redis://hunter2:12#x@localhost",
        "redis://:hunter2@localhost/cache",
        "redis://:hunter2@localhost?pasword=hunter2",
    ],
)
def test_a_bad_url_is_refused_before_any_connection(url):
    with pytest.raises(ConfigurationError, match="REDIS_URL") as caught:
        open_redis(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
