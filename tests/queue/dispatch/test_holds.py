"""Jobs that wait for their owner: a running job, a request, or a transaction on another database."""

import gc
import signal
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient
from flask import Flask, stream_with_context
from sqlalchemy import NullPool, create_engine, event, insert, select, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from artisan_py import (
    DB,
    Bus,
    Dispatchable,
    DispatchError,
    Event,
    Job,
    JobQueued,
    Queue,
    ShouldBeUnique,
    ShouldQueue,
    WithoutOverlapping,
)
from artisan_py.storage.jobs.held import HeldJobs
from tests.support.models import Note, create_tables, titles
from tests.support.waiting import in_another_thread, wait_until

ran, seen = [], []


@pytest.fixture(autouse=True)
def forget():
    ran.clear()
    seen.clear()


@dataclass
class Child(Job):
    name: object = "child"

    def handle(self):
        ran.append(self.name)


class Keyed(Child):
    def middleware(self):
        return [WithoutOverlapping("k")]


class Single(Child, ShouldBeUnique):
    pass


class Placed(Dispatchable):
    pass


class Receipt(ShouldQueue):
    def handle(self, event: Placed):
        ran.append("receipt")


def queued():
    return in_another_thread(Queue.size)


def parent(action, **options):
    return type("Parent", (Job,), {"handle": action, **options})()


WAYS = {
    "job": (lambda: Child().dispatch(), ["child"]),
    "bulk": (lambda: Queue.bulk([Child(1), Keyed(2)]), [1, 2]),
    "listener": (lambda: Placed.dispatch(), ["receipt"]),
    "chain": (lambda: Bus.chain([Child(1), Child(2)]).dispatch(), [1, 2]),
    "batch": (lambda: Bus.batch([Child(1)]).then(Child("then")).dispatch().add(Child(2)), [1, 2, "then"]),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("writes", [False, True])
def test_a_job_that_succeeds_at_its_third_try_has_dispatched_once(tables, work, way, writes):
    def handle(self):
        WAYS[way][0]()
        seen.append(queued())
        if writes:
            DB.session().add(Note())
        if self.attempts() < 3:
            raise ValueError

    Event.listen(Placed, Receipt)
    job = parent(handle, tries=3)
    job.dispatch()
    work()
    assert (seen, ran, Queue.size()) == ([1, 1, 1], WAYS[way][1], 0)


def test_the_children_of_a_killed_job_go_with_it(project, app):
    project.write(
        "app/jobs.py",
        """
        import os, signal
        from artisan_py import Job

        class Child(Job):
            def handle(self): pass

        class Parent(Job):
            def handle(self):
                Child.dispatch()
                if self.attempts() < 3:
                    os.kill(os.getpid(), signal.SIGKILL)
        """,
    )
    project.python("from app.jobs import Parent; Parent.dispatch()")
    lines = project.run("queue:work", "--stop-when-empty").stdout.splitlines()
    assert sum("Child" in line and "DONE" in line for line in lines) == 1


def test_a_held_job_has_its_id_and_its_place_in_line(tables, work):
    def handle(self):
        seen.append(Keyed.dispatch(1))
        seen.append(Queue.find(seen[0]).state)
        DB.session().add(Note())
        Keyed.dispatch(2)

    Event.listen(JobQueued, lambda event: seen.append(event.job_id) if event.name == "Keyed" else None)
    job = parent(handle)
    job.dispatch()
    work()
    assert (ran, seen[1], seen.count(seen[0])) == ([1, 2], "waiting", 2)


@pytest.mark.parametrize("writes", [False, True])
def test_a_checkpoint_starts_what_came_before_it_and_a_detached_job_starts_anyway(tables, work, writes):
    def handle(self):
        Child.dispatch("before")
        if writes:
            DB.session().add(Note())
        DB.session().commit()
        seen.append(queued())
        Child.dispatch("after")
        DB.session().execute(insert(Note))
        seen.append(Child("alert").dispatch(detached=True))
        Placed().dispatch(detached=True)
        raise ValueError

    Event.listen(Placed, Receipt)
    Event.listen(JobQueued, lambda event: seen.append(event.job_id))
    job = parent(handle)
    job.dispatch()
    seen.clear()
    work()
    assert (ran, seen[1], seen.count(seen[-2])) == (["before", "alert", "receipt"], 2, 2)


def test_detached_takes_no_session(own_engine):
    with Session(own_engine) as session, pytest.raises(DispatchError, match="detached"):
        Child().dispatch(session=session, detached=True)


def test_a_held_twin_costs_no_other_job_and_is_judged_when_it_is_released(tables, work):
    def handle(self):
        seen.extend([Single.dispatch(1), Single.dispatch(1), in_another_thread(Single(1).dispatch)])
        if self.raises:
            raise ValueError

    for raises in (True, False):
        job = parent(handle, raises=raises)
        job.dispatch()
        work()
    assert ([job_id is None for job_id in seen], ran) == ([False, True, False] * 2, [1, 1])


def test_a_job_can_cancel_what_it_holds(tables, work):
    def handle(self):
        seen.append(Queue.cancel(Child.dispatch()))
        batch = Bus.batch([Child()]).finally_(Child("finally")).dispatch()
        seen.append((Bus.find_batch(batch.id).total_jobs, batch.cancel().cancelled_at is not None))

    job = parent(handle)
    job.dispatch()
    work()
    assert (seen, ran) == ([True, (1, True)], ["finally"])


@pytest.mark.parametrize("undone", ["", "block", "savepoint"])
def test_a_held_job_stays_if_its_cancellation_is_rolled_back(tables, work, undone):
    def handle(self):
        job_id = Child.dispatch()
        savepoint = DB.session().begin_nested()
        with suppress(ValueError), DB.transaction():
            with DB.transaction() as session:
                session.execute(insert(Note))
                seen.append(Queue.cancel(job_id))
            if undone == "block":
                raise ValueError
        if undone == "savepoint":
            savepoint.rollback()

    parent(handle).dispatch()
    work()
    assert (seen, ran) == ([True], ["child"] if undone else [])


@pytest.mark.parametrize("raises", [False, True])
def test_a_job_that_runs_at_once_holds_its_children_too(tables, work, raises):
    def handle(self):
        Child.dispatch()
        seen.append(queued())
        if raises:
            raise ValueError

    with suppress(ValueError):
        parent(handle).dispatch_sync()
    assert (seen, queued()) == ([0], int(not raises))


@dataclass
class Inner(Job):
    writes: bool

    def handle(self):
        Child.dispatch()
        if self.writes:
            DB.session().add(Note(title="inner"))


@pytest.mark.parametrize(("writes", "detached"), [(True, True), (True, False), (False, True), (False, False)])
def test_the_children_of_a_job_run_at_once_by_a_failing_job_go_with_its_data(tables, work, writes, detached):
    def handle(self):
        Inner(writes).dispatch_sync(detached=detached)
        raise ValueError

    parent(handle, tries=1).dispatch()
    work()
    assert (titles(), ran) == (["inner"] * (writes and detached), ["child"] * detached)


@pytest.mark.parametrize("ending", ["commit", "rollback", "nothing"])
@pytest.mark.parametrize("snapshot", [False, True])
def test_a_view_that_has_only_read_holds_the_job_for_what_it_writes_next(own_engine, snapshot, ending):
    if snapshot and own_engine.dialect.name == "sqlite":
        event.listen(own_engine, "connect", lambda connection, _: setattr(connection, "isolation_level", None))
        event.listen(own_engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    shop = Flask("shop")

    @shop.get("/")
    def view():
        session = Session(own_engine)
        session.scalar(select(Note.id))
        job_id = Child.dispatch()
        seen.append(queued())
        if ending != "nothing":
            session.add(Note(title=str(job_id)))
            getattr(session, ending)()

        def body():
            yield str(queued())
            session.close()

        return stream_with_context(body())

    assert (shop.test_client().get("/").text, seen) == (str(int(ending != "rollback")), [0])
    assert [Queue.find(title).state for title in map(int, titles())] == ["ready"] * (ending == "commit")


@pytest.mark.parametrize("ending", ["commit", "raise", "nothing"])
def test_under_request_scope_a_dependencys_read_holds_the_job(own_engine, ending):
    def open_session():
        with Session(own_engine) as session:
            session.scalar(select(Note.id))
            yield session

    shop = FastAPI(dependencies=[Depends(DB.request_scope)])

    @shop.get("/")
    def endpoint(session: Annotated[Session, Depends(open_session)]):
        Child.dispatch()
        seen.append(queued())
        if ending != "nothing":
            session.execute(insert(Note))
            session.commit() if ending == "commit" else 1 / 0
        return StreamingResponse(str(queued()) for _ in range(1))

    response = TestClient(shop, raise_server_exceptions=False).get("/")
    assert (seen, queued(), response.text == "1") == ([0], int(ending != "raise"), ending != "raise")


def test_a_write_that_its_savepoint_took_back_does_not_cost_a_view_its_job(own_engine):
    shop, session = Flask("shop"), Session(own_engine)
    shop.teardown_request(lambda error: session.close())

    @shop.get("/")
    def view():
        session.scalar(select(Note.id))
        Child.dispatch()
        with suppress(ValueError), session.begin_nested():
            session.execute(insert(Note))
            raise ValueError
        return ""

    assert (shop.test_client().get("/").status_code, queued(), titles()) == (200, 1, [])


def test_a_plain_endpoint_dispatches_after_an_async_dependency_has_read(tables, url_for, dialect):
    engine = create_async_engine(url_for("aiosqlite" if dialect == "sqlite" else "asyncpg"), poolclass=NullPool)

    async def sign_in():
        async with AsyncSession(engine) as session:
            yield await session.scalar(select(Note.id))

    shop = FastAPI(dependencies=[Depends(DB.request_scope), Depends(sign_in)])

    @shop.get("/")
    def endpoint():
        Child.dispatch()
        return queued()

    assert (TestClient(shop).get("/").json(), queued()) == (0, 1)


@pytest.fixture
def apart(boot, project, tmp_path):
    """The application's engine, with the queue in another database."""
    engine = create_engine(url := f"sqlite:///{tmp_path / 'data.sqlite'}")
    boot(database_url=url, queue_database_url=project.database_url)
    create_tables()
    yield engine
    engine.dispose()


@pytest.mark.parametrize("how", ["flush", "begin", "named", "connection"])
@pytest.mark.parametrize("ending", ["commit", "rollback", "close"])
def test_with_the_queue_apart_a_job_follows_the_applications_transaction(apart, work, how, ending):
    with apart.connect() if how == "connection" else Session(apart) as session:
        session.begin() if how == "begin" else how == "named" or session.execute(insert(Note))
        Bus.chain([Child(1), Child(2)]).dispatch(session=session if how == "named" else None)
        savepoint = session.begin_nested()
        Child.dispatch("undone")
        savepoint.rollback()
        assert "DONE" not in in_another_thread(work)
        getattr(session, ending)()
    work()
    assert ran == [1, 2] * (ending == "commit")


def test_with_the_queue_apart_a_queued_observer_runs_after_the_commit(apart, project, boot, work):
    project.write(
        "app/observers/note_observer.py",
        """
        from artisan_py import Observer, ShouldQueue
        from tests.support.models import Note

        class NoteObserver(Observer, ShouldQueue):
            def created(self, note: Note):
                pass
        """,
    )
    boot(database_url=str(apart.url), queue_database_url=project.database_url)
    for ending in ("rollback", "commit"):
        with Session(apart) as session:
            session.add(Note())
            session.flush()
            assert queued() == 0
            getattr(session, ending)()
    assert work().count("DONE") == 1


def test_a_dropped_session_does_not_hold_its_job_for_ever(sql, apart):
    session = Session(apart)
    session.execute(insert(Note))
    Child.dispatch()
    del session
    gc.collect()
    wait_until(lambda: not sql(text("SELECT id FROM held_jobs")))
    assert queued() == 0


def test_a_live_owners_hold_outlasts_its_lease_and_a_dead_owners_jobs_start(project, app, tmp_path, sql):
    project.write("app/jobs.py", "from artisan_py import Job\nclass Child(Job):\n    def handle(self): pass\n")
    code = """
        import signal
        from artisan_py import DB, Bus
        from app.jobs import Child

        with DB.transaction():
            Bus.batch([Child(), [Child(), Child()]]).then(Child()).dispatch()
            print("held", flush=True)
            signal.pause()
    """
    data = f"sqlite:///{tmp_path / 'data.sqlite'}"
    owner = project.start_python(code, DATABASE_URL=data, QUEUE_DATABASE_URL=project.database_url)
    owner.wait_for_output("held")
    owner.signal(signal.SIGSTOP)
    sql(text("UPDATE held_jobs SET expires_at = 0"))
    assert "DONE" not in project.run("queue:work", "--stop-when-empty").stdout
    owner.kill()
    assert project.run("queue:work", "--stop-when-empty").stdout.count("DONE") == 4


@pytest.mark.only("postgres")
def test_on_another_host_an_owner_lives_while_it_renews_its_lease(apart, boot, project, sql, monkeypatch, tmp_path):
    app = boot(database_url=str(apart.url), queue_database_url=project.database_url, queue_lease=1)
    copies, expiry = HeldJobs(app.queue.store), text("SELECT max(expires_at) FROM held_jobs")
    with Session(apart) as session, session.begin():
        Child.dispatch()
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
        [[first]] = sql(expiry)
        wait_until(lambda: copies.release_orphans() or sql(expiry)[0][0] > first + 1)
        assert queued() == 0
        monkeypatch.setattr(HeldJobs, "renew", lambda *_: None)
        wait_until(lambda: copies.release_orphans() or queued())
    assert queued() == 1


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_a_cancellation_joins_the_callers_transaction(own_engine, work, ending):
    timer = Child.dispatch()
    with Session(own_engine) as session:
        session.execute(insert(Note))
        assert (Queue.cancel(timer), Queue.cancel(timer + 99)) == (True, False)
        assert in_another_thread(lambda: Queue.find(timer).state) == "ready"
        getattr(session, ending)()
    assert Queue.find(timer).state == ("cancelled" if ending == "commit" else "ready")


@pytest.mark.only("postgres")
def test_cancelling_a_running_job_in_a_transaction_does_not_lock_its_row(own_engine, work):
    session = Session(own_engine)

    def handle(self):
        seen.append(in_another_thread(lambda: Queue.cancel(self.job_id, session=session)))

    job = parent(handle)
    job.dispatch()
    assert "DONE" in work()
    session.commit()
    assert seen == [True]
