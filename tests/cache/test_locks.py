import asyncio
import contextlib
import contextvars
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession

from artisan_py.errors import CacheError, LockTimeoutError

WRITE = text("UPDATE stock SET amount = amount + 1")


def is_free(cache, name):
    lock = cache.lock(name, 60)
    return lock.acquire() and lock.release()


def test_a_block_holds_the_lock_and_frees_it_even_on_an_error(cache):
    with pytest.raises(ZeroDivisionError), cache.lock("report", 60):
        assert not is_free(cache, "report")
        assert is_free(cache, "other\0" * 2000)
        raise ZeroDivisionError
    assert is_free(cache, "report")


def test_a_busy_lock_raises_after_its_wait(cache):
    with cache.lock("report", 60):
        with pytest.raises(LockTimeoutError, match="'report' is busy"), cache.lock("report", 60):
            pass
        with pytest.raises(LockTimeoutError, match=r"still busy after 0\.05 s"), cache.lock("report", 60, wait=0.05):
            pass


def test_a_lock_must_expire(cache):
    with pytest.raises(CacheError, match="must expire"):
        cache.lock("report", 0)


def test_an_expired_holder_cannot_free_its_successor(cache):
    first, second = cache.lock("report", 0.05), cache.lock("report", 60)
    assert first.acquire()
    assert not second.release()
    assert second.acquire(wait=20)
    assert not first.release()
    assert not is_free(cache, "report")
    assert not cache.release_lock("report", first.owner)
    assert cache.release_lock("report", second.owner)
    assert is_free(cache, "report")


def test_threads_that_share_one_lock_object_exclude_each_other(cache, together):
    lock = cache.lock("report", 60)
    assert together(lambda _: lock.acquire()).count(True) == 1


def test_eight_processes_lose_no_update_under_a_lock(cache, in_eight_processes):
    in_eight_processes("""
        for _ in range(15):
            with cache.lock("total", 60, wait=60):
                cache.put("total", cache.get("total", 0) + 1)
    """)
    assert cache.get("total") == 120


@pytest.mark.parametrize("ending", ["commit", "rollback", "close"])
def test_a_block_left_with_uncommitted_writes_frees_the_lock_when_they_are_settled(cache, sessions, ending):
    def rival():
        with sessions.join(session):  # on SQLite no other transaction could even try
            return is_free(cache, "stock")

    with cache.lock("used at start-up", 60):
        pass
    next_request_on_this_thread = contextvars.copy_context()
    with sessions.session() as session:
        with cache.lock("stock", 60):
            session.execute(WRITE)
        assert not next_request_on_this_thread.run(rival)
        getattr(session, ending)()
        assert next_request_on_this_thread.run(is_free, cache, "stock")


def test_read_modify_write_under_a_lock_loses_nothing_when_the_commit_comes_later(cache, sessions, together):
    def add_one(_):
        with sessions.transaction() as session, cache.lock("stock", 60, wait=60):
            amount = session.scalar(text("SELECT amount FROM stock"))
            session.execute(text("UPDATE stock SET amount = :amount"), {"amount": amount + 1})

    for _ in range(3):
        together(add_one)
    with sessions.session() as session:
        assert session.scalar(text("SELECT amount FROM stock")) == 24


@pytest.mark.parametrize("fails", [False, True])
def test_one_transaction_can_take_the_same_lock_again(cache, sessions, fails):
    with contextlib.suppress(ZeroDivisionError), sessions.transaction() as session:
        for _ in range(3):
            with cache.lock("stock", 60):
                session.execute(WRITE)
                assert not is_free(cache, "stock")
        if fails:
            raise ZeroDivisionError
    assert contextvars.Context().run(is_free, cache, "stock")


def test_a_rollback_does_not_undo_a_release(cache, sessions):
    lock = cache.lock("stock", 60)
    assert lock.acquire()
    with sessions.session() as session:
        session.execute(WRITE)
        assert lock.release()
        session.rollback()
    assert is_free(cache, "stock")


def test_a_caller_that_holds_sqlites_write_lock_does_not_wait(cache, sessions, database):
    assert cache.lock("stock", 3600).acquire()
    wait, message = (0.01, "still busy") if not database.backend.has_one_writer else (3600, "before the first write")
    with sessions.transaction() as session:
        session.execute(WRITE)
        with pytest.raises(LockTimeoutError, match=message), cache.lock("stock", 60, wait=wait):
            pass


def test_tasks_of_one_loop_take_turns(cache):
    async def add_one():
        async with cache.lock("total", 60, wait=20):
            await cache.aput("total", await cache.aget("total", 0) + 1)

    async def main():
        await asyncio.gather(*(add_one() for _ in range(8)))

    asyncio.run(main())
    assert cache.get("total") == 8


def test_an_async_session_keeps_the_lock_until_its_commit(cache, sessions):
    async def main():
        engine = sessions.source.new_async_engine()
        async with AsyncSession(engine) as session:
            async with cache.lock("stock", 60):
                await session.execute(WRITE)
                await cache.aput("written", True)
            rival = asyncio.create_task(cache.lock("stock", 60, wait=20).aacquire())
            done, _ = await asyncio.wait([rival], timeout=0.05)
            assert not done
            await session.commit()
            assert await rival
        await engine.dispose()

    asyncio.run(main())
    assert cache.get("written")


def test_a_task_cancelled_while_it_acquires_leaves_the_lock_free(cache):
    async def main():
        task = asyncio.create_task(cache.lock("report", 60).aacquire())
        await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert is_free(cache, "report")


def test_a_thread_whose_hold_expired_does_not_free_another_threads_on_the_same_object(cache):
    lock = cache.lock("report", 0.05)
    with ThreadPoolExecutor(1) as other, lock:
        lock.seconds = 60
        assert other.submit(lock.acquire, 20).result()
        assert not lock.release()
    assert not is_free(cache, "report")
