"""A job is one transaction from its start, so nothing depends on whether it has written yet."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import pytest
from sqlalchemy import func, insert, select, text

from artisan_py import DB, Cache, Dispatchable, Event, Job, Queue, ShouldDispatchAfterCommit, runtime
from tests.support.models import Note, saved, titles
from tests.support.waiting import in_another_thread

pytestmark = pytest.mark.usefixtures("tables")
ran, seen = [], []


@pytest.fixture(autouse=True)
def forget():
    ran.clear()
    seen.clear()


@dataclass
class Child(Job):
    name: object

    def handle(self):
        ran.append(self.name)


@dataclass
class Saved(Dispatchable, ShouldDispatchAfterCommit):
    name: str


@pytest.fixture
def run(work):
    """Work a job with this `handle`, and return its error, if any."""

    def run(handle, **options):
        job_id = type("Parent", (Job,), {"handle": handle, "timeout": 20, **options})().dispatch()
        work()
        status = Queue.find(job_id)
        return status and status.error

    return run


@pytest.fixture(params=["unwritten", "written"])
def start(request):
    """What a job does first."""
    return lambda: request.param == "written" and DB.session().execute(insert(Note).values(title="first"))


def write(title):
    DB.session().execute(insert(Note).values(title=title))


def later_titles():
    return [title for title in titles() if title != "first"]


async def in_with(title):
    session = DB.async_session()
    async with session.begin_nested():
        session.add(Note(title=title))
        await session.flush()
        await Child(title).adispatch()
        await asyncio.sleep(0)
        if title.startswith("bad"):
            raise ValueError(title)


async def by_hand(title):
    session = DB.async_session()
    savepoint = await session.begin_nested()
    await Child(title).adispatch()
    await session.execute(insert(Note).values(title=title))
    await (savepoint.rollback() if title.startswith("bad") else savepoint.commit())


def plainly(title):
    with DB.session().begin_nested():
        write(title)
        Child.dispatch(title)
        if title.startswith("bad"):
            raise ValueError(title)


def test_gathered_savepoints_keep_their_own_fates(run):
    kinds = {"with": in_with, "hand": by_hand, "thread": lambda title: asyncio.to_thread(plainly, title)}

    async def handle(self):
        helpers = [helper(f"{fate} {kind}") for kind, helper in kinds.items() for fate in ("bad", "good")]
        results = await asyncio.gather(*helpers, return_exceptions=True)
        assert all(result is None or type(result) is ValueError for result in results), results

    kept = sorted(f"good {kind}" for kind in kinds)
    assert (run(handle), sorted(titles()), sorted(ran)) == (None, kept, kept)


def test_a_savepoint_whose_flush_fails_costs_only_its_own_row(run):
    taken = saved(Note(title="first")).id

    async def add(note):
        async with (session := DB.async_session()).begin_nested():
            session.add(note)
            await Child(note.title).adispatch()

    async def handle(self):
        await asyncio.gather(add(Note(id=taken, title="bad")), add(Note(title="good")), return_exceptions=True)

    assert (run(handle), titles(), ran) == (None, ["first", "good"], ["good"])


def test_gathered_transactions_are_a_checkpoint_each(run):
    async def helper(title):
        async with (session := DB.async_session()).begin():
            await Child(title).adispatch()
            await session.execute(insert(Note).values(title=title))
            if title == "bad":
                raise ValueError

    async def handle(self):
        await asyncio.gather(helper("bad"), helper("good"), return_exceptions=True)
        raise KeyError

    assert (run(handle), titles(), ran) == ("KeyError: ", ["good"], ["good"])


@pytest.mark.parametrize("raises", [False, True])
@pytest.mark.parametrize("where", ["job", "task", "thread"])
def test_a_savepoint_that_is_left_open_follows_the_job(run, where, raises):
    def leave_open():
        DB.session().begin_nested()
        write("open")

    async def in_task():
        leave_open()

    async def handle(self):
        if where == "job":
            leave_open()
        else:
            await (asyncio.create_task(in_task()) if where == "task" else asyncio.to_thread(leave_open))
        if raises:
            raise KeyError

    assert (run(handle), titles()) == (("KeyError: ", []) if raises else (None, ["open"]))


def test_a_rollback_takes_back_all_since_the_last_checkpoint(run, start):
    Event.listen(Saved, lambda event: seen.append(event.name))

    def both(name):
        Saved.dispatch(name)
        return Child.dispatch(name)

    def handle(self):
        both("checkpoint")
        DB.session().commit()
        start()
        job_id = both("undone")
        DB.session().rollback()
        assert Queue.find(job_id) is None
        both("kept")

    assert (run(handle), titles(), ran, seen) == (None, [], ["checkpoint", "kept"], ["checkpoint", "kept"])


def test_a_rollback_takes_back_a_child_from_before_the_session_was_opened(run):
    def handle(self):
        Child.dispatch("undone")
        DB.session().rollback()

    assert (run(handle), ran) == (None, [])


@pytest.mark.parametrize("raises", [False, True])
def test_an_after_commit_event_comes_once_the_outcome_is_stored(run, start, committed, raises):
    Event.listen(Saved, lambda event: seen.append(committed("SELECT queue FROM jobs")))

    def handle(self):
        start()
        Saved.dispatch("a")
        Child("child").dispatch(queue="children")
        assert not seen
        if raises:
            raise KeyError

    assert (run(handle), seen) == (("KeyError: ", []) if raises else (None, [["children"]]))


def test_a_job_finds_its_child_waiting(run, start):
    def handle(self):
        start()
        seen.extend([Queue.find(Child("child").dispatch(queue="children")).state, Queue.size("children")])

    assert (run(handle), seen, ran) == (None, ["waiting", 0], ["child"])


@dataclass
class Inner(Job):
    title: str

    def handle(self):
        Child.dispatch(self.title)
        write(self.title)
        Cache.put("inner", 1)
        if self.title.startswith("bad"):
            raise ValueError(self.title)


def test_a_retry_repeats_nothing_of_a_job_that_was_run_at_once(run, start):
    def handle(self):
        start()
        Inner("inner").dispatch_sync()
        with suppress(ValueError):
            Inner("bad").dispatch_sync()
        with suppress(ValueError), DB.transaction():
            Inner("undone").dispatch_sync()
            raise ValueError
        assert self.attempts() == 2

    assert (run(handle, tries=2), later_titles(), ran) == (None, ["inner"], ["inner"])


def test_the_checkpoint_of_a_job_that_is_run_at_once_keeps_its_children_with_its_writes(run, start):
    class Steps(Job):
        def handle(self):
            for title in ("kept", "lost"):
                DB.session().commit()
                write(title)
                Child.dispatch(title)
            raise ValueError

    def handle(self):
        start()
        with suppress(ValueError):
            Steps().dispatch_sync()

    assert (run(handle), later_titles(), ran) == (None, ["kept"], ["kept"])


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_jobs_that_are_run_at_once_in_threads_keep_their_own_fates(run, start, kind):
    names = ["bad 1", "good 1", "bad 2", "good 2"]
    together = threading.Barrier(len(names), timeout=20)

    class Meets(Inner):
        def handle(self):
            together.wait()  # Until they use the database, they do not take turns.
            super().handle()

    def plain(self):
        start()
        with ThreadPoolExecutor(len(names)) as pool:
            for name in names:
                pool.submit(contextvars.copy_context().run, Meets(name).dispatch_sync)

    async def gathers(self):
        start()
        await asyncio.gather(*(asyncio.to_thread(Meets(name).dispatch_sync) for name in names), return_exceptions=True)

    error = run(plain if kind == "plain" else gathers)
    assert (error, sorted(later_titles()), sorted(ran)) == (None, names[1::2], names[1::2])


@pytest.mark.only("sqlite")
def test_a_job_that_is_run_at_once_and_only_reads_leaves_the_write_lock_free(run):
    class Reads(Job):
        def handle(self):
            DB.session().scalar(select(func.count(Note.id)))
            return in_another_thread(runtime.application().database.is_write_locked)

    def handle(self):
        seen.extend([Reads().dispatch_sync(), in_another_thread(runtime.application().database.is_write_locked)])

    assert (run(handle), seen) == (None, [False, False])


@pytest.mark.only("postgres")
@pytest.mark.parametrize(
    ("statement", "is_done"),
    [
        (select(func.count(Note.id)).where(Note.id.in_([1, 2])), True),
        (text("SELECT title FROM notes"), True),
        (select(func.add_note()), False),
        (text('SELECT * FROM public."add_note" ()'), False),
        (text("INSERT INTO notes (title, views) VALUES ('a', 0) RETURNING id"), False),
        (text("WITH new AS (INSERT INTO notes VALUES (1, 'a', 0) RETURNING id) SELECT id FROM new"), False),
        (text("DO $$ BEGIN PERFORM add_note(); END $$"), False),
    ],
    ids=["count", "text", "function", "quoted", "returning", "with", "do"],
)
def test_a_job_whose_connection_died_is_done_only_if_it_surely_wrote_nothing(run, committed, statement, is_done):
    with DB.transaction() as session:
        adds = "INSERT INTO notes (title, views) VALUES ('a', 0) RETURNING id"
        session.execute(text(f"CREATE FUNCTION add_note() RETURNS int AS $$ {adds} $$ LANGUAGE sql"))

    def handle(self):
        pid = DB.session().scalar(select(func.pg_backend_pid()))
        DB.session().execute(statement)
        assert committed(f"SELECT pg_terminate_backend({pid}, 20000)") == [True]

    error = run(handle)
    assert (error is None, "AssertionError" in str(error), titles()) == (is_done, False, [])
