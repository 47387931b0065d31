"""The statements for priorities, groups, debounce and rate limits also run on the application's own connections."""

import asyncio

import pytest
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from artisan_py import Limit, Queue, RateLimited, RateLimiter, job
from artisan_py.storage.time_travel import advance
from artisan_py.testing import isolated_queue

ran = []


@job(
    priority=lambda job: job.number // 10,
    fair_by=lambda job: "100% 'é' :name $1",
    middleware=[RateLimited("api")],
    debounce_for=5,
    debounce_max_wait=60,
    debounce_id=lambda job: job.number % 10,
)
def call(number):
    ran.append(number)


@pytest.fixture(autouse=True)
def limit(app):
    ran.clear()
    RateLimiter.define("api", lambda job: Limit.per_hour(2))


@pytest.mark.only("postgres")
@pytest.mark.parametrize("driver", ["psycopg2", "pg8000"])
def test_inside_a_tests_transaction(url_for, driver):
    engine = create_engine(url_for(driver))
    with engine.connect() as connection, connection.begin(), isolated_queue(connection) as queue:
        RateLimiter.define("api", lambda job: Limit.per_hour(2))
        Queue.bulk(map(call.job, [1, 2, 3, 4, 5]))
        call.dispatch(13)
        for expected in [13, 1], [2, 4], [5]:
            ran.clear()
            queue.travel(3601)
            queue.work()
            assert ran == expected
    engine.dispose()


def test_an_async_session_replaces_twins(app, work, url_for, dialect):
    async def dispatch():
        engine = create_async_engine(url_for("aiosqlite" if dialect == "sqlite" else "asyncpg"))
        async with AsyncSession(engine) as session, session.begin():
            await Queue.abulk(map(call.job, [1, 2, 12]), session=session)
            await call.job(21).adispatch(session=session)
        await engine.dispose()

    asyncio.run(dispatch())
    assert Queue.size() == 2
    advance(app.database, 6)
    work()
    assert ran == [21, 12]
