"""A job's models, and its writes, which happen exactly once."""

import asyncio
from dataclasses import dataclass

import pytest
from sqlalchemy import delete, event, select, text, update
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session, object_session

from artisan_py import DB, Cache, Job, ModelNotFoundError, PayloadError, Queue
from tests.support.models import Comment, Note, Seat, saved, titles
from tests.support.waiting import in_another_thread

seen = []
pytestmark = pytest.mark.usefixtures("tables")


@pytest.fixture(autouse=True)
def forget():
    seen.clear()


def execute(statement):
    with DB.transaction() as session:
        session.execute(statement)


@dataclass
class Wrapper:
    note: Note


@dataclass
class Look(Job):
    what: object

    def handle(self):
        seen.append(self.what)

    def failed(self, error):
        seen.append((self.what.id, error))


@dataclass
class Write(Job):
    then: str = "pass"
    flush: bool = False

    def handle(self, session: Session):
        session.add(Note(title="written"))
        if self.flush:
            session.flush()
        if self.then == "raise":
            raise ValueError("no")
        if self.then == "release":
            self.release(60)
        elif self.then != "pass":
            getattr(self, self.then)()


def test_only_class_and_key_are_stored_and_the_worker_sees_current_data(app, work):
    note, seat = saved(Note(title="secret")), saved(Seat("A", 1, "secret"))
    Look.dispatch([{"notes": [note]}, Wrapper(note), seat])
    with DB.session() as session:
        assert "secret" not in session.scalar(select(app.database.tables.jobs.c.payload))
    execute(update(Note).values(title="current"))
    work()
    in_dict, wrapper, loaded_seat = seen[0]
    assert in_dict["notes"][0] is wrapper.note
    assert (wrapper.note.title, loaded_seat) == ("current", Seat("A", 1, "secret"))


def test_an_unsaved_model_is_refused():
    with pytest.raises(PayloadError, match="Note is not saved"):
        Look.dispatch(Note())


def test_a_missing_model_fails_the_job_at_once_or_drops_it(work):
    class Relaxed(Look):
        delete_when_missing_models = True

    note = saved(Note())
    job_id, dropped = Look.dispatch(note), Relaxed.dispatch(note)
    execute(delete(Note))
    assert "SKIPPED" in work("--tries=3")
    [(key, error)] = seen
    assert (key, type(error), str(error)) == (note.id, ModelNotFoundError, f"There is no Note with the key {note.id}.")
    assert (Queue.find(job_id).state, Queue.find(dropped).state) == ("failed", "skipped")


def test_models_db_session_and_the_injected_session_are_one(work):
    @dataclass
    class Rename(Job):
        note: Note

        def handle(self, session: Session):
            seen.append(session is DB.session() is object_session(self.note))
            self.note.title = "renamed"

    Rename.dispatch(saved(Note()))
    work()
    assert (seen, titles()) == ([True], ["renamed"])


@pytest.mark.parametrize(
    ("then", "state"), [("pass", "done"), ("delete", "done"), ("release", "delayed"), ("fail", "failed")]
)
def test_writes_commit_with_the_outcome(work, then, state):
    job_id = Write.dispatch(then)
    work()
    assert (titles(), Queue.find(job_id).state) == (["written"], state)


def test_writes_roll_back_when_the_job_raises(work):
    job_id = Write.dispatch("raise", flush=True)
    work()
    assert (titles(), Queue.find(job_id).error) == ([], "ValueError: no")


def test_a_write_that_fails_at_commit_fails_the_job(work):
    class Duplicate(Job):
        def handle(self):
            DB.session().add(Note(id=1))

    saved(Note(id=1))
    job_id = Duplicate.dispatch()
    work()
    assert Queue.find(job_id).error.startswith("IntegrityError")


def test_failed_runs_in_a_fresh_session_that_is_committed(work):
    class Sorry(Write):
        def failed(self, error):
            DB.session().add(Note(title="sorry"))

    Sorry.dispatch("raise", flush=True)
    work()
    assert titles() == ["sorry"]


def test_a_checkpoint_stays_but_only_while_the_job_is_ours(work):
    class Long(Job):
        def handle(self, session: Session):
            session.add(Note(title="first"))
            session.commit()
            in_another_thread(Queue.clear)
            session.add(Note(title="second"))
            session.commit()
            seen.append("went on")

    Long.dispatch()
    assert "SKIPPED" in work()
    assert (titles(), seen) == (["first"], [])


def test_a_job_that_is_no_longer_ours_writes_nothing(work):
    class Overtaken(Write):
        def handle(self, session: Session):
            in_another_thread(Queue.clear)
            super().handle(session)

    Overtaken.dispatch()
    work()
    assert titles() == []


def test_a_job_reads_while_others_commit_and_then_writes(work):
    @dataclass
    class Count(Job):
        note: Note

        def handle(self, session: Session):
            session.scalars(select(Note)).all()
            self.note.views += 1
            Cache.put("halfway", True)
            in_another_thread(lambda: saved(Note(title="other")))
            seen.append(in_another_thread(lambda: Cache.get("halfway")))
            self.note.title = "counted"

    Count.dispatch(saved(Note()))
    work()
    assert (seen, titles()) == ([True], ["counted", "other"])


def test_a_session_that_a_job_leaves_open_harms_no_other(work, own_engine, caplog):
    forgotten = Session(own_engine)

    class Careless(Job):
        def handle(self):
            forgotten.add(Note(title="forgotten"))
            forgotten.flush()

    Queue.bulk([Careless(), Write()])
    work()
    assert titles() == ["written"]
    assert "left a session of its own" in caplog.text


@pytest.mark.only("postgres")
def test_a_write_hidden_in_a_select_is_committed(work):
    class Call(Job):
        def handle(self, session: Session):
            session.execute(text("SELECT add_note()"))

    execute(text("CREATE FUNCTION add_note() RETURNS void LANGUAGE sql AS $$INSERT INTO notes VALUES (1, 'a', 0)$$"))
    Call.dispatch()
    work()
    assert titles() == ["a"]


@pytest.mark.parametrize("kind", ["plain session", "async session"])
def test_async_jobs_that_write_and_then_await_all_complete(work, kind):
    increment = update(Note).values(views=Note.views + 1)

    class Count(Job):
        async def handle(self, session: AsyncSession):
            if kind == "async session":
                await session.execute(increment)
            else:
                DB.session().execute(increment)
            await asyncio.sleep(0.001)
            await Look.adispatch("child")

    note = saved(Note())
    Queue.bulk(Count() for _ in range(30))
    work("--concurrency=20")
    with DB.session() as session:
        assert (session.get(Note, note.id).views, len(seen)) == (30, 30)


def test_an_async_job_gets_its_relationships_and_holds_no_connection_while_it_awaits(work):
    @dataclass
    class Notify(Job):
        note: Note
        with_relations = {Note: ["comments"]}  # noqa: RUF012

        async def handle(self):
            await asyncio.sleep(0)
            seen.append((len(self.note.comments), DB.session().get_bind().pool.checkedout()))

    Notify.dispatch(saved(Note(comments=[Comment(), Comment()])))
    work()
    assert seen == [(2, 0)]


def test_a_queue_apart_from_the_data(boot, work, tmp_path):
    boot(queue_database_url=f"sqlite:///{tmp_path / 'queue.sqlite'}")
    Look.dispatch(saved(Note(title="loaded")))
    Write.dispatch()
    work()
    assert (seen[0].title, titles(), Queue.size()) == ("loaded", ["loaded", "written"], 0)


def test_a_sync_job_works_inside_the_callers_transaction():
    with pytest.raises(ValueError, match="outer"), DB.transaction() as session:
        note = Note(title="uncommitted")
        session.add(note)
        Look.dispatch_sync(note)
        Write.dispatch_sync()
        with pytest.raises(ValueError, match="no"):
            Write.dispatch_sync("raise", flush=True)
        assert session.scalars(select(Note.title).order_by(Note.id)).all() == ["uncommitted", "written"]
        raise ValueError("outer")
    assert (len(seen), titles()) == (1, [])
    Write.dispatch_sync()
    assert titles() == ["written"]


@pytest.mark.parametrize("lender", ["job", "async job", "sync job", "transaction"])
def test_a_helper_that_closes_the_session_it_was_lent_discards_nothing(work, lender):
    def helper():
        with DB.session() as session:
            session.scalars(select(Note)).all()

    class Careful(Job):
        def handle(self):
            DB.session().add(Note(title="kept"))
            helper()

    class AsyncCareful(Job):
        async def handle(self, session: AsyncSession):
            async with session:
                session.add(Note(title="kept"))

    if lender == "transaction":
        with DB.transaction():
            Careful().handle()
    elif lender == "sync job":
        Careful.dispatch_sync()
    else:
        (Careful if lender == "job" else AsyncCareful).dispatch()
        work()
    assert (titles(), DB.engine().pool.checkedout()) == (["kept"], 0)


def test_a_checkpoint_lets_a_job_see_what_others_have_changed(work):
    @dataclass
    class Poll(Job):
        note: Note

        def handle(self, session: Session):
            in_another_thread(lambda: execute(update(Note).values(title="changed")))
            seen.append(self.note.title)
            session.commit()
            seen.append(self.note.title)

    Poll.dispatch(saved(Note(title="loaded")))
    work()
    assert seen == ["loaded", "changed"]


def test_the_applications_before_commit_hook_sees_a_jobs_changes(work):
    def index(session):
        seen.extend(note.title for note in session.new)

    class Twice(Job):
        def handle(self, session: Session):
            session.add(Note(title="at the checkpoint"))
            session.commit()
            session.add(Note(title="at the end"))

    Twice.dispatch()
    event.listen(Session, "before_commit", index)
    try:
        work()
    finally:
        event.remove(Session, "before_commit", index)
    assert seen == titles() == ["at the checkpoint", "at the end"]
