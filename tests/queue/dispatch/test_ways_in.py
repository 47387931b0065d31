"""Every way into the queue, from every kind of caller, queues the same jobs and raises the same events."""

import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import pytest
from sqlalchemy import create_engine, func, insert, select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from artisan_py import (
    Artisan,
    Bus,
    DispatchError,
    Event,
    Job,
    JobProcessed,
    JobProcessing,
    JobQueued,
    Queue,
    Schedule,
    ShouldBeUnique,
    ShouldQueue,
    UniqueJobSkipped,
    WithoutOverlapping,
)
from artisan_py.schedule.scheduler import Scheduler
from artisan_py.storage.schedule import ScheduleStore
from tests.support.models import Note
from tests.support.waiting import wait_until

ran = []


@pytest.fixture(autouse=True)
def forget():
    ran.clear()


@dataclass
class Plain(Job):
    text: str

    def handle(self):
        ran.append((type(self).__name__, self.text))


class WithKey:
    def middleware(self, *event):
        return [WithoutOverlapping("key").shared()]


class Keyed(WithKey, Plain): ...


class Unique(Plain, ShouldBeUnique): ...


class KeyedUnique(Keyed, ShouldBeUnique): ...


@dataclass
class Happened:
    job: str
    text: str


class PlainListener(ShouldQueue):
    def should_queue(self, event):
        return type(self).__name__ == f"{event.job}Listener"

    def handle(self, event: Happened):
        ran.append((event.job, event.text))


class KeyedListener(WithKey, PlainListener): ...


class UniqueListener(PlainListener, ShouldBeUnique): ...


class KeyedUniqueListener(KeyedListener, ShouldBeUnique): ...


# Each is queued twice, so the second list of a unique kind holds twins.
LISTS = [[kind("a"), kind("b")] for kind in (Plain, Keyed, Unique, KeyedUnique) for _ in range(2)]
JOBS = [job for jobs in LISTS for job in jobs]


# A way gives the calls to make, each in its plain and its async form. They take `session=`.


def forms(owner, method, *arguments):
    return [partial(getattr(owner, name), *arguments) for name in (method, f"a{method}")]


def without_session(plain, asynchronous=None):
    async def call(session):
        return await asynchronous() if asynchronous else plain()

    return lambda session: plain(), call


def dispatch(app):
    return [forms(job, "dispatch") for job in JOBS]


def listener(app):
    for each in (PlainListener, KeyedListener, UniqueListener, KeyedUniqueListener):
        Event.listen(Happened, each)
    return [without_session(*forms(Event, "dispatch", Happened(type(job).__name__, job.text))) for job in JOBS]


def bulk(app):
    return [forms(Queue, "bulk", jobs) for jobs in LISTS]


def chain(app):
    return [forms(Bus.chain(jobs), "dispatch") for jobs in LISTS]


def batch(app):
    return [forms(Bus.batch(jobs), "dispatch") for jobs in LISTS]


def schedule(app):
    app.has_booted = False
    for number, job in enumerate(JOBS):
        Schedule.job(job).every_minute().name(str(number))
    return [without_session(lambda: Scheduler(app).run_due(lambda report: None))]


def retry(app):
    ids = []
    for job in JOBS:
        ids.append(job.dispatch())
        assert Queue.cancel(ids[-1])
    return [without_session(partial(Artisan.call, f"queue:retry {' '.join(map(str, ids))}"))]


JOINING, COMMITTING = [dispatch, listener, bulk, chain, batch], [schedule, retry]
"""The last two make their own transaction, unless the caller holds SQLite's write lock."""


def no_caller(calls, urls):
    for call, _ in calls:
        call(session=None)


def transaction(calls, urls, ending="commit"):
    engine = create_engine(urls["plain"])
    with Session(engine) as session:
        session.execute(insert(Note))
        no_caller(calls, urls)
        getattr(session, ending)()
    engine.dispose()


def rollback(calls, urls):
    transaction(calls, urls, "rollback")


def autocommit(calls, urls):
    engine = create_engine(urls["plain"], isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.execute(insert(Note))
        for call, _ in calls:
            call(session=connection)
    engine.dispose()


def coroutine(calls, urls):
    async def main():
        for _, call in calls:
            await call(session=None)

    asyncio.run(main())


def async_transaction(calls, urls, ending="commit"):
    async def main():
        engine = create_async_engine(urls["async"])
        async with AsyncSession(engine) as session:
            await session.execute(insert(Note))
            for _, call in calls:
                await call(session=None)
            await getattr(session, ending)()
        await engine.dispose()

    asyncio.run(main())


def async_rollback(calls, urls):
    async_transaction(calls, urls, "rollback")


CASES = [(way, caller) for way in JOINING + COMMITTING for caller in (no_caller, transaction, rollback, autocommit)]
CASES += [(way, coroutine) for way in JOINING + COMMITTING]
CASES += [(way, caller) for way in JOINING for caller in (async_transaction, async_rollback)]


def rows_left(app):
    tables = app.database.tables
    names = ("jobs", "failed_jobs", "job_keys", "job_links", "job_statuses", "queue_workers")
    counts = {name: select(func.count()).select_from(getattr(tables, name)) for name in names}
    counts["open batches"] = select(func.count()).where(tables.job_batches.c.finished_at.is_(None))
    return +Counter(app.database.read(lambda connection: {name: connection.scalar(counts[name]) for name in counts}))


@pytest.mark.parametrize(("way", "caller"), CASES)
def test_the_right_jobs_run_once_and_nothing_is_left(
    app, tables, work, dialect, plain_url, url_for, monkeypatch, way, caller
):
    ticks = ScheduleStore.ticks
    monkeypatch.setattr(ScheduleStore, "ticks", lambda store: ticks(store)._replace(now=1_900_000_005))
    urls = {"plain": plain_url, "async": url_for("aiosqlite" if dialect == "sqlite" else "asyncpg")}
    calls, events = way(app), []
    for event in (JobQueued, UniqueJobSkipped, JobProcessing, JobProcessed):
        Event.listen(event, events.append)

    caller(calls, urls)
    if caller in (rollback, async_rollback) and (way in JOINING or dialect == "sqlite"):
        assert rows_left(app) == ({"failed_jobs": len(JOBS)} if way is retry else {})
        events.clear()
        no_caller(calls, urls)
    work()

    times = {"Plain": 2, "Keyed": 2, "Unique": 1, "KeyedUnique": 1}
    assert Counter(ran) == {(name, text): count for name, count in times.items() for text in "ab"}
    assert Counter(map(type, events)) == {JobQueued: 12, UniqueJobSkipped: 4, JobProcessing: 12, JobProcessed: 12}
    for job_id in {event.job_id for event in events} - {None}:
        assert [type(event) for event in events if event.job_id == job_id] == [JobQueued, JobProcessing, JobProcessed]
    # A unique job stays failed while its twin is queued.
    assert rows_left(app) == ({"failed_jobs": 4} if way is retry else {})


@pytest.mark.parametrize("way", ["dispatch", "bulk"])
def test_keyed_jobs_from_an_autocommit_connection_all_run_beside_a_worker(app, plain_url, way):
    engine, jobs = create_engine(plain_url, isolation_level="AUTOCOMMIT"), [Keyed(str(n)) for n in range(200)]
    with ThreadPoolExecutor(1) as thread, engine.connect() as connection:
        worker = thread.submit(Artisan.call, "queue:work --concurrency=4 --max-jobs=201 --max-time=30")
        Plain("first").dispatch()
        wait_until(lambda: ran)
        for start in range(0, len(jobs), 10):
            if way == "bulk":
                Queue.bulk(jobs[start : start + 10], session=connection)
            else:
                for job in jobs[start : start + 10]:
                    job.dispatch(session=connection)
        assert worker.result() == 0
    engine.dispose()
    assert (ran[1:], rows_left(app)) == ([("Keyed", job.text) for job in jobs], {})


def test_a_bulk_from_an_autocommit_connection_is_all_or_none(app, plain_url, monkeypatch):
    def fail_after_the_insert(*_):
        raise RuntimeError("The connection broke.")

    engine = create_engine(plain_url, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        with pytest.raises(DispatchError, match="not a job"):
            Queue.bulk([*[Keyed("a")] * 1500, "no job"], session=connection)
        monkeypatch.setattr(app.queue.store.keys, "join_lines", fail_after_the_insert)
        with pytest.raises(RuntimeError, match="broke"):
            Queue.bulk([*[Plain("a")] * 1500, Keyed("a")], session=connection)
    engine.dispose()
    assert rows_left(app) == {}
