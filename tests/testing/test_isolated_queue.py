import asyncio
import subprocess
import sys
from dataclasses import dataclass

import flask
import pytest
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import StaticPool, create_engine, inspect
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from artisan_py import (
    DB,
    INJECTED,
    Artisan,
    ArtisanError,
    Cache,
    ConfigurationError,
    DispatchError,
    Event,
    Job,
    JobExpiredError,
    Limit,
    Queue,
    RateLimited,
    RateLimiter,
    Schedule,
    job,
)
from artisan_py.testing import isolated_queue
from tests.support.models import Base, Note, titles


@job
def rename(note: Note, title: str) -> None:
    note.title += title


@job
async def rename_async(key: int, session: AsyncSession = INJECTED) -> None:
    await asyncio.sleep(0)
    (await session.get(Note, key)).title += " async"


@job(tries=2, backoff=60)
def flaky(this: Job = INJECTED) -> None:
    if this.attempts() == 1:
        raise ValueError("first")


@job
def nothing() -> None: ...


@pytest.fixture(params=["default", "file", "memory", "static", "postgres"])
def any_queue(request, tmp_path):
    engine = {
        "default": lambda: None,
        "file": lambda: create_engine(f"sqlite:///{tmp_path}/own.db"),
        "memory": lambda: create_engine("sqlite://"),
        "static": lambda: create_engine("sqlite://", poolclass=StaticPool),
        "postgres": lambda: create_engine(
            request.getfixturevalue("empty_postgres_url").replace("postgresql:", "postgresql+psycopg2:")
        ),
    }[request.param]()
    with isolated_queue(engine) as queue:
        Base.metadata.create_all(queue.engine)
        yield queue
    if engine:
        assert set(inspect(engine).get_table_names()) == set(Base.metadata.tables)
        engine.dispose()


def test_jobs_plain_and_async_run_on_the_tests_data_once_it_is_committed(any_queue):
    with Session(any_queue.engine) as session:
        session.add(note := Note())
        rename.dispatch(note, "plain")
        with pytest.raises(DispatchError, match="Commit them first"):
            any_queue.work()
        session.commit()
    rename_async.dispatch(1)
    assert (any_queue.work_one(), titles()) == (True, ["plain"])
    assert (any_queue.work(), titles(), any_queue.work_one()) == (1, ["plain async"], False)
    rename_async.dispatch(1)
    nothing.dispatch()
    assert (asyncio.run(any_queue.awork()), titles()) == (2, ["plain async async"])


def test_an_error_is_raised_and_travel_passes_back_offs_delays_and_expiry(any_queue):
    flaky.dispatch()
    nothing.dispatch()
    nothing.job().dispatch(queue="other", delay=100)
    Cache.put("key", 1, ttl=100)
    with Event.fake(), pytest.raises(ValueError, match="first"):
        any_queue.work()
    assert any_queue.work() == 1
    any_queue.travel(61)
    assert (any_queue.work(), Cache.get("key")) == (1, 1)
    any_queue.travel(40)
    assert (any_queue.work("default"), any_queue.work(), Cache.get("key")) == (0, 1, None)


def test_a_transaction_that_the_test_left_open_does_not_block_the_clean_up(any_queue):
    any_queue.left_open = Session(any_queue.engine)
    any_queue.left_open.add(note := Note())
    assert rename.dispatch(note, "x")


def test_travel_passes_rate_limits_and_retry_until(artisan_queue):
    RateLimiter.define("slow", lambda job: Limit.per_hour(1))
    limited = job(middleware=[RateLimited("slow")], retry_until=5000)(lambda: None)
    ids = [limited.dispatch() for _ in range(3)]
    artisan_queue.work()
    assert Queue.size() == 2
    artisan_queue.travel(3700)
    artisan_queue.work(raise_errors=False)
    artisan_queue.travel(3700)
    artisan_queue.work(raise_errors=False)
    assert [type(error) for error in artisan_queue.errors] == [JobExpiredError]
    assert [Queue.find(each).state for each in ids if Queue.find(each).state != "done"] == ["failed"]


def test_a_job_that_never_ends_fails_the_test_and_does_not_hang_it(artisan_queue):
    @job
    def again(this: Job = INJECTED) -> None:
        this.release()

    again.dispatch()
    with pytest.raises(AssertionError, match="still busy after 3 runs"):
        artisan_queue.work(most_runs=3)


def test_nothing_of_one_block_reaches_the_next_except_what_imports_registered(root):
    @dataclass
    class Mailer:
        name: str = "real"

    (root / "late_module.py").write_text("from artisan_py import Event\nEvent.listen('ping', lambda: 'imported')")
    with isolated_queue() as first:
        nothing.dispatch()
        Cache.put("key", 1)
        Event.listen("ping", lambda: "the test's")
        first.app.container.instance(Mailer, Mailer("double"))
        __import__("late_module")
        del sys.modules["late_module"]
    with isolated_queue() as second:
        assert (Queue.size(), Cache.get("key"), Event.dispatch("ping")) == (0, None, ["imported"])
        assert second.app.container.make(Mailer).name == "real"
        with pytest.raises(DispatchError, match="not the active one"):
            first.work()


def test_a_queue_that_is_already_in_the_tests_database_is_left_alone(app, database_url):
    nothing.dispatch()
    with isolated_queue(DB.engine()) as queue:
        assert queue.work() == 0
    assert Queue.size() == 1


def test_an_async_engine_on_a_file_works_and_one_in_memory_is_refused(tmp_path):
    async def scenario():
        engine = create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/async.db")
        with isolated_queue(engine) as queue:
            Base.metadata.create_all(queue.engine)
            async with AsyncSession(engine) as session, session.begin():
                session.add(note := Note())
                await rename.adispatch(note, "a")
                await rename_async.adispatch(1)
            assert (await queue.awork(), titles()) == (2, ["a async"])
        await engine.dispose()

    asyncio.run(scenario())
    with pytest.raises(ConfigurationError, match="a file"), isolated_queue(create_async_engine("sqlite+aiosqlite://")):
        pass


def test_jobs_get_the_applications_kind_of_session_but_not_its_database(root):
    (root / "pyproject.toml").write_text('[tool.artisan]\nsessions = "app.db:Factory"\n')
    (root / "app").mkdir()
    (root / "app/db.py").write_text(
        "from sqlalchemy import create_engine, orm\n"
        f"Factory = orm.sessionmaker(create_engine('sqlite:///{root}/real/data.db'), info={{'own': 'own'}})"
    )
    save = job(lambda: DB.session().add(Note(title=DB.session().info["own"])))
    with isolated_queue() as queue:
        Base.metadata.create_all(queue.engine)
        save.dispatch()
        assert (queue.work(), titles()) == (1, ["own"])


def test_a_flask_application_in_memory_lends_its_session_to_jobs():
    web, db = flask.Flask(__name__), SQLAlchemy()
    web.config["SQLALCHEMY_DATABASE_URI"] = "sqlite://"
    db.init_app(web)
    save = job(lambda: db.session.add(Note(title=flask.current_app.name)))
    with web.app_context(), isolated_queue(web) as queue:
        Base.metadata.create_all(db.engine)
        db.session.add(Note(title="request"))
        save.dispatch()
        db.session.commit()
        assert (queue.work(), titles()) == (1, ["request", web.name])


def test_the_plugin_is_found_and_loads_nothing_for_a_test_that_does_not_use_it(root):
    (root / "test_user.py").write_text(
        "import sys\n"
        "def test_plain():\n"
        "    ours = {name for name in sys.modules if name.startswith(('artisan_py', 'sqlalchemy'))}\n"
        "    assert ours == {'artisan_py', 'artisan_py.pytest_plugin'}\n"
        "def test_fixture(artisan_queue):\n"
        "    assert artisan_queue.work() == 0\n"
    )
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=root, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout + done.stderr


def test_a_scheduled_command_never_reaches_the_real_database():
    with isolated_queue() as queue:
        Schedule.command("cache:clear").every_minute()
        Artisan.call("schedule:run")
        with pytest.raises(ArtisanError, match="would reach the real database"):
            queue.work()
