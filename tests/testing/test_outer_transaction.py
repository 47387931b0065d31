"""Tests that wrap everything in a transaction and roll it back."""

import asyncio
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import flask
import pytest
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import StaticPool, create_engine, event, inspect, select, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, sessionmaker

from artisan_py import (
    DB,
    INJECTED,
    Bus,
    Cache,
    Dispatchable,
    DispatchError,
    Event,
    Job,
    Queue,
    ShouldDispatchAfterCommit,
    WithoutOverlapping,
    job,
)
from artisan_py.testing import isolated_queue
from tests.support.models import Base, Note, titles


@job(middleware=[WithoutOverlapping("notes")])
def rename(note: Note, title: str) -> None:
    note.title += title


@job
async def rename_async(key: int, session: AsyncSession = INJECTED) -> None:
    await asyncio.sleep(0)
    (await session.get(Note, key)).title += " async"
    await add.adispatch("child")


@job
def add(title: str, session: Session = INJECTED) -> None:
    session.add(Note(title=title))


@job(tries=2, backoff=60)
def flaky(session: Session = INJECTED, this: Job = INJECTED) -> None:
    session.scalar(select(Note))
    Cache.increment("tries")
    session.add(Note(title=f"try {this.attempts()}"))
    session.flush()
    if this.attempts() == 1:
        add.dispatch("orphan")
        session.execute(text("SELECT * FROM nowhere"))


@dataclass
class Saved(Dispatchable, ShouldDispatchAfterCommit):
    pass


def url_of(kind, request, tmp_path):
    if kind in ("psycopg", "psycopg2", "pg8000", "asyncpg", "psycopg_async"):
        return request.getfixturevalue("empty_postgres_url").replace("postgresql:", f"postgresql+{kind}:")
    return f"sqlite{'+aiosqlite' * ('aio' in kind)}://" + ("" if "memory" in kind else f"/{tmp_path}/own.db")


def is_as_it_was(connection):
    return set(inspect(connection).get_table_names()) == set(Base.metadata.tables) and not connection.scalar(
        select(Note.id)
    )


@pytest.fixture(params=["file", "file that begins", "memory", "psycopg", "psycopg2", "pg8000"])
def engine(request, tmp_path):
    kind = request.param
    options = {"poolclass": StaticPool, "connect_args": {"check_same_thread": False}} if kind == "memory" else {}
    engine = create_engine(url_of(kind, request, tmp_path), **options)
    if kind == "file that begins":
        event.listen(engine, "connect", lambda connection, _: setattr(connection, "isolation_level", None))
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    Base.metadata.create_all(engine)
    yield engine
    with engine.connect() as connection:
        assert is_as_it_was(connection)
    engine.dispose()


@contextmanager
def wrapped(engine, mode="create_savepoint"):
    with engine.connect() as connection:
        transaction = connection.begin()
        yield connection, sessionmaker(connection, join_transaction_mode=mode)
        transaction.rollback()


@pytest.mark.parametrize("given", ["connection", "engine", "engine, and first"])
def test_jobs_see_the_tests_rows_and_nothing_is_left(engine, given):
    with ExitStack() as stack:
        queue = stack.enter_context(isolated_queue(engine)) if "first" in given else None
        connection, sessions = stack.enter_context(wrapped(engine))
        session = stack.enter_context(sessions())
        session.add(note := Note())
        session.flush()
        queue = queue or stack.enter_context(isolated_queue(connection if given == "connection" else engine))
        rename.dispatch(note, "plain")
        session.commit()
        session.add(Note())
        rename.dispatch(note, " lost")
        session.rollback()
        Bus.batch([rename_async.job(note.id)]).then(add.job("then")).dispatch()
        assert queue.work() == 4
        session.rollback()  # It had only read, so it takes nothing along.
        assert (note.title, sorted(titles()), queue.work()) == ("plain async", ["child", "plain async", "then"], 0)


def test_a_job_that_fails_takes_only_its_own_writes_along(engine):
    with wrapped(engine) as (connection, sessions), sessions() as session, isolated_queue(engine) as queue:
        session.add(Note(title="only flushed"))
        session.flush()
        flaky.dispatch()
        with pytest.raises(DBAPIError, match="nowhere"):
            queue.work()
        queue.travel(61)
        assert (queue.work(), Cache.get("tries"), Queue.size()) == (1, 2, 0)
        assert list(connection.scalars(select(Note.title).order_by(Note.id))) == ["only flushed", "try 2"]


@pytest.mark.parametrize("mode", ["create_savepoint", "conditional_savepoint"])
def test_a_request_in_another_thread(engine, mode):
    api, heard = FastAPI(dependencies=[Depends(DB.request_scope)]), []

    def get_session():
        with sessions() as session:
            yield session

    @api.post("/{ending}")
    def post(ending: str, session=Depends(get_session)):  # noqa: B008
        session.scalar(select(Note))
        if ending != "read":
            session.add(Note(title=ending))
            Saved.dispatch()
        add.dispatch(f"after {ending}")
        if ending == "commit":
            session.commit()

    with wrapped(engine, mode) as (_, sessions), isolated_queue(engine) as queue, TestClient(api) as client:
        Event.listen(Saved, lambda event: heard.append(event))
        for ending in ("commit", "close", "read"):
            assert client.post(f"/{ending}").is_success
        assert (queue.work(), len(heard), titles()) == (2, 1, ["commit", "after commit", "after read"])


def test_flask_sqlalchemy_with_a_connection_in_place_of_its_engine(engine):
    web, db = flask.Flask(__name__), SQLAlchemy()
    web.config["SQLALCHEMY_DATABASE_URI"] = engine.url
    db.init_app(web)
    save = job(lambda: db.session.add(Note(title="job")))

    @web.post("/")
    def post():
        db.session.add(Note(title="request"))
        save.dispatch()
        db.session.commit()
        return ""

    with web.app_context():
        engines = db.engines
    with wrapped(engine) as (engines[None], _), isolated_queue(web) as queue:
        assert web.test_client().post("/").status_code == 200
        assert (queue.work(), titles()) == (1, ["request", "job"])


def test_the_applications_factory_that_the_test_binds_to_its_connection(root, engine):
    (root / "pyproject.toml").write_text('[tool.artisan]\nsessions = "app.db:Factory"\n')
    (root / "app").mkdir()
    (root / "app/db.py").write_text(
        "from sqlalchemy import create_engine, orm\n"
        f"Factory = orm.sessionmaker(create_engine('sqlite:///{root}/real/data.db'), info={{'own': 'own'}})"
    )

    @job
    def save(session: Session = INJECTED):
        with factory.begin() as second:
            second.add(Note(title="second"))
        session.add(Note(title=session.info["own"]))

    with wrapped(engine) as (connection, _), isolated_queue(connection) as queue:
        factory = sys.modules["app.db"].Factory
        factory.configure(bind=connection)
        save.dispatch()
        assert (queue.work(), titles()) == (1, ["second", "own"])


@pytest.mark.parametrize("kind", ["aiosqlite", "aiosqlite in memory", "asyncpg", "psycopg_async"])
@pytest.mark.parametrize("given", ["connection", "engine"])
def test_an_async_test(request, tmp_path, kind, given):
    async def scenario():
        async with engine.begin() as connection:
            await connection.run_sync(Base.metadata.create_all)
        async with engine.connect() as connection:
            await connection.begin()
            session = AsyncSession(connection, join_transaction_mode="create_savepoint", expire_on_commit=False)
            with isolated_queue(connection if given == "connection" else engine) as queue:
                session.add(note := Note())
                await rename.adispatch(note, "plain")
                await session.commit()
                await rename_async.adispatch(note.id)
                if kind == "asyncpg":
                    with pytest.raises(DispatchError, match="awork"):
                        queue.work()
                else:
                    assert Queue.size() == 2
                assert await queue.awork() == 3
                assert list(await session.scalars(select(Note.title).order_by(Note.id))) == ["plain async", "child"]
            await session.close()
            await connection.rollback()
            assert await connection.run_sync(is_as_it_was)
        await engine.dispose()

    engine = create_async_engine(url_of(kind, request, tmp_path))
    asyncio.run(scenario())


def test_a_connection_that_only_queries_wraps_nothing(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/own.db")
    Base.metadata.create_all(engine)
    with engine.connect() as reader:
        assert reader.scalar(select(Note.id)) is None
        with isolated_queue(engine) as queue:
            add.dispatch("committed")
            queue.work()
    with engine.connect() as reader:
        assert reader.scalar(select(Note.title)) == "committed"
    engine.dispose()


def test_an_autouse_fixture_finds_the_transaction_of_a_later_one(root):
    (root / "test_user.py").write_text(f"""
import pytest
from sqlalchemy import create_engine, inspect, text
from artisan_py import DB

engine = create_engine("sqlite:///{root}/test.db")

@pytest.fixture
def artisan_engine():
    return engine

@pytest.fixture(autouse=True)
def off_the_real_queue(artisan_queue):
    pass

@pytest.fixture
def connection():
    with engine.connect() as connection:
        connection.begin()
        yield connection

def test_writing(connection):
    with DB.transaction() as session:
        session.execute(text("CREATE TABLE mine (id)"))
    assert "mine" in inspect(connection).get_table_names()

def test_afterwards():
    assert "mine" not in inspect(engine).get_table_names()
""")
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=root, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout + done.stderr
