import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from artisan_py.errors import CacheError, DatabaseUnavailableError
from artisan_py.settings import Settings
from artisan_py.storage import group_commit
from artisan_py.storage.cache import expiry


@pytest.fixture
def settings():
    return Settings()


@pytest.fixture
def held_back(database, monkeypatch):
    """Keeps transactions from beginning until `go` is set, and counts them."""

    class Gate:
        go, reached, transactions, error = threading.Event(), threading.Event(), 0, None

    @contextmanager
    def transaction(connection):
        Gate.reached.set()
        assert Gate.go.wait(60)
        Gate.transactions += 1
        with real(connection):
            yield
            if Gate.error:
                raise Gate.error

    database.require_tables()
    real = database.transaction
    monkeypatch.setattr(database, "transaction", transaction)
    monkeypatch.setattr(expiry, "_PRUNE_CHANCE", 0)
    monkeypatch.setattr(group_commit, "_PATIENCE", 60)
    return Gate


def gather(gate, *calls, before_the_commit=lambda tasks: None):
    async def main():
        tasks = [asyncio.create_task(call) for call in calls]
        await asyncio.sleep(0)  # Each task's first step puts its write in line.
        before_the_commit(tasks)
        await asyncio.sleep(0)
        gate.go.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    return asyncio.run(main())


def test_writes_that_wait_together_share_a_commit_and_keep_their_own_results(cache, held_back):
    cache.put("text", "words")
    counts = [cache.aincrement("count") for _ in range(20)]
    *totals, refused, first, second = gather(
        held_back, *counts, cache.aincrement("text"), cache.aadd("once", 1), cache.aadd("once", 2)
    )
    assert (totals, first, second, held_back.transactions) == (list(range(1, 21)), True, False, 1)
    assert isinstance(refused, CacheError)
    assert [cache.get(key) for key in ("count", "text", "once")] == [20, "words", 1]


def test_cancelling_the_leader_costs_the_others_nothing(cache, held_back):
    counts = [cache.aincrement(key) for key in "abc"]
    leader, *others = gather(held_back, *counts, before_the_commit=lambda tasks: tasks[0].cancel())
    assert isinstance(leader, asyncio.CancelledError)
    assert (others, cache.get("b"), cache.get("c")) == ([1, 1], 1, 1)


def test_a_commit_that_fails_is_an_error_for_all_who_shared_it(cache, held_back):
    held_back.error = DatabaseUnavailableError("gone")
    results = gather(held_back, *(cache.aincrement("count") for _ in range(3)))
    assert [type(result) for result in results] == [DatabaseUnavailableError] * 3
    held_back.error = None
    assert asyncio.run(cache.aincrement("count")) == 1


def test_a_write_goes_by_itself_and_only_once_if_its_leader_is_stuck(cache, held_back, monkeypatch):
    monkeypatch.setattr(group_commit, "_PATIENCE", 0.01)
    with ThreadPoolExecutor(1) as pool:
        leader = pool.submit(asyncio.run, cache.aincrement("count"))
        assert held_back.reached.wait(60)
        assert asyncio.run(cache.aincrement("count")) == 1
        held_back.go.set()
        assert leader.result() == 2
    assert cache.get("count") == 2


def test_threads_lose_no_write(cache, together):
    totals = together(lambda _: [cache.increment("count") for _ in range(25)])
    assert sorted(total for some in totals for total in some) == list(range(1, 201))
