"""`sessions`: jobs get the application's own kind of session."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass

import pytest
from sqlalchemy import insert, text
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from artisan_py import DB, ConfigurationError, DispatchError, Job, Queue, ResolutionError
from tests.support.models import Base, Note

IMPORTS = """
import asyncio
from sqlalchemy import create_engine, event
from sqlalchemy.ext.asyncio import *
from sqlalchemy.orm import Session, scoped_session, sessionmaker
"""
PLAIN = {
    "engine": "sessions = engine",
    "sessionmaker": "sessions = sessionmaker(engine)",
    "scoped": "sessions = scoped_session(sessionmaker(engine))",
}
ASYNC = {
    "engine": "sessions = engine",
    "sessionmaker": "sessions = async_sessionmaker(engine)",
    "scoped": "sessions = async_scoped_session(async_sessionmaker(engine), asyncio.current_task)",
}


@pytest.fixture
def write_db(project, adopt):
    def write_db(code):
        project.write("app/db.py", IMPORTS + code)
        return adopt("app.db", sessions="app.db:sessions")

    yield write_db
    if hasattr(engine := getattr(sys.modules.get("app.db"), "engine", None), "raw_connection"):
        getattr(engine, "sync_engine", engine).dispose(close=not engine.dialect.is_async)


@dataclass
class Rename(Job):
    note: Note
    then: str = "return"

    def handle(self, session: Session):
        assert self.note in session
        self.note.title = self.then
        session.flush()
        if self.then == "raise":
            raise RuntimeError("no")


@dataclass
class RenameAsync(Job):
    note: Note
    then: str = "return"

    async def handle(self, session: AsyncSession):
        assert self.note in session
        self.note.title = self.then
        await session.flush()
        await asyncio.sleep(0)
        if self.then == "raise":
            raise RuntimeError("no")
        if self.then == "lose":
            await session.execute(text("UPDATE jobs SET started_at = 1 WHERE state = 0"))


def queue_each_ending():
    Base.metadata.create_all(DB.engine())
    with DB.transaction() as session:
        for job in (Rename, RenameAsync):
            for then in ("return", "raise"):
                session.add(note := Note(title="old"))
                job.dispatch(note, then)


@pytest.mark.parametrize("kind", PLAIN)
def test_writes_commit_with_the_outcome_on_a_plain_engine(write_db, plain_url, kind, work, committed):
    write_db(f"engine = create_engine({plain_url!r})\n{PLAIN[kind]}")
    queue_each_ending()
    work()
    assert committed("SELECT title FROM notes ORDER BY id") == ["return", "old"] * 2
    assert committed("SELECT message FROM failed_jobs") == ["no", "no"]


@pytest.mark.parametrize("kind", ASYNC)
def test_writes_commit_with_the_outcome_on_an_async_engine(write_db, async_url, kind, work, committed):
    write_db(f"engine = create_async_engine({async_url!r})\n{ASYNC[kind]}")
    queue_each_ending()
    work()
    assert committed("SELECT title FROM notes ORDER BY id") == ["return", "old"] * 2
    assert committed("SELECT message FROM failed_jobs") == ["no", "no"]


@dataclass
class RenamesInAThread(Job):
    note: Note

    async def handle(self):
        await asyncio.to_thread(RenameAsync(self.note).dispatch_sync)


@dataclass
class RenamesAtOnce(Job):
    note: Note

    def handle(self):
        RenameAsync(self.note).dispatch_sync()


@pytest.mark.parametrize("job", [RenamesInAThread, RenamesAtOnce])
def test_a_coroutine_that_plain_code_waits_for_can_use_an_async_engine(write_db, async_url, job, work, committed):
    write_db(f"sessions = engine = create_async_engine({async_url!r})")
    Base.metadata.create_all(DB.engine())
    with DB.transaction() as session:
        session.add(note := Note(title="old"))
        job.dispatch(note)
    work()
    assert (committed("SELECT message FROM failed_jobs"), committed("SELECT title FROM notes")) == ([], ["return"])


def test_an_async_job_whose_claim_is_gone_writes_nothing(write_db, async_url, work, committed):
    write_db(f"sessions = engine = create_async_engine({async_url!r})")
    Base.metadata.create_all(DB.engine())
    with DB.transaction() as session:
        session.add(note := Note(title="old"))
        RenameAsync.dispatch(note, "lose")
    work()
    assert committed("SELECT title FROM notes") == ["old"]


def test_concurrent_tasks_each_join_their_own_async_session(write_db, async_url, committed):
    db = write_db(f"engine = create_async_engine({async_url!r})\n{ASYNC['sessionmaker']}")
    Base.metadata.create_all(DB.engine())

    async def request(number):
        async with db.sessions() as session:
            session.add(note := Note(title=str(number)))
            if number % 3 == 0:
                await session.flush()
            await (Rename(note) if number % 3 == 1 else Count(number)).adispatch()
            await asyncio.sleep(0)
            await (session.commit() if number % 2 else session.rollback())

    async def main():
        await asyncio.gather(*map(request, range(24)))
        assert await Queue.asize() == 12
        await db.engine.dispose()

    asyncio.run(main())
    assert sorted(map(int, committed("SELECT title FROM notes"))) == list(range(1, 24, 2))


@dataclass
class Count(Job):
    number: int

    def handle(self):
        pass


def test_a_plain_call_in_an_async_transaction_names_the_async_form(write_db, async_url):
    db = write_db(f"sessions = engine = create_async_engine({async_url!r})")
    Base.metadata.create_all(DB.engine())

    async def main():
        async with DB.transaction() as session:
            session.add(Note())
            with pytest.raises(DispatchError, match="adispatch"):
                Count.dispatch(1)
            with pytest.raises(DispatchError, match="async with"), DB.transaction():
                pass
        await db.engine.dispose()

    asyncio.run(main())


@pytest.mark.parametrize("own_engine", [True, False])
def test_async_transactions_commit_roll_back_and_nest(write_db, boot, async_url, committed, own_engine):
    db = write_db(f"sessions = engine = create_async_engine({async_url!r})") if own_engine else boot()
    Base.metadata.create_all(DB.engine())

    async def block(title, inner=None):
        async with DB.transaction() as session:
            if inner:
                await asyncio.sleep(0)
                with suppress(RuntimeError):
                    await block(inner)
            session.add(note := Note(title=title))
            await Count.adispatch(1)
            if title == "lost":
                raise RuntimeError
        return note.title

    async def main():
        assert await block("kept", inner="lost") == "kept"
        with pytest.raises(RuntimeError):
            await block("lost", inner="released")
        if own_engine:
            await db.engine.dispose()

    asyncio.run(main())
    assert (committed("SELECT title FROM notes"), Queue.size()) == (["kept"], 1)


@pytest.mark.only("sqlite")
def test_adispatch_lets_the_loop_run_while_it_waits_for_the_write_lock(app):
    Base.metadata.create_all(DB.engine())

    async def main():
        async with DB.transaction() as session:
            session.add(Note())
            await session.flush()
            waiting = asyncio.create_task(Count.adispatch(1))
            await asyncio.sleep(0.1)  # A task that is awaited would join, and not wait.
            assert not waiting.done()
        assert await waiting

    asyncio.run(main())


def test_a_sync_job_in_async_code_works_in_the_callers_transaction(write_db, async_url, committed, monkeypatch):
    monkeypatch.setenv("QUEUE_CONNECTION", "sync")
    db = write_db(f"engine = create_async_engine({async_url!r})\n{ASYNC['sessionmaker']}")
    Base.metadata.create_all(DB.engine())

    async def main():
        async with db.sessions(expire_on_commit=False) as session:
            session.add(note := Note(title="old"))
            await RenameAsync.adispatch(note, "inside")
            await session.commit()
            assert committed("SELECT title FROM notes") == ["inside"]
            await RenameAsync.adispatch(note, "after")
        await db.engine.dispose()

    asyncio.run(main())
    assert committed("SELECT title FROM notes") == ["after"]


@pytest.mark.only("sqlite")
def test_subclasses_and_scoped_sessions_are_the_jobs_one_session(write_db, plain_url, work, committed):
    write_db(f"""
from artisan_py import DB, Job
from tests.support.models import Note
class Mine(Session): pass
class MineAsync(AsyncSession): pass
engine = create_engine({plain_url!r})
sessions = scoped_session(sessionmaker(engine, class_=Mine))

class Plain(Job):
    def handle(self, mine: Mine, any_kind: Session):
        assert mine is any_kind is DB.session() is sessions()
        sessions.add(Note(title="plain"))

class Async(Job):
    async def handle(self, mine: MineAsync):
        assert isinstance(mine, MineAsync) and mine.sync_session is sessions()
        mine.add(Note(title="async"))
""")
    from app.db import Async, Plain

    Base.metadata.create_all(DB.engine())
    Plain.dispatch(), Async.dispatch()
    work()
    assert committed("SELECT title FROM notes") == ["plain", "async"]


class Foreign(Session):
    pass


class WantsForeign(Job):
    def handle(self, session: Foreign):
        pass


@pytest.mark.only("sqlite")
def test_a_session_of_a_kind_that_nothing_makes_names_the_setting(app):
    with pytest.raises(ResolutionError, match="Set `sessions`"):
        WantsForeign.dispatch_sync()


class ReadPragma(Job):
    keep_result = 60

    async def handle(self, session: AsyncSession):
        return await session.scalar(text("PRAGMA foreign_keys"))


@pytest.mark.only("sqlite")
def test_an_async_job_on_a_plain_engine_keeps_its_pragmas(write_db, plain_url, work):
    write_db(f"""
sessions = engine = create_engine({plain_url!r})
event.listen(engine, "connect", lambda connection, _: connection.cursor().execute("PRAGMA foreign_keys=ON"))
""")
    job = ReadPragma.dispatch()
    work()
    assert Queue.find(job).result == 1


def test_another_database_commits_before_the_outcome(write_db, plain_url, tmp_path, work, committed):
    db = write_db(f"""
from tests.support.models import Note
engine, other = create_engine({plain_url!r}), create_engine("sqlite:///{tmp_path}/other.sqlite")
sessions = sessionmaker(engine, binds={{Note: other}})
seen = []

@event.listens_for(engine, "commit")
def look(connection):
    with other.connect() as reader:
        seen.append(reader.exec_driver_sql("SELECT title FROM notes").scalar())

from artisan_py import Job
from tests.support.models import Seat
class Both(Job):
    def __init__(self, note): self.note = note
    def handle(self, session: Session):
        self.note.title = str(len(seen))
        session.add(Seat("A", len(seen), "guest"))
""")
    Base.metadata.create_all(db.other), Base.metadata.create_all(db.engine)
    with db.sessions() as session:
        session.add(note := Note(title="old"))
        session.commit()
        for _ in range(8):
            db.Both.dispatch(note)
    db.seen.clear()
    work()
    assert db.seen == [str(number) for number in range(8)]
    assert len(committed("SELECT guest FROM seats")) == 8


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def sessions(): yield", "names a function"),
        ("sessions = sessionmaker()", "without an engine"),
        ("sessions = create_engine('sqlite:///app.db')", r"relative path \[app.db\]"),
    ],
)
def test_a_setting_that_cannot_serve_a_worker_is_refused(write_db, code, message):
    write_db(code)
    with pytest.raises(ConfigurationError, match=message):
        Count.dispatch(1)


@pytest.mark.only("sqlite")
def test_an_application_that_has_not_seen_the_env_file_is_refused(project, write_db, plain_url):
    project.write(".env", "DATABASE_URL=postgresql://user:hunter2@127.0.0.1/shop")
    write_db(f"sessions = engine = create_engine({plain_url!r})")
    with pytest.raises(ConfigurationError, match=r"test\.sqlite, but DATABASE_URL names postgresql") as caught:
        Count.dispatch(1)
    assert "hunter2" not in str(caught.value)


@pytest.mark.only("sqlite")
def test_the_applications_engine_outranks_the_environment_but_not_code(
    write_db, plain_url, boot, tmp_path, monkeypatch, committed
):
    monkeypatch.setenv("DATABASE_URL", f"sqlite:///{tmp_path}/unused.sqlite")
    db = write_db(f"""
class Mine(Session): pass
engine = create_engine({plain_url!r})
sessions = sessionmaker(engine, class_=Mine)
""")
    Count.dispatch(1)
    boot(database_url=f"sqlite:///{tmp_path}/isolated.sqlite")
    Count.dispatch(2)
    assert len(committed("SELECT id FROM jobs")) == 1 and not (tmp_path / "unused.sqlite").exists()
    assert isinstance(DB.session(), db.Mine) and DB.session().get_bind().url.database.endswith("isolated.sqlite")


@dataclass
class ReadThenWrite(Job):
    def handle(self, session: Session):
        session.get(Note, 1)
        self.progress(1, 2)
        session.add(Note(title="written"))


@pytest.mark.only("sqlite")
def test_an_engine_that_sends_its_own_begin_can_write_after_others_have(write_db, plain_url, work, committed):
    write_db(f"""
sessions = engine = create_engine({plain_url!r}, connect_args={{"isolation_level": None}})
event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
""")
    Base.metadata.create_all(DB.engine())
    ReadThenWrite.dispatch()
    work()
    assert committed("SELECT title FROM notes") == ["written"]


@dataclass
class AsyncReadThenWrite(Job):
    async def handle(self, session: AsyncSession):
        await session.get(Note, 1)
        await ReadThenWrite().adispatch()
        session.add(Note(title="written"))


@pytest.mark.only("sqlite")
@pytest.mark.skipif(sys.version_info < (3, 12), reason="sqlite3 has `autocommit` from Python 3.12 on.")
@pytest.mark.parametrize("driver", ["pysqlite", "aiosqlite"])
def test_a_driver_that_is_always_in_a_transaction_can_write_after_others_have(
    write_db, url_for, driver, work, committed
):
    make = "create_engine" if driver == "pysqlite" else "create_async_engine"
    write_db(f"sessions = engine = {make}({url_for(driver)!r}, connect_args={{'autocommit': False}})")
    Base.metadata.create_all(DB.engine())
    with DB.session() as session:
        session.get(Note, 1)
        Queue.bulk([ReadThenWrite(), AsyncReadThenWrite()] * 3)
        session.add(Note(title="written"))
        session.commit()
    assert work("--concurrency=4").count("DONE") == 9
    assert committed("SELECT title FROM notes") == ["written"] * 10


@pytest.mark.only("sqlite")
def test_a_pooled_thread_waits_for_the_lock_of_a_request_that_it_served_before(write_db, plain_url):
    db = write_db(f"sessions = engine = create_engine({plain_url!r})")
    Base.metadata.create_all(db.engine)
    with Session(db.engine) as session, ThreadPoolExecutor(1) as pool:
        pool.submit(copy_context().run, session.execute, insert(Note)).result()
        second = pool.submit(copy_context().run, Count.dispatch, 1)
        assert not wait([second], timeout=0.3).done
        session.commit()
        assert second.result()


@pytest.mark.only("sqlite")
def test_a_transaction_nests_on_the_applications_sqlite_engine(write_db, plain_url, committed):
    write_db(f"sessions = engine = create_engine({plain_url!r})")
    Base.metadata.create_all(DB.engine())
    with suppress(RuntimeError), DB.transaction():
        with DB.transaction() as session:
            session.add(Note())
        raise RuntimeError
    assert committed("SELECT id FROM notes") == []
