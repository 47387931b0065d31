"""Jobs of either colour get the application's own connection."""

import asyncio
import importlib
import multiprocessing
import sys

import pytest
from sqlalchemy import JSON, Text, cast, literal, select, text
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from artisan_py import DB, INJECTED, Queue, job
from tests.orm.engines.jobs import POSTGRES_DRIVERS, answers, ask, results
from tests.support.models import Base, Note, titles
from tests.support.waiting import wait_until

AS_JSON = cast(literal({}, JSON), Text)
MANY = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {}) SELECT {} FROM n"


@job(keep_result=60)
def exercise(session: Session = INJECTED):
    session.add(Note(id=1, title="plain"))
    session.flush()
    with pytest.raises(IntegrityError), session.begin_nested():
        session.execute(text("INSERT INTO notes VALUES (1, '', 0)"))
    streamed = session.scalars(text(MANY.format(450, "i")), execution_options={"yield_per": 100})
    return [session.scalar(select(AS_JSON)), sum(streamed)]


@job(keep_result=60)
async def exercise_async(session: AsyncSession = INJECTED):
    session.add(Note(id=2, title="async"))
    await session.flush()
    with pytest.raises(IntegrityError):
        async with session.begin_nested():
            await (await session.connection()).execute(text("INSERT INTO notes VALUES (2, '', 0)"))
    assert len(list(await session.execute(text(MANY.format(450, "i"))))) == 450
    streamed = await session.stream_scalars(text(MANY.format(450, "i")))
    return [await session.scalar(select(AS_JSON)), sum([number async for number in streamed])]


def exercise_both():
    Base.metadata.create_all(DB.engine())
    assert results(exercise.dispatch(), exercise_async.dispatch()) == [['["mine"]', 450 * 451 // 2]] * 2
    assert titles() == ["plain", "async"]


@pytest.mark.only("postgres")
@pytest.mark.parametrize("driver", POSTGRES_DRIVERS)
def test_options_and_listeners_on_postgres(application, database_url, driver):
    application(f"""
engine = make({driver!r}, {database_url!r}, isolation_level="REPEATABLE READ", json_serializer=lambda _: '["mine"]')

@event.listens_for(engine, "connect")
def on_connect(connection, record):
    connection.cursor().execute("SET app.opened = 'opened'")
    connection.commit()

@event.listens_for(engine, "checkout")
def on_checkout(connection, record, proxy):
    connection.cursor().execute("SET LOCAL app.lent = 'lent'")

@event.listens_for(engine, "before_cursor_execute", retval=True)
def rewrite(connection, cursor, statement, parameters, *_):
    return statement.replace("THEIRS", "rewritten"), parameters
""")
    settings = ", ".join(f"current_setting('{name}')" for name in ("app.opened", "app.lent", "transaction_isolation"))
    assert answers(f"SELECT concat_ws(' ', {settings}, 'THEIRS')") == ["opened lent repeatable read rewritten"] * 2
    exercise_both()


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("way", ["pysqlite", "aiosqlite", "creator"])
def test_pragmas_and_functions_on_sqlite(application, database_url, way, committed):
    creator = f"'pysqlite', 'sqlite://', creator=lambda: sqlite3.connect({database_url.removeprefix('sqlite:///')!r})"
    application(f"""
engine = make({creator if way == "creator" else f"{way!r}, {database_url!r}"}, json_serializer=lambda _: '["mine"]')

@event.listens_for(engine, "connect")
def on_connect(connection, record):
    connection.create_function("twice", 1, lambda number: 2 * number)
    connection.cursor().execute("PRAGMA foreign_keys=ON")
""")
    ask.dispatch("SELECT 1")
    assert committed("SELECT count(*) FROM jobs") == [1]
    assert answers("SELECT twice(foreign_keys) FROM pragma_foreign_keys") == [2, 2]
    exercise_both()


@job(timeout=0.3, tries=1)
async def endless(query: str, session: AsyncSession = INJECTED):
    await session.execute(text(query))


def test_a_timeout_ends_the_statement_of_an_async_job_on_a_plain_engine(application, plain_url, work, committed):
    application(f"engine = create_engine({plain_url!r})")
    endless.dispatch(MANY.format(10**15, "count(*)"))
    work()
    assert committed("SELECT exception FROM failed_jobs")[0].endswith("JobTimeoutError")
    wait_until(lambda: sys.modules["app.db"].engine.pool.checkedout() == 0)


@job
async def hold_a_connection(session: AsyncSession = INJECTED):
    await session.execute(text("SELECT 1"))
    await asyncio.sleep(0.01)


def test_async_jobs_wait_for_a_small_pool_without_blocking_each_other(application, plain_url, work):
    application(f"engine = create_engine({plain_url!r}, pool_size=1, max_overflow=0)")
    Queue.bulk(hold_a_connection.job() for _ in range(10))
    assert work("--concurrency=10").count("DONE") == 10


@pytest.mark.only("postgres")
@pytest.mark.parametrize("driver", ["psycopg2", "asyncpg"])
def test_a_worker_process_runs_both_colours_and_exits_quietly(application, project, database_url, driver):
    application(f"engine = make({driver!r}, {database_url!r})")
    project.write(
        "app/jobs/both.py",
        """
        from sqlalchemy import text
        from artisan_py import DB, job

        @job
        def plain(): DB.session().execute(text("SELECT 1"))

        @job
        async def waiting(): await DB.async_session().execute(text("SELECT 1"))
        """,
    )
    both = importlib.import_module("app.jobs.both")
    Queue.bulk([both.plain.job(), both.waiting.job()] * 4)
    worker = project.start("queue:work", "--stop-when-empty", "--concurrency=4")
    assert (worker.wait(), worker.stdout.count("DONE"), worker.stderr) == (0, 8, "")


def backend_pid(_=None):
    with DB.engine().connect() as connection:
        return connection.scalar(text("SELECT pg_backend_pid()"))


@pytest.mark.only("postgres")
def test_a_forked_process_has_connections_of_its_own_on_an_async_engine(application, database_url):
    application(f"engine = make('asyncpg', {database_url!r})")
    parents = backend_pid()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(backend_pid) != parents
    assert backend_pid() == parents
