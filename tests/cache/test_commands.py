import pytest

from artisan_py import Artisan, Cache

pytestmark = pytest.mark.usefixtures("app")


def test_clear_removes_values_or_else_locks():
    Cache.put("key", 1)
    assert Cache.lock("report", 60).acquire()
    assert Artisan.call("cache:clear --locks") == 0
    assert Cache.lock("report", 60).acquire()
    assert Cache.has("key")
    assert Artisan.call("cache:clear") == 0
    assert "Application cache cleared successfully." in Artisan.output()
    assert not Cache.has("key")
    assert not Cache.lock("report", 60).acquire()


def test_forget_says_whether_the_key_was_there():
    Cache.put("one", 1)
    Cache.put("two", 2)
    for message in ["has been removed", "is not in the cache"]:
        assert Artisan.call("cache:forget one") == 0
        assert message in Artisan.output()
    assert (Cache.get("one"), Cache.get("two")) == (None, 2)
