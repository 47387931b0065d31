"""A task or thread that the owner of a transaction awaits joins it. One that is left running does not."""

import asyncio
import gc
import sqlite3
import sys
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Annotated

import anyio
import httpx
import pytest
from fastapi import Depends, FastAPI
from sqlalchemy import NullPool, func, insert, make_url, select
from sqlalchemy.exc import PendingRollbackError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from artisan_py import DB, Bus, Cache, Dispatchable, DispatchError, Event, Job, Queue, ShouldDispatchAfterCommit
from artisan_py.orm import write_lock
from tests.support.models import Note, titles
from tests.support.waiting import in_another_thread

pytestmark = pytest.mark.usefixtures("tables")


@dataclass
class Index(Job):
    what: object = None

    def handle(self):
        pass


@dataclass
class Adds(Job):
    title: str

    def handle(self, session: Session):
        session.add(Note(title=self.title))


class Saved(Dispatchable, ShouldDispatchAfterCommit):
    pass


class Placed(Dispatchable):
    pass


@pytest.fixture
def engine(url_for, dialect):
    return create_async_engine(url_for("aiosqlite" if dialect == "sqlite" else "asyncpg"), poolclass=NullPool)


@pytest.fixture(params=["plain", "async"])
def opened(request, own_engine, engine):
    """Opens a session of either kind, with one face for both."""
    if request.param == "async":
        return lambda: AsyncSession(engine)
    return lambda: AsyncSession(sync_session_class=lambda **_: Session(own_engine))


def committed_jobs():
    return in_another_thread(Queue.size)


async def helper(job):
    await asyncio.sleep(0)
    await job.adispatch()


async def in_group(one, other, body=lambda: asyncio.sleep(0)):
    async with asyncio.TaskGroup() as group:
        group.create_task(one.adispatch()), group.create_task(helper(other))
        await body()


async def in_anyio_group(one, other):
    async with anyio.create_task_group() as group:
        group.start_soon(helper, one), group.start_soon(helper, other)


async def as_completed(one, other):
    for result in asyncio.as_completed([one.adispatch(), other.adispatch()]):
        await result


async def one_by_one(one, other):
    await asyncio.wait_for(one.adispatch(), 60)
    await asyncio.create_task(helper(other))


WAYS = {
    "one by one": one_by_one,
    "gather": lambda one, other: asyncio.gather(one.adispatch(), helper(other)),
    "nested": lambda one, other: asyncio.wait_for(asyncio.gather(asyncio.shield(helper(one)), helper(other)), 60),
    "wait": lambda one, other: asyncio.wait([asyncio.create_task(helper(job)) for job in (one, other)]),
    "as_completed": as_completed,
    "group": in_group,
    "anyio": in_anyio_group,
    "threads": lambda one, other: asyncio.gather(
        asyncio.to_thread(one.dispatch), anyio.to_thread.run_sync(other.dispatch)
    ),
    "flows": lambda one, other: asyncio.gather(Bus.batch([one]).adispatch(), Queue.abulk([other])),
}


@pytest.mark.parametrize("way", WAYS)
def test_awaited_tasks_and_threads_join(opened, way):
    async def main():
        for ending in ("rollback", "commit"):
            for state in ("pending", "flushed", "carried"):
                async with opened() as session:
                    session.add_all(notes := [Note(), Note()])
                    if state == "flushed":
                        await session.flush()
                    before = committed_jobs()
                    await WAYS[way](*(Index(note if state == "carried" else None) for note in notes))
                    assert committed_jobs() == before
                    await getattr(session, ending)()
                    assert committed_jobs() == before + 2 * (ending == "commit")

    asyncio.run(main())


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Eager tasks came with Python 3.12.")
def test_so_do_eager_tasks(opened):
    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        async with opened() as session:
            session.add(Note())
            await asyncio.gather(Index.adispatch(), Index.adispatch())
            await session.rollback()

    asyncio.run(main())
    assert committed_jobs() == 0


def test_the_owner_hears_of_a_failure_only_when_the_others_have_had_their_turns(opened):
    async def fails():
        raise KeyError

    async def main():
        with pytest.raises(KeyError):
            async with opened() as session, session.begin():
                tasks = [asyncio.create_task(one) for one in (fails(), *(Index.adispatch() for _ in range(5)))]
                await asyncio.gather(*tasks)
        assert [bool(task.result()) for task in tasks[1:]] == [True] * 5

    asyncio.run(main())
    assert committed_jobs() == 0


def test_the_body_of_a_group_may_go_on_using_the_session(opened):
    async def main():
        async with opened() as session:
            session.add(first := Note())

            async def body():
                for _ in range(5):
                    session.add(Note())
                    await session.flush()
                    await asyncio.sleep(0.001)

            await in_group(Index(first), Index(first), body)
            assert committed_jobs() == 0
            await session.commit()

    asyncio.run(main())
    assert (committed_jobs(), len(titles())) == (2, 6)


def test_a_query_may_be_gathered_with_a_dispatch(async_url):
    async def main():
        async with AsyncSession(create_async_engine(async_url, poolclass=NullPool)) as session:
            await session.execute(insert(Note))
            counts = [session.scalar(select(func.count(Note.id))) for _ in range(2)]
            assert (await asyncio.gather(counts[0], Index.adispatch(), counts[1]))[::2] == [1, 1]
            await session.rollback()

    asyncio.run(main())
    assert committed_jobs() == 0


@pytest.mark.only("sqlite")
def test_a_task_that_is_awaited_too_late_to_join_is_told_so(engine, monkeypatch):
    async def main():
        async with AsyncSession(engine) as session:
            await session.execute(insert(Note))
            first, second = (asyncio.create_task(Index.adispatch()) for _ in range(2))
            await first
            with pytest.raises(DispatchError, match="await its tasks together"):
                await second

    monkeypatch.setattr(write_lock, "_PARENT_PATIENCE", 0.5)
    asyncio.run(main())
    assert (committed_jobs(), titles()) == (0, [])


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("way", ["wait_for", "group"])
def test_a_timeout_ends_a_dispatch_that_waits_for_the_lock(database_url, way):
    async def main():
        async with DB.transaction():
            with pytest.raises(TimeoutError):
                if way == "wait_for":
                    await asyncio.wait_for(Index.adispatch(), 0.2)
                async with asyncio.timeout(0.2):
                    await in_group(Index(), Index())

    Queue.size()
    with closing(sqlite3.connect(make_url(database_url).database)) as other:
        other.execute("BEGIN IMMEDIATE")
        asyncio.run(main())
    assert committed_jobs() == 0


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_events_cancellations_the_cache_and_jobs_run_at_once_join_too(opened, ending):
    heard, earlier = [], Index().dispatch()

    async def listener(event, session: AsyncSession):
        await session.execute(insert(Note).values(title="listener"))
        await asyncio.gather(Index().adispatch(queue="nested"), Index().adispatch(queue="nested"))

    async def main():
        async with opened() as session:
            await session.execute(insert(Note).values(title="owner"))
            await asyncio.gather(Saved.adispatch(), Placed.adispatch(), Queue.acancel(earlier), Cache.aput("key", 1))
            assert (heard, await asyncio.create_task(Cache.aget("key"))) == ([], 1)
            if is_plain := not session.sync_session.bind.dialect.is_async:
                await asyncio.gather(*(asyncio.to_thread(Adds("at once").dispatch_sync) for _ in range(2)))
            await getattr(session, ending)()
        return ["owner", "listener", *["at once"] * 2 * is_plain]

    Event.listen(Saved, heard.append)
    Event.listen(Placed, listener)
    written = asyncio.run(main())
    found = titles(), len(heard), Queue.size(), Queue.size("nested")
    assert found == ((written, 1, 0, 2) if ending == "commit" else ([], 0, 1, 0))


@pytest.mark.parametrize("raises", [False, True])
def test_gathered_blocks_inside_a_block_are_savepoints_that_take_turns(raises):
    async def inner(title):
        async with DB.transaction() as session:
            await session.execute(insert(Note).values(title=title))
            await asyncio.gather(Index.adispatch(), asyncio.sleep(0.001))
            assert title != "bad"

    async def main():
        async with DB.transaction():
            await asyncio.gather(*map(inner, ["one", "bad", "two"]), Index.adispatch(), return_exceptions=True)
            assert not raises

    with suppress(AssertionError):
        asyncio.run(main())
    assert (titles(), Queue.size()) == (([], 0) if raises else (["one", "two"], 3))


def test_a_task_that_is_left_running_commits_by_itself(opened):
    async def main():
        background, has_ended = set(), asyncio.Event()
        async with opened() as session:
            session.add(Note())
            background.add(task := asyncio.create_task(Index.adispatch()))
            task.add_done_callback(background.discard), task.add_done_callback(lambda _: has_ended.set())
            await has_ended.wait()
            assert committed_jobs() == 1

    asyncio.run(main())


def test_a_task_from_before_the_transaction_does_not_join_it(opened):
    async def main():
        has_written = asyncio.Event()

        async def consumer():
            await has_written.wait()
            await Index.adispatch()

        task = asyncio.create_task(consumer())
        async with opened() as session:
            session.add(Note())
            has_written.set()
            await task
            assert committed_jobs() == 1

    asyncio.run(main())


def test_a_tasks_own_transaction_comes_first(opened):
    async def with_its_own():
        async with opened() as session:
            session.add(Note(title="task"))
            await asyncio.wait_for(Index.adispatch(), 60)
            await session.commit()

    async def main():
        async with opened() as session:
            session.add(Note(title="owner"))
            await asyncio.gather(with_its_own(), with_its_own())

    asyncio.run(main())
    assert (titles(), Queue.size()) == (["task"] * 2, 2)


def test_requests_that_run_side_by_side_keep_their_own_fates(engine):
    async def get_session():
        async with AsyncSession(engine) as session:
            await session.scalar(select(Note.id))
            yield session

    api = FastAPI(dependencies=[Depends(DB.request_scope)])

    @api.post("/async/{title}")
    async def gathers(title: str, session: Annotated[AsyncSession, Depends(get_session)]):
        await asyncio.gather(Index(title).adispatch(queue=title), helper(Index()))  # The session has only read.
        session.add(Note(title=title))
        await asyncio.wait_for(Index().adispatch(queue=title), 60)
        await (session.commit() if title == "good" else session.rollback())

    @api.post("/none")
    async def has_no_session():
        await asyncio.gather(Index().adispatch(queue="none"))

    async def main():
        browser = httpx.AsyncClient(transport=httpx.ASGITransport(api), base_url="http://test")
        async with browser, AsyncSession(engine) as session:
            session.add(Note(title="never"))
            await asyncio.gather(*(browser.post(path) for path in ("/async/bad", "/async/good", "/none")))

    asyncio.run(main())
    assert (titles(), [Queue.size(name) for name in ("bad", "good", "default", "none")]) == (["good"], [0, 2, 1, 1])


@pytest.mark.only("postgres")
def test_async_blocks_use_one_connection_for_as_long_as_their_event_loop_lasts():
    async def connections():
        found = set()
        for _ in range(3):
            async with DB.transaction() as session:
                found.add(await session.scalar(select(func.pg_backend_pid())))
        return found

    [first], [second] = asyncio.run(connections()), asyncio.run(connections())
    assert first != second


@pytest.mark.parametrize("ending", ["commit", "rollback"])
@pytest.mark.parametrize("in_job", [False, True])
def test_they_join_a_bare_connection_too(engine, work, in_job, ending):
    async def main(*_):
        async with engine.connect() as connection:
            await connection.execute(insert(Note))
            await asyncio.gather(*(Index().adispatch(queue="gathered") for _ in range(2)))
            await getattr(connection, ending)()

    if in_job:
        type("Parent", (Job,), {"handle": main})().dispatch()
        assert "DONE" in work("--queue=default")
    else:
        asyncio.run(main())
    assert Queue.size("gathered") == 2 * (ending == "commit")


@pytest.mark.parametrize("ending", ["commit", "rollback"])
@pytest.mark.parametrize("setting", ["queue_database_url", "queue_connection"])
def test_they_join_with_the_queue_apart_or_without_one(boot, opened, tmp_path, setting, ending):
    boot(**{setting: "sync" if setting == "queue_connection" else f"sqlite:///{tmp_path}/queue.sqlite"})

    async def main():
        async with opened() as session:
            await session.execute(insert(Note))
            await asyncio.gather(Adds("one").adispatch(), helper(Adds("two")))
            await getattr(session, ending)()

    asyncio.run(main())
    assert len(titles()) + Queue.size() == 3 * (ending == "commit")


def test_gathered_tasks_take_a_lock_in_turn_though_their_owner_has_written(opened):
    async def add_one():
        async with Cache.lock("total", 60, wait=30):
            await Cache.aput("total", await Cache.aget("total", 0) + 1)

    async def main():
        async with opened() as session:
            await session.execute(insert(Note))
            await asyncio.gather(*(add_one() for _ in range(3)))
            await session.commit()

    asyncio.run(main())
    assert Cache.get("total") == 3


def test_a_task_that_waits_for_a_result_starts_the_job_that_its_request_holds(engine):
    api = FastAPI(dependencies=[Depends(DB.request_scope)])

    @api.get("/")
    async def waits():
        async with AsyncSession(engine) as session:
            await session.scalar(select(Note.id))
            job_id = await Index.adispatch()
            before = committed_jobs()
            with pytest.raises(TimeoutError, match="has not ended"):
                await asyncio.gather(Queue.aresult(job_id, timeout=0))
            return [before, committed_jobs()]

    async def main():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(api), base_url="http://test") as browser:
            return (await browser.get("/")).json()

    assert asyncio.run(main()) == [0, 1]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("place", ["thread", "loop"])
@pytest.mark.parametrize("use", [Session.flush, lambda session: session.get(Note, 99)], ids=["flush", "query"])
def test_a_plain_dispatch_whose_listener_uses_an_async_session_is_refused_by_name(engine, place, use):
    def listener(event, session: Session):
        session.add(Note(title="listener"))
        use(session)

    async def main():
        async with AsyncSession(engine) as session:
            await session.execute(insert(Note).values(title="owner"))
            with pytest.raises(DispatchError, match=r"session, which is async.*await event\.adispatch"):
                await asyncio.to_thread(Placed.dispatch) if place == "thread" else Placed.dispatch()
            with pytest.raises(PendingRollbackError):
                await session.commit()
            await session.rollback()
            await session.execute(insert(Note).values(title="again"))
            await Placed.adispatch()
            await session.commit()

    Event.listen(Placed, listener)
    asyncio.run(main())
    gc.collect()  # SQLAlchemy drops the coroutine that it could not await.
    assert titles() == ["again", "listener"]
