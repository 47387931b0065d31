import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, insert, make_url, select, text, update

from artisan_py.cache.cache import Cache
from artisan_py.cache.rate_limiter import Limit
from artisan_py.cache.stores import open_store
from artisan_py.orm.sessions import Sessions
from artisan_py.orm.sources.source import SessionSource
from artisan_py.settings import Settings
from artisan_py.storage.cache import expiry
from artisan_py.storage.cache.rate_limits import DatabaseLimits, Window
from artisan_py.storage.database import Database


@pytest.fixture
def settings():
    return Settings()


def count(database, table):
    return database.read(lambda connection: connection.scalar(select(func.count()).select_from(table)))


def add_expired_rows(database, amount):
    tables = {database.tables.cache: "value", database.tables.cache_locks: "owner", database.tables.rate_limits: "hits"}
    with database.connect() as connection, database.transaction(connection):
        for table, column in tables.items():
            rows = [{"key": f"old {index}", column: "1", "expires_at": 1} for index in range(amount)]
            connection.execute(insert(table), rows)
    return list(tables)


def add_live_rows(cache, limiter):
    cache.put("live", 1, 60)
    cache.lock("live", 60).acquire()
    limiter.define("live", lambda _: Limit.per_minute(1))
    limiter.attempt("live")


def test_prune_removes_all_that_has_expired_and_nothing_else(database, store, cache, limiter):
    add_live_rows(cache, limiter)
    cache.put("for ever", 1)
    tables = add_expired_rows(database, 1200)
    assert store.prune() == 3600
    assert [count(database, table) for table in tables] == [2, 1, 1]
    assert store.prune() == 0


def test_writes_prune_without_a_worker(database, cache, limiter, monkeypatch):
    monkeypatch.setattr(expiry, "_PRUNE_CHANCE", 1)
    tables = add_expired_rows(database, 200)
    add_live_rows(cache, limiter)
    assert [count(database, table) for table in tables] == [1, 1, 1]


def test_a_caller_that_loses_the_race_for_one_limit_is_refunded_the_others(database, monkeypatch):
    limits, full, other = DatabaseLimits(database), Window("b", 1, 60), Window("a", 1, 3600)
    assert limits.charge([full]) == 0
    monkeypatch.setattr(limits, "available_in", lambda windows: 0)
    assert 0 < limits.charge([other, full]) <= 60
    assert limits.charge([other]) == 0


def test_a_write_is_visible_at_once_to_others_while_the_callers_transaction_has_only_read(cache, sessions):
    with sessions.transaction() as session, ThreadPoolExecutor() as pool:
        session.execute(text("SELECT amount FROM stock"))
        cache.put("progress", 50)
        assert pool.submit(cache.increment, "progress").result() == 51


def test_a_write_survives_the_callers_rollback_unless_that_held_sqlites_write_lock(cache, sessions, database):
    with sessions.session() as session:
        session.execute(text("UPDATE stock SET amount = 1"))
        cache.put("key", 1)
        assert cache.increment("key") == 2
        session.rollback()
    assert cache.get("key") == (2 if not database.backend.has_one_writer else None)


def test_the_loop_goes_on_while_an_async_write_waits_for_the_database(cache, database):
    cache.put("key", 1)

    async def main():
        with database.connect() as rival, database.transaction(rival):
            rival.execute(update(database.tables.cache).values(value="10"))
            task = asyncio.create_task(cache.aincrement("key"))
            done, _ = await asyncio.wait([task], timeout=0.1)
            assert not done
        return await task

    assert asyncio.run(main()) == 11


def test_the_cache_works_in_a_database_in_memory():
    database = Database(make_url("sqlite://"))
    sessions = Sessions(SessionSource(database.url, 1, database.engine), database)
    cache = Cache(open_store(Settings(), database), sessions)
    with cache.lock("key", 60):
        assert cache.increment("key") == 1
    assert asyncio.run(cache.aincrement("key")) == 2
