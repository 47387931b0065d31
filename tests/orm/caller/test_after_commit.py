"""ShouldDispatchAfterCommit and ShouldHandleEventsAfterCommit, on real transactions."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

import pytest
from sqlalchemy import create_engine, insert
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from artisan_py import (
    DB,
    Dispatchable,
    Event,
    Job,
    Queue,
    ShouldDispatchAfterCommit,
    ShouldHandleEventsAfterCommit,
    ShouldQueue,
)
from tests.support.models import Note, create_tables


@dataclass
class Saved(Dispatchable, ShouldDispatchAfterCommit):
    what: object = None


@dataclass
class Plain(Dispatchable):
    pass


@pytest.fixture
def engine(app, plain_url):
    create_tables()
    engine = create_engine(plain_url)
    yield engine
    engine.dispose()


@pytest.fixture
def heard(engine, committed):
    """For each event, what it carried and how many notes were committed when it was heard."""
    heard = []
    Event.listen(Saved, lambda event: heard.append((event.what, len(committed("SELECT id FROM notes")))))
    return heard


@pytest.mark.parametrize("kind", ["session", "connection"])
@pytest.mark.parametrize("ending", ["commit", "rollback", "close"])
def test_an_event_waits_for_the_commit(engine, heard, kind, ending):
    with Session(engine) if kind == "session" else engine.connect() as target:
        target.execute(insert(Note))
        Saved.dispatch("a")
        assert heard == []
        getattr(target, ending)()
    assert heard == ([("a", 1)] if ending == "commit" else [])


def test_without_a_transaction_it_is_heard_at_once(heard):
    Saved.dispatch("a")
    assert heard == [("a", 0)]


@pytest.mark.parametrize("kind", ["session", "connection"])
@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_a_savepoint_takes_its_events_along_and_its_release_is_no_commit(engine, heard, kind, ending):
    with Session(engine) if kind == "session" else engine.connect() as target:
        target.execute(insert(Note))
        Saved.dispatch("outer")
        with target.begin_nested():
            Saved.dispatch("released")
        with suppress(RuntimeError), target.begin_nested():
            with target.begin_nested():
                Saved.dispatch("released, then rolled back")
            raise RuntimeError
        assert heard == []
        getattr(target, ending)()
    assert heard == ([("outer", 1), ("released", 1)] if ending == "commit" else [])


def test_a_commit_that_fails_tells_nobody(engine, heard):
    with DB.transaction() as session:
        session.add(Note(id=1))
    with pytest.raises(Exception, match=r"(?i)unique"), DB.transaction() as session:
        session.add(Note(id=1))
        Saved.dispatch()
    assert heard == []


class Later(ShouldHandleEventsAfterCommit):
    def handle(self, event):
        Saved.dispatch("later")


class Queued(ShouldQueue):
    def handle(self, event):
        pass


def test_only_the_marked_listener_waits(heard):
    Event.listen(Plain, Later)
    Event.listen(Plain, lambda event: heard.append("now"))
    with DB.transaction() as session:
        session.add(Note())
        Plain.dispatch()
        assert heard == ["now"]
    assert heard == ["now", ("later", 1)]


def test_a_listener_can_read_and_queue_the_committed_model(engine):
    titles = []
    Event.listen(Saved, lambda event: titles.append(event.what.title))
    Event.listen(Saved, Queued)
    with Session(engine) as session, session.begin():
        session.add(note := Note(title="a"))
        Saved.dispatch(note)
    assert (titles, Queue.size()) == (["a"], 1)


def test_an_error_reaches_the_committer_and_stops_no_other_event(engine, heard):
    Event.listen(Saved, lambda event: 1 / event.what)
    with pytest.raises(ZeroDivisionError), Session(engine) as session, session.begin():
        session.add(Note())
        Saved.dispatch(0), Saved.dispatch(1)
    assert heard == [(0, 1), (1, 1)]


def test_an_async_session_awaits_async_listeners_in_its_commit(heard, async_url):
    async def listener(event):
        await asyncio.sleep(0)
        heard.append("awaited")

    async def main():
        engine = create_async_engine(async_url)
        async with AsyncSession(engine) as session:
            for ending in (session.rollback, session.commit):
                session.add(Note())
                await Saved.adispatch(ending.__name__)
                assert heard == []
                await ending()
        await engine.dispose()

    Event.listen(Saved, listener)
    asyncio.run(main())
    assert heard == [("commit", 1), "awaited"]


@dataclass
class Save(Job):
    raises: bool = False
    keep_result = 60

    def handle(self, session: Session):
        session.add(Note(title="job"))
        Saved.dispatch("a")
        assert not self.raises


class SaveAsync(Save):
    async def handle(self, session: Session):
        super().handle(session)


@pytest.mark.parametrize("job", [Save, SaveAsync])
def test_in_a_job_it_waits_for_the_outcome(heard, work, job):
    job.dispatch(raises=True), job.dispatch()
    work()
    assert heard == [("a", 1)]


@pytest.mark.parametrize("job", [Save, SaveAsync])
def test_a_listener_cannot_change_a_jobs_outcome(engine, work, committed, caplog, job):
    def write_and_raise(event):
        DB.session().add(Note(title="half"))
        DB.session().flush()
        raise RuntimeError("the listener broke")

    Event.listen(Saved, write_and_raise)
    job.dispatch()
    assert "DONE" in work()
    assert committed("SELECT title FROM notes") == ["job"]
    assert committed("SELECT id FROM failed_jobs") == committed("SELECT id FROM jobs") == []
    assert "the listener broke" in caplog.text


@pytest.mark.parametrize("job", [Save, SaveAsync])
def test_what_a_listener_writes_and_queues_after_a_job_is_kept(engine, work, committed, job):
    def write(event):
        with DB.transaction() as session:
            session.add(Note(title="listener"))
            Save().dispatch(delay=60)

    Event.listen(Saved, write)
    job.dispatch()
    work()
    assert (committed("SELECT title FROM notes ORDER BY id"), Queue.size()) == (["job", "listener"], 1)
