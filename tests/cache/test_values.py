import asyncio
import enum
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from artisan_py.errors import ArtisanError, CacheError, PayloadError


@dataclass
class Price:
    amount: Decimal


class Keys(str, enum.Enum):  # noqa: UP042 - unlike a StrEnum, its str() is not its value
    VISITS = "visits"


class Base(DeclarativeBase):
    pass


class Product(Base):
    __tablename__ = "products"
    id: Mapped[int] = mapped_column(primary_key=True)


def test_values_come_back_with_their_types(cache):
    values = [None, True, 0, -7, 2**63, 2**100, 1.0, "7", "", "a\0\ud800é", b"\0", (1, 2), {1: {2}}, UUID(int=1)]
    for value in [*values, datetime.now(UTC), Price(Decimal("1.10"))]:
        cache.put("key", value)
        found = cache.get("key", "missing")
        assert (found, type(found)) == (value, type(value))
        assert cache.has("key")


def test_a_value_that_cannot_come_back_is_refused_and_the_old_one_stays(cache):
    cache.put("key", "old")
    for value in [{"callback": lambda: 1}, Product(id=1)]:
        with pytest.raises(PayloadError, match=r"Cache\['key'\]"):
            cache.put("key", value)
    assert cache.get("key") == "old"


def test_keys_of_any_length_and_content_stay_apart(cache):
    long = secrets.token_hex(50_000)
    keys = ["", " ", "a", "A", "a ", "a\0", "a\0b", "\ud800", "é", "*", "%", "'; --", long + "1", long + "2"]
    for index, key in enumerate(keys):
        cache.put(key, index)
    assert [cache.get(key) for key in keys] == list(range(len(keys)))
    cache.put(Keys.VISITS, "by member")
    assert cache.get("visits") == "by member"
    with pytest.raises(CacheError, match="must be text, not NoneType"):
        cache.get(None)


def test_an_expired_key_is_missing_for_every_operation(cache, eventually):
    for key in ["add", "pull", "forget", "increment", "last"]:
        cache.put(key, 41, 0.05)
    eventually(lambda: not cache.has("last"))
    assert cache.get("last", "default") == "default"
    assert cache.add("add", 1)
    assert cache.pull("pull") is None
    assert not cache.forget("forget")
    assert cache.increment("increment") == 1
    assert cache.get("increment") == 1


def test_a_lifetime_is_seconds_a_timedelta_or_a_moment(cache):
    for ttl in [60, 1e300, timedelta(minutes=1), datetime.now(UTC) + timedelta(minutes=1)]:
        cache.put("key", repr(ttl), ttl)
        assert cache.get("key") == repr(ttl)
    for ttl in [0, -1, datetime.now(UTC) - timedelta(minutes=1)]:
        cache.put("key", 1)
        cache.put("key", 2, ttl)
        assert not cache.add("key", 3, ttl)
        assert not cache.has("key")
    with pytest.raises(ArtisanError, match="time zone"):
        cache.put("key", 1, datetime.now())


def test_put_replaces_the_expiry_and_increment_keeps_it(cache, eventually):
    cache.put("kept", 1, 0.5)
    cache.put("kept", 2)
    cache.put("counter", 1, 0.5)
    cache.increment("counter")
    eventually(lambda: not cache.has("counter"))
    assert cache.get("kept") == 2


def test_counters_start_at_zero(cache):
    assert cache.increment("up") == 1
    assert cache.increment("up", 10) == 11
    assert cache.decrement("down", 3) == -3
    assert cache.get("down") == -3


def test_only_an_int_is_counted(cache):
    for value in ["5", 1.5, 1.0, True, None, [1]]:
        cache.put("key", value)
        with pytest.raises(CacheError, match=f"'key' holds a {type(value).__name__}"):
            cache.increment("key")
        assert cache.get("key") == value
    with pytest.raises(CacheError, match="not by a float"):
        cache.increment("other", 0.5)


def test_a_counter_is_exact_to_64_bits_and_refuses_to_overflow(cache):
    cache.put("high", 2**63 - 2)
    cache.put("low", -(2**63))
    assert cache.increment("high") == 2**63 - 1
    for overflow in [
        lambda: cache.increment("high"),
        lambda: cache.decrement("low"),
        lambda: cache.increment("new", 2**63),
    ]:
        with pytest.raises(CacheError, match="overflow"):
            overflow()
    assert [cache.get(key) for key in ["high", "low", "new"]] == [2**63 - 1, -(2**63), None]


def test_eight_processes_increment_one_key_500_times_each(cache, in_eight_processes):
    in_eight_processes("for _ in range(500): cache.increment('visits')")
    assert cache.get("visits") == 4000


def test_exactly_one_of_several_callers_adds_and_one_pulls(cache, together):
    for _ in range(5):
        added = together(lambda index: cache.add("key", index))
        assert added.count(True) == 1
        pulled = together(lambda _: cache.pull("key"))
        assert [value for value in pulled if value is not None] == [added.index(True)]


def test_remember_computes_once_even_when_the_result_is_none(cache):
    calls = []
    assert [cache.remember("key", 60, lambda: calls.append(1)) for _ in range(2)] == [None, None]
    assert calls == [1]


def test_remember_replaces_a_value_that_cannot_be_rebuilt(cache):
    cache.put("key", Price(Decimal(1)))
    cache.store.values.put("key", cache.store.values.get("key").replace("Price", "Gone"), None)
    with pytest.raises(PayloadError, match="'key' cannot be rebuilt"):
        cache.get("key")
    assert cache.remember("key", 60, lambda: "fresh") == cache.get("key") == "fresh"


def test_flush_removes_values_and_leaves_locks_and_limits(cache, limiter):
    cache.put("key", 1)
    assert cache.lock("key", 60).acquire()
    with limiter.throttle("key", allow=1, every=60):
        cache.flush()
    assert not cache.has("key")
    assert not cache.lock("key", 60).acquire()
    with pytest.raises(ArtisanError, match="is full"), limiter.throttle("key", allow=1, every=60):
        pass


def test_every_call_has_an_async_form(cache):
    async def compute():
        return await cache.aget("counter")

    async def main():
        await cache.aput("counter", 5)
        assert not await cache.aadd("counter", 0)
        await asyncio.gather(*(cache.aincrement("counter") for _ in range(20)))
        assert await cache.adecrement("counter") == 24
        assert await cache.aremember("copy", 60, compute) == 24
        assert await cache.aremember("copy", 60, lambda: 0) == 24
        assert await cache.apull("counter") == 24
        assert await cache.aforget("copy")
        assert await cache.aremember("plain", None, lambda: 1) == 1
        await cache.aflush()
        assert not await cache.ahas("plain")

    asyncio.run(main())
    with pytest.raises(CacheError, match="aremember"):
        cache.remember("key", 60, compute)
