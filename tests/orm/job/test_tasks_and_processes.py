"""A job may use tasks, threads and processes, and each helper's transaction keeps its own fate."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import pytest
from sqlalchemy import create_engine, event, insert, select, text
from sqlalchemy.orm import Session, with_loader_criteria

from artisan_py import DB, Cache, Job, Queue
from artisan_py.model.scope import job_scope
from artisan_py.orm import write_lock
from artisan_py.orm.job import sharing
from tests.support.models import Base, Comment, Note, saved, titles
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("tables")
seen = []


@pytest.fixture(autouse=True)
def forget():
    seen.clear()


@dataclass
class Child(Job):
    name: object

    def handle(self):
        seen.append(self.name)


@pytest.fixture
def run(work):
    """Work a job with this `handle`, and return its error, if any."""

    def run(handle, **options):
        job = type("Parent", (Job,), {"handle": handle, "timeout": 20, **options})()
        job_id = job.dispatch()
        work()
        status = Queue.find(job_id)
        return status and status.error

    return run


async def helper(title):
    async with DB.transaction() as session:
        session.add(Note(title=title))
        await session.flush()
        await Child(title).adispatch()
        await asyncio.sleep(0.001)
        if title.startswith("bad"):
            raise ValueError(title)


def plain_helper(title):
    with DB.transaction() as session:
        session.add(Note(title=title))
        session.flush()
        Child.dispatch(title)
        if title.startswith("bad"):
            raise ValueError(title)


async def plain_in_task(title):
    plain_helper(title)


async def in_group(title):
    async with asyncio.TaskGroup() as group:
        group.create_task(helper(title))


STARTS = {
    "task": helper,
    "group": in_group,
    "wait_for": lambda title: asyncio.wait_for(helper(title), 20),
    "plain": plain_in_task,
    "to_thread": lambda title: asyncio.to_thread(plain_helper, title),
    "own loop": lambda title: asyncio.to_thread(asyncio.run, helper(title)),
}


@pytest.mark.parametrize("raises", [False, True])
def test_gathered_helpers_of_any_kind_keep_their_own_fates(run, raises):
    async def handle(self):
        helpers = [start(f"{fate} {kind}") for kind, start in STARTS.items() for fate in ("bad", "good")]
        results = await asyncio.gather(*helpers, return_exceptions=True)
        assert [result is None for result in results] == [False, True] * len(STARTS), results
        if raises:
            raise KeyError("last")

    kept = [] if raises else sorted(f"good {kind}" for kind in STARTS)
    assert (run(handle), sorted(titles()), sorted(seen)) == ("KeyError: 'last'" if raises else None, kept, kept)


@pytest.mark.parametrize("how", ["threads", "loop"])
def test_a_plain_jobs_helpers_keep_their_own_fates(run, how):
    names = [f"{fate} {number}" for number in range(4) for fate in ("bad", "good")]

    async def gather():
        await asyncio.gather(*map(helper, names), return_exceptions=True)

    def handle(self):
        if how == "loop":
            return asyncio.run(gather())
        with ThreadPoolExecutor(4) as pool:
            for name in names:
                pool.submit(contextvars.copy_context().run, plain_helper, name)
        return None

    assert (run(handle), sorted(titles()), sorted(seen)) == (None, names[1::2], names[1::2])


def test_what_is_started_inside_a_block_is_part_of_it(run):
    async def outer(title):
        async with DB.transaction():
            await asyncio.gather(helper(f"{title} 1"), helper("bad"), Child(title).adispatch(), return_exceptions=True)
            if title == "undone":
                raise ValueError

    async def handle(self):
        await asyncio.gather(outer("undone"), outer("kept"), return_exceptions=True)

    assert (run(handle), titles(), sorted(seen)) == (None, ["kept 1"], ["kept", "kept 1"])


def test_what_the_job_changes_during_a_helpers_block_does_not_go_with_it(run):
    note_id = saved(Note(title="old")).id

    async def handle(self):
        session, inside, changed = DB.async_session(), asyncio.Event(), asyncio.Event()
        note = await session.get(Note, note_id)

        async def failing():
            async with DB.transaction() as session:
                inside.set()
                await changed.wait()
                session.add(Note(title="bad"))
                await session.flush()
                raise ValueError

        task = asyncio.create_task(failing())
        await inside.wait()
        note.title = "changed"
        session.add(Note(title="added"))
        changed.set()
        await asyncio.gather(task, Child("own").adispatch(), Cache.aput("key", 1), return_exceptions=True)

    assert (run(handle), titles(), seen, Cache.get("key")) == (None, ["changed", "added"], ["own"], 1)


def test_a_helper_that_is_cancelled_in_a_statement_costs_only_its_own_block(run, dialect):
    count = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2000000) SELECT count(*) FROM n"

    async def handle(self):
        await helper("before")
        started = asyncio.Event()

        async def slow():
            async with DB.transaction() as session:
                await session.execute(insert(Note).values(title="cancelled"))
                started.set()
                await session.execute(text(count if dialect == "sqlite" else "SELECT pg_sleep(60)"))

        task = asyncio.create_task(slow())
        await started.wait()
        with suppress(TimeoutError):
            await asyncio.wait_for(task, 0.02)
        await helper("after")

    assert (run(handle), titles()) == (None, ["before", "after"])


@pytest.mark.parametrize("raises", [False, True])
def test_gathered_dispatches_follow_the_job(run, raises):
    async def handle(self):
        await DB.async_session().execute(insert(Note))
        await asyncio.gather(*(Child(number).adispatch() for number in range(5)))
        if raises:
            raise ValueError

    run(handle)
    assert sorted(seen) == ([] if raises else list(range(5)))


def test_a_timeout_ends_the_helpers_and_their_writes(run):
    async def stuck():
        async with DB.transaction() as session:
            await session.execute(insert(Note))
            await asyncio.Event().wait()

    async def handle(self):
        await asyncio.gather(stuck(), stuck(), helper("waiting"))

    assert ("timed out" in run(handle, timeout=0.3), titles(), seen) == (True, [], [])


def test_a_block_that_awaits_a_task_from_outside_it_is_told_so(run):
    async def handle(self):
        task = asyncio.create_task(helper("outside"))
        async with DB.transaction():
            await task

    assert "awaits this task" in run(handle)


def test_a_thread_that_the_blocked_loop_waits_for_is_told_so(run, monkeypatch):
    async def handle(self):
        with ThreadPoolExecutor() as pool:
            pool.submit(contextvars.copy_context().run, plain_helper, "thread").result()

    monkeypatch.setattr(sharing, "_LOOP_PATIENCE", 0.1)
    assert "event loop is blocked" in run(handle)


@pytest.mark.parametrize("has_written", [False, True])
def test_a_thread_without_the_jobs_context_commits_by_itself(run, dialect, monkeypatch, has_written):
    def handle(self):
        if has_written:
            DB.session().execute(insert(Note).values(title="job"))
        with ThreadPoolExecutor() as pool:
            pool.submit(plain_helper, "thread").result()
        raise ValueError

    monkeypatch.setattr(write_lock, "_PARENT_PATIENCE", 0.1)
    if has_written and dialect == "sqlite":
        assert ("does not carry its context" in run(handle), titles()) == (True, [])
    else:
        assert (run(handle), titles(), seen) == ("ValueError: ", ["thread"], ["thread"])


POOLS = """
    import asyncio, multiprocessing
    from concurrent.futures import ProcessPoolExecutor
    from dataclasses import dataclass
    from sqlalchemy import text
    from artisan_py import DB, Job

    class Child(Job):
        def handle(self): pass

    def copy(number):
        with DB.session() as session:
            title = session.scalar(text("SELECT title FROM notes WHERE id = :id"), {"id": number})
        with DB.transaction() as session:
            session.execute(text("INSERT INTO notes (title, views) VALUES (:title, 1)"), {"title": title})
            Child.dispatch()
        return title

    @dataclass
    class Fans(Job):
        method: str
        first: str = "SELECT 1"
        timeout = 60

        def handle(self):
            DB.session().execute(text(self.first))
            with multiprocessing.get_context(self.method).Pool(4 if self.method == "fork" else 1) as pool:
                assert pool.map(copy, range(1, 41), 1) == [str(number) for number in range(1, 41)]
            DB.session().execute(text("UPDATE notes SET views = 7 WHERE id = 1"))

    class AsyncFans(Fans):
        async def handle(self):
            await DB.async_session().execute(text(self.first))
            with ProcessPoolExecutor(4, multiprocessing.get_context("fork")) as pool:
                copies = [asyncio.get_running_loop().run_in_executor(pool, copy, number) for number in range(1, 41)]
                assert await asyncio.gather(*copies) == [str(number) for number in range(1, 41)]
            await DB.async_session().execute(text("UPDATE notes SET views = 7 WHERE id = 1"))
"""


@pytest.mark.parametrize("job", ["Fans('fork')", "Fans('spawn')", "AsyncFans('fork')"])
def test_a_jobs_processes_read_their_own_rows_and_commit_their_own_writes(project, committed, job):
    project.write("app/jobs.py", POOLS)
    with DB.transaction() as session:
        session.add_all(Note(title=str(number)) for number in range(1, 41))
    worker = project.python(f"from app.jobs import *; {job}.dispatch()") and project.run(
        "queue:work", "--stop-when-empty"
    )
    assert worker.stdout.count("DONE") == 41, worker.stderr
    assert committed("SELECT sum(views) FROM notes") == [47]


@pytest.mark.only("sqlite")
def test_a_process_that_could_never_get_the_lock_says_why(project):
    project.write("app/jobs.py", POOLS)
    project.python("from app.jobs import *; Fans('fork', 'UPDATE notes SET views = 1').dispatch()")
    assert "forked while its parent held" in project.run("queue:work", "--stop-when-empty").stderr


@dataclass
class Counts(Job):
    note: Note

    async def handle(self):
        self.note.views += 1


@pytest.mark.only("sqlite")
def test_many_async_jobs_that_change_their_models_all_finish(work, committed):
    with DB.transaction() as session:
        session.add_all(notes := [Note() for _ in range(600)])
        session.flush()
        Queue.bulk(map(Counts, notes))
    assert work("--concurrency=100").count("DONE") == 600
    assert committed("SELECT DISTINCT views FROM notes") == [1]


def test_a_model_that_the_applications_criteria_hide_is_loaded(work):
    @dataclass
    class Restores(Job):
        note: Note
        with_relations = {Note: ["comments"]}  # noqa: RUF012

        async def handle(self):
            seen.append((self.note.title, len(self.note.comments)))
            self.note.title = "restored"

    def hide(state):
        if state.is_select:
            state.statement = state.statement.options(with_loader_criteria(Note, Note.title != "deleted"))

    Restores.dispatch(saved(Note(title="deleted", comments=[Comment()])))
    event.listen(Session, "do_orm_execute", hide)
    try:
        work()
    finally:
        event.remove(Session, "do_orm_execute", hide)
    assert (seen, titles()) == ([("deleted", 1)], ["restored"])


@pytest.mark.parametrize(
    "options", [{"isolation_level": "AUTOCOMMIT"}, {"connect_args": {"isolation_level": None}}, {}]
)
def test_an_unrelated_engine_gets_exactly_the_jobs_statements(run, tmp_path, options):
    engine, statements = create_engine(f"sqlite:///{tmp_path / 'other.sqlite'}", **options), []
    event.listen(engine, "connect", lambda connection, _: connection.set_trace_callback(statements.append))
    Base.metadata.create_all(engine)

    def handle(self):
        statements.clear()
        with engine.connect() as connection:
            connection.execute(select(Note.id).with_for_update())
            connection.execute(insert(Note))
        seen.append(list(statements))

    handle(None)
    run(handle)
    with engine.connect() as connection:
        assert (seen[1], len(connection.execute(select(Note.id)).all())) == (seen[0], 2 * bool(options))


@pytest.mark.only("postgres")
@pytest.mark.parametrize("options", [{"yield_per": 2}, {"stream_results": True}])
def test_a_job_can_stream(run, options):
    def handle(self):
        seen.extend(DB.session().scalars(select(Note.title).execution_options(**options)))
        with DB.engine().connect().execution_options(**options) as connection:
            for title in connection.scalars(select(Note.title)):
                Child.dispatch(title)

    saved(Note(title="a"))
    assert (run(handle), seen) == (None, ["a", "a"])


@pytest.mark.parametrize("options", [{}, {"yield_per": 2}])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_job_writes_while_it_streams_and_others_commit(run, options, is_async):
    query = select(Note.__table__.c.title).order_by(Note.id).where(Note.id <= 5).execution_options(**options)

    def handle(self):
        for title in DB.session().scalars(query):
            Child.dispatch(title)
            DB.session().execute(insert(Note).values(title=title))

    async def handle_async(self):
        async for title in await DB.async_session().stream_scalars(query):
            await Child(title).adispatch()
            await DB.async_session().execute(insert(Note).values(title=title))

    names = [saved(Note(title=title)).title for title in "abcde"]
    assert (run(handle_async if is_async else handle), titles(), seen) == (None, names * 2, names)


def test_a_thread_with_its_own_session_dispatches_while_the_job_does(run, own_engine):
    has_written, job_has_dispatched = threading.Event(), threading.Event()

    def write(turns):
        with Session(own_engine) as session, session.begin():
            session.execute(insert(Note).values(title="thread"))
            has_written.set()
            wait_until(lambda: turns.is_busy() or job_has_dispatched.is_set())
            Child.dispatch("thread")

    def handle(self):
        with ThreadPoolExecutor() as pool:
            thread = pool.submit(contextvars.copy_context().run, write, sharing.Sharing.of(DB.session()))
            has_written.wait()
            Child.dispatch("job")
            job_has_dispatched.set()
            thread.result()

    assert (run(handle), titles(), sorted(seen)) == (None, ["thread"], ["job", "thread"])


def test_a_job_that_only_caches_and_dispatches_opens_no_session(run):
    def handle(job):
        Cache.put("key", 1)
        Child("child").dispatch()
        seen.append(job_scope.get().opened_session)

    assert (run(handle), seen, Cache.get("key")) == (None, [None, "child"], 1)


def test_a_task_may_open_the_session_while_another_writes_to_the_cache(run):
    async def handle(job):
        await asyncio.gather(Cache.aput("before", 1), helper("note"), Cache.aput("after", 2))

    assert (run(handle), titles(), Cache.get("before"), Cache.get("after")) == (None, ["note"], 1, 2)
