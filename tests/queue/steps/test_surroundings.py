"""Steps and their events with the databases, sessions and tests that an application may have."""

import asyncio
from contextlib import suppress

import pytest
from sqlalchemy import create_engine, insert, select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from artisan_py import DB, Event, Queue
from artisan_py.storage.jobs.held import HeldJobs
from artisan_py.storage.workers.liveness import LifeLocks
from artisan_py.testing import isolated_queue
from tests.queue.steps.jobs import DAY, AsyncScripted, Double, Paid, do, scripted, seen, start, write
from tests.support.models import Base, Note, create_tables, titles
from tests.support.waiting import in_another_thread


def everything(steps, job):
    note = steps.run("write", write, "one")
    steps.run("plain", do, "plain")
    paid = steps.wait_for(Paid, 1), steps.wait_for(Paid, 2, timeout=DAY)
    doubles = steps.gather("all", [Double(1)])
    steps.sleep("nap", DAY)
    seen.append((note.title, paid, doubles))


async def everything_async(steps, job):
    note = await steps.arun("write", write, "one")
    await steps.arun("plain", do, "plain")
    paid = await steps.await_for(Paid, 1), await steps.await_for(Paid, 2, timeout=DAY)
    doubles = await steps.agather("all", [Double(1)])
    await steps.asleep("nap", DAY)
    seen.append((note.title, paid, doubles))


EVERYTHING = ["plain", 1, ("one", (Paid(1), None), [2])]


def waits(steps, job):
    seen.append(steps.wait_for(Paid, 1))


def go_through(isolated, is_async, session=None):
    job = scripted(everything_async, AsyncScripted) if is_async else scripted(everything)
    job.dispatch()
    isolated.work()
    Paid(1).dispatch(session=session)
    if session:
        session.commit()
    for _ in range(2):
        isolated.work()
        isolated.travel(DAY)
    assert seen == EVERYTHING[:2]
    isolated.work()
    assert (seen, Queue.size()) == (EVERYTHING, 0)


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("url", [None, "sqlite://"])
def test_travel_passes_sleeps_and_timeouts_in_an_isolated_queue(app, url, is_async):
    with isolated_queue(url and create_engine(url)) as isolated:
        Base.metadata.create_all(isolated.engine)
        go_through(isolated, is_async)


@pytest.mark.parametrize("is_async", [False, True])
def test_steps_work_inside_a_tests_transaction(own_engine, is_async):
    with isolated_queue(own_engine) as isolated, own_engine.connect() as connection:
        connection.begin()
        with Session(connection, join_transaction_mode="create_savepoint") as session:
            session.get(Note, 1)
            go_through(isolated, is_async, session)
            assert session.scalars(select(Note.title)).all() == ["one"]
    assert titles() == []


@pytest.fixture
def apart(boot, database_url, tmp_path):
    """The queue is in the test's database, and the application's data in another."""
    app = boot(database_url=f"sqlite:///{tmp_path / 'data.sqlite'}", queue_database_url=database_url)
    create_tables()
    return app


def test_steps_and_events_follow_a_database_that_is_not_the_queues(apart, work):
    def pay(amount):
        with DB.transaction() as session:
            session.execute(insert(Note).values(title="payment"))
            Paid(1, amount).dispatch()
            assert "RUNNING" not in in_another_thread(work)
            if amount < 0:
                raise KeyError

    start(lambda steps, job: (steps.run("write", lambda: (write("one"), Double(1).dispatch())), waits(steps, job)))
    work()
    with suppress(KeyError):
        pay(-1)
    pay(5)
    work()
    assert (seen, titles()) == ([1, Paid(1, 5)], ["one", "payment"])


def test_an_event_that_a_dead_process_held_still_wakes_its_job(apart, work, monkeypatch):
    start(waits)
    work()
    with DB.transaction() as session:
        session.execute(insert(Note))
        Paid(1).dispatch()
        with monkeypatch.context() as patch:
            patch.setattr(LifeLocks, "probe", lambda *_: "dead")
            in_another_thread(HeldJobs(apart.queue.store).release_orphans)
        in_another_thread(work)
        assert seen == [Paid(1)]


@pytest.mark.parametrize("commits", [False, True])
def test_an_event_joins_an_async_session(tables, work, url_for, dialect, commits):
    async def request():
        engine = create_async_engine(url_for("aiosqlite" if dialect == "sqlite" else "asyncpg"))
        async with AsyncSession(engine) as session:
            await session.execute(insert(Note))
            await Paid(1).adispatch()
            await (session.commit() if commits else session.rollback())
        await engine.dispose()

    job_id = start(waits)
    work()
    asyncio.run(request())
    assert Queue.find(job_id).state == ("ready" if commits else "delayed")


def test_a_deferred_event_is_stored_only_if_its_block_ends_well(app, work):
    start(waits)
    with suppress(KeyError), Event.defer():
        Paid(1, 1).dispatch()
        raise KeyError
    with Event.defer():
        Paid(1, 2).dispatch()
    work()
    assert seen == [Paid(1, 2)]


def test_a_detached_event_outlives_a_rollback(tables, work):
    start(waits)
    work()
    with suppress(KeyError), DB.transaction() as session:
        session.execute(insert(Note))
        Paid(1).dispatch(detached=True)
        raise KeyError
    work()
    assert seen == [Paid(1)]


def test_a_job_with_steps_may_run_inside_a_step_of_another(tables, work):
    def inner(steps, job):
        return [steps.run(name, lambda: (write("inner"), Double(1).dispatch(), 1)[2]) for name in "ab"]

    def outer(steps, job):
        seen.append(steps.run("a", lambda: (write("outer"), scripted(inner).dispatch_sync())[1]))
        steps.run("b", do, "b")

    start(outer)
    work()
    assert (seen, titles()) == ([[1, 1], "b", 1, 1], ["outer", "inner", "inner"])
