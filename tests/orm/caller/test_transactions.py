"""A job exists exactly when its data does."""

import asyncio
import contextvars
import gc
import logging
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass

import pytest
from sqlalchemy import create_engine, event, insert, select, text
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session, sessionmaker

from artisan_py import DB, Cache, ConfigurationError, Dispatchable, DispatchError, Event, Job, Queue, ShouldQueue
from artisan_py.orm import write_lock
from tests.support.models import Base, Note, saved, titles
from tests.support.waiting import in_another_thread


@dataclass
class Index(Job):
    what: object = None

    def handle(self):
        pass


def committed_jobs():
    return in_another_thread(Queue.size)


def add_and_flush(session):
    session.add(Note(title="a"))
    session.flush()


WRITES = {
    "flushed": add_and_flush,
    "pending": lambda session: session.add(Note(title="a")),
    "core": lambda session: session.execute(insert(Note).values(title="a")),
    "text": lambda session: session.execute(text("/* new */ INSERT INTO notes (title, views) VALUES ('a', 0)")),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_dispatch_joins_the_applications_own_session(own_engine, write, ending):
    with Session(own_engine) as session:
        WRITES[write](session)
        Index.dispatch()
        assert committed_jobs() == 0
        getattr(session, ending)()
    assert committed_jobs() == len(titles()) == (ending == "commit")


def test_dispatch_joins_a_db_transaction_even_before_its_first_write(tables):
    with pytest.raises(ValueError, match="no"), DB.transaction() as session:
        Index.dispatch()
        session.add(Note(title="lost"))
        raise ValueError("no")
    assert (committed_jobs(), titles()) == (0, [])
    with DB.transaction() as session:
        note = Note(title="kept")
        session.add(note)
        Index.dispatch(note)
        Queue.bulk([Index(), Index()])
    assert (committed_jobs(), titles(), note.title) == (3, ["kept"], "kept")


def test_dispatch_joins_a_core_transaction(own_engine):
    with own_engine.connect() as connection:
        connection.execute(insert(Note).values(title="a"))
        Index.dispatch()
        connection.rollback()
    assert committed_jobs() == 0
    with own_engine.begin() as connection:
        connection.execute(insert(Note).values(title="a"))
        Index.dispatch()
        assert committed_jobs() == 0
    assert committed_jobs() == 1


@pytest.mark.parametrize("how", ["session=", "DB.join", "event", "connection"])
def test_a_named_session_is_joined_though_it_has_not_written(own_engine, how):
    class Saved(Dispatchable):
        pass

    class Listener(ShouldQueue):
        def handle(self, event: Saved):
            pass

    Event.listen(Saved, Listener)
    for ending, expected in [("rollback", 0), ("commit", 1)]:
        with own_engine.connect() if how == "connection" else Session(own_engine) as session:
            if how == "DB.join":
                with DB.join(session):
                    Index.dispatch()
            else:
                (Saved() if how == "event" else Index()).dispatch(session=session)
            getattr(session, ending)()
        assert committed_jobs() == expected


def test_a_session_that_nobody_will_commit_is_not_joined(own_engine):
    with Session(own_engine) as session:
        note = Note(title="a")
        session.add(note)
        session.commit()
        Index.dispatch(note)
        assert note.title == "a"
        Index.dispatch(note)
        note.title = note.title
        Index.dispatch(note)
        session.execute(text("WITH last_update AS (SELECT 1) SELECT * FROM last_update"))
        Index.dispatch()
    assert committed_jobs() == 4


def test_dispatch_from_an_after_commit_hook_is_queued(own_engine):
    with Session(own_engine) as session:
        note = Note(title="a")
        event.listen(session, "after_commit", lambda _: Index.dispatch(note))
        session.add(note)
        session.commit()
    assert committed_jobs() == 1


def test_dispatch_flushes_only_to_give_a_model_its_key(own_engine):
    with Session(own_engine) as session:
        keyed, keyless = Note(id=7), Note()
        session.add_all([keyed, keyless])
        Index.dispatch(keyed)
        assert keyless.id is None
        Index.dispatch(keyless)
        assert keyless.id is not None


@pytest.mark.parametrize("engine", ["ours", "theirs"])
def test_savepoints(own_engine, engine):
    with Session(own_engine) if engine == "theirs" else DB.session() as session:
        add_and_flush(session)
        savepoint = session.begin_nested()
        Index.dispatch()
        savepoint.rollback()
        session.commit()
        assert committed_jobs() == 0

        add_and_flush(session)
        with session.begin_nested():
            Index.dispatch()
        session.rollback()
    assert (committed_jobs(), titles()) == (0, ["a"])


def test_db_transactions_nest_as_savepoints(tables):
    with pytest.raises(ValueError, match="outer"), DB.transaction():
        with DB.transaction() as session:
            session.add(Note(title="released"))
            Index.dispatch()
        raise ValueError("outer")
    with DB.transaction() as session:
        with pytest.raises(ValueError, match="inner"), DB.transaction():
            Index.dispatch()
            raise ValueError("inner")
        session.add(Note(title="kept"))
    assert (committed_jobs(), titles()) == (0, ["kept"])


@pytest.mark.only("postgres")
def test_a_write_that_its_savepoint_took_back_does_not_count(own_engine):
    note = saved(Note())
    with Session(own_engine) as session:
        with pytest.raises(IntegrityError), session.begin_nested():
            session.add(Note(id=note.id))
        Index.dispatch()
    assert committed_jobs() == 1


def test_two_candidates_are_refused_unless_a_model_tells_them_apart(own_engine):
    with Session(own_engine) as one, Session(own_engine) as other:
        note = Note(title="one")
        one.add(note)
        other.add(Note(title="other"))
        with pytest.raises(DispatchError, match=r"session=\.\.\."):
            Index.dispatch()
        Index.dispatch(note)
        one.commit()
    assert (committed_jobs(), titles()) == (1, ["one"])


def test_a_task_does_not_join_its_parents_session(own_engine):
    async def parent():
        with Session(own_engine) as session:
            add_and_flush(session)
            child = asyncio.create_task(Index.adispatch())
            await asyncio.sleep(0)
            session.rollback()
            await child

    asyncio.run(parent())
    assert (committed_jobs(), titles()) == (1, [])


@pytest.mark.only("sqlite")
def test_a_plain_dispatch_never_waits_for_a_lock_of_its_own_event_loop(own_engine):
    async def child():
        Index.dispatch()

    async def parent():
        with Session(own_engine) as session:
            add_and_flush(session)
            left_running = asyncio.create_task(child())
            await asyncio.sleep(0)
            await left_running

    with pytest.raises(DispatchError, match="adispatch"):
        asyncio.run(parent())


def test_jobs_that_go_with_a_forgotten_session_are_logged(own_engine, caplog):
    with caplog.at_level(logging.WARNING):
        with Session(own_engine) as session:
            add_and_flush(session)
            Index.dispatch()
            session.rollback()
        assert caplog.messages == []
        with Session(own_engine) as session:
            add_and_flush(session)
            Index.dispatch()
    assert caplog.messages == ["A session was closed without commit or rollback, and these jobs went with it: Index."]


def test_a_model_from_another_database_is_refused(tables, tmp_path):
    elsewhere = create_engine(f"sqlite:///{tmp_path / 'elsewhere.sqlite'}")
    Base.metadata.create_all(elsewhere)
    with Session(elsewhere) as session:
        note = Note()
        session.add(note)
        with pytest.raises(DispatchError, match=r"elsewhere\.sqlite, but workers load models from .*DATABASE_URL"):
            Index.dispatch(note)
        with pytest.raises(DispatchError, match=r"elsewhere\.sqlite"):
            Index().dispatch(session=session)
    assert committed_jobs() == 0


FIRST_DISPATCH = """
    import os, signal
    from sqlalchemy import create_engine, text
    from sqlalchemy.orm import Session
    from app.jobs import Index

    engine = create_engine({url!r})
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE IF NOT EXISTS things (name TEXT)"))
    with {opening} as session:
        session.execute(text("INSERT INTO things VALUES ('a')"))
        Index.dispatch()
        {ending}
"""
JOBS = """
    from artisan_py import Job

    class Index(Job):
        def handle(self): pass
"""


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("opening", ["Session(engine)", "engine.connect()"])
def test_a_first_dispatch_creates_the_tables_in_the_transaction_that_it_joins(project, opening):
    url = f"sqlite:///{project.root / 'new.sqlite'}"
    project.write("app/jobs.py", JOBS)
    ending = "session.rollback(); Index.dispatch(); session.execute(text('DELETE FROM things')); Index.dispatch()"
    ending += "; session.commit(); print(session.scalar(text('SELECT count(*) FROM jobs')))"
    code = FIRST_DISPATCH.format(url=url, opening=opening, ending=ending)
    assert project.python(code, DATABASE_URL=url).stdout == "2\n"


def test_a_killed_producer_leaves_neither_data_nor_job(project, app):
    url = project.database_url.replace("postgresql:", "postgresql+psycopg:")
    project.write("app/jobs.py", JOBS)
    code = FIRST_DISPATCH.format(url=url, opening="Session(engine)", ending="os.kill(os.getpid(), signal.SIGKILL)")
    assert project.python(code, check=False).returncode == -9
    with DB.session() as session:
        assert session.scalar(text("SELECT count(*) FROM things")) == Queue.size() == 0


@pytest.mark.only("sqlite")
def test_an_applications_own_jobs_table_is_never_touched(boot, tmp_path):
    url = f"sqlite:///{tmp_path / 'theirs.sqlite'}"
    boot(database_url=url)
    with DB.transaction() as session:
        session.execute(text("CREATE TABLE jobs (title TEXT)"))
    with pytest.raises(ConfigurationError, match=r"\[jobs\].*QUEUE_TABLE_PREFIX"):
        Index.dispatch()
    boot(database_url=url, queue_table_prefix="artisan_")
    Index.dispatch()
    with DB.session() as session:
        assert session.scalar(select(text("count(*) FROM artisan_jobs"))) == 1


class Placed(Dispatchable):
    pass


class Receipt(ShouldQueue):
    def handle(self, event: Placed):
        pass


@pytest.mark.parametrize("kind", ["function", "class", "async"])
def test_a_listeners_injected_session_is_committed_or_is_the_dispatchers(own_engine, kind):
    def audit(event: Placed, session: Session):
        session.add(Note(title="audit"))

    class Audit:
        def __init__(self, session: Session):
            self.session = session

        def handle(self, event: Placed):
            audit(event, self.session)

    async def audit_later(event: Placed, session: Session):
        await asyncio.sleep(0)
        audit(event, session)

    Event.listen(Placed, {"function": audit, "class": Audit, "async": audit_later}[kind])
    Event.listen(Placed, Receipt)
    Placed.dispatch()
    assert (committed_jobs(), titles()) == (1, ["audit"])
    with Session(own_engine) as session:
        add_and_flush(session)
        Placed.dispatch()
        assert [note.title for note in session.new] == ["audit"]
        session.rollback()
    assert (committed_jobs(), titles()) == (1, ["audit"])


@pytest.mark.parametrize("write", ["flushed", "pending"])
def test_a_session_that_the_program_has_dropped_swallows_no_job(own_engine, write):
    def careless():
        WRITES[write](Session(own_engine))

    gc.disable()
    try:
        careless()
        Index.dispatch()
    finally:
        gc.enable()
    assert (committed_jobs(), titles()) == (1, [])


def test_jobs_that_go_with_a_dropped_session_are_logged(own_engine, caplog):
    session = Session(own_engine)
    add_and_flush(session)
    Index.dispatch()
    del session
    gc.collect()
    assert "A session was dropped without commit or rollback, and these jobs went with it: Index." in caplog.messages


@pytest.mark.only("sqlite")
def test_a_thread_does_not_wait_for_ever_for_the_lock_of_the_code_that_blocks_for_it(own_engine, monkeypatch):
    async def parent():
        with Session(own_engine) as session:
            add_and_flush(session)
            with ThreadPoolExecutor() as pool:
                pool.submit(contextvars.copy_context().run, Index.dispatch).result()

    monkeypatch.setattr(write_lock, "_PARENT_PATIENCE", 0.1)
    with pytest.raises(DispatchError, match="seems to be waiting"):
        asyncio.run(parent())


def test_a_savepoint_that_dispatch_begins_does_not_commit_by_itself(own_engine):
    with Session(own_engine) as session:
        with session.begin_nested():
            session.add(Note())
            Index.dispatch()
        session.rollback()
    assert (committed_jobs(), titles()) == (0, [])


def test_a_deferred_event_stays_with_its_transaction(own_engine):
    Event.listen(Placed, Receipt)
    with Session(own_engine) as session:
        with Event.defer():
            Placed().dispatch(session=session)
        session.rollback()
    with Event.defer(), suppress(ValueError), DB.transaction():
        Placed.dispatch()
        raise ValueError
    assert committed_jobs() == 0
    with Event.defer(), DB.transaction():
        Placed.dispatch()
    assert committed_jobs() == 1


def test_a_model_that_has_no_key_before_its_flush_is_refused_with_advice(own_engine):
    with Session(own_engine) as session:
        session.add(note := Note())
        event.listen(session, "before_flush", lambda *_: Index.dispatch(note))
        with pytest.raises(DispatchError, match="after_flush"):
            session.flush()


@pytest.mark.parametrize("opening", ["session.begin", "sessionmaker.begin", "engine.begin", "connection.begin"])
def test_a_transaction_begun_in_so_many_words_is_joined_before_it_writes(own_engine, opening):
    for raises in (True, False):
        with suppress(ValueError), Session(own_engine) as session, own_engine.connect() as connection:
            begin = {
                "session": session,
                "sessionmaker": sessionmaker(own_engine),
                "engine": own_engine,
                "connection": connection,
            }
            with begin[opening.partition(".")[0]].begin():
                Index.dispatch()
                assert committed_jobs() == 0
                if raises:
                    raise ValueError
    assert committed_jobs() == 1


def test_a_locking_read_is_not_a_write(own_engine):
    saved(Note())
    with Session(own_engine) as session:
        session.scalars(select(Note).with_for_update()).all()
        session.execute(text("UPDATE notes SET views = 1 WHERE id = 99"))
        if own_engine.dialect.name == "postgresql":
            session.rollback()
            session.scalars(select(Note).with_for_update()).all()
        Index.dispatch()
    assert committed_jobs() == 1


@pytest.mark.only("postgres")
@pytest.mark.parametrize("how", ["function", "copy", "with"])
def test_a_write_that_only_the_database_can_see_is_joined(own_engine, how):
    inserting = "INSERT INTO notes (title, views) VALUES (''a'', 0) RETURNING 1"
    with own_engine.begin() as connection:
        connection.execute(text(f"CREATE FUNCTION note() RETURNS int LANGUAGE sql AS '{inserting}'"))
    with Session(own_engine) as session:
        if how == "copy":
            with session.connection().connection.cursor().copy("COPY notes (title, views) FROM STDIN") as copy:
                copy.write_row(("a", 0))
        else:
            with_clause = f"WITH new AS ({inserting}) SELECT * FROM new".replace("''", "'")
            session.execute(text("SELECT note()" if how == "function" else with_clause))
        Index.dispatch()
        session.rollback()
    assert committed_jobs() == 0


def test_jobs_that_go_with_a_closed_connection_are_logged(own_engine, caplog):
    for ending in ("rollback", "close"):
        with own_engine.connect() as connection:
            connection.execute(insert(Note))
            Index.dispatch()
            getattr(connection, ending)()
    assert caplog.messages == [
        "A connection was closed without commit or rollback, and these jobs went with it: Index."
    ]


@pytest.mark.parametrize("ending", ["commit", "rollback"])
@pytest.mark.parametrize("kind", ["session", "connection"])
def test_a_job_in_a_first_savepoint_follows_the_outer_transaction(own_engine, kind, ending):
    with Session(own_engine) if kind == "session" else own_engine.connect() as session:
        with session.begin_nested():
            session.execute(insert(Note))
            Index.dispatch()
        getattr(session, ending)()
    assert committed_jobs() == len(titles()) == (ending == "commit")


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("begin", ["BEGIN", "BEGIN IMMEDIATE"])
def test_a_dispatch_neither_waits_for_a_reading_transaction_nor_fails_its_next_write(own_engine, begin):
    event.listen(own_engine, "connect", lambda connection, _: setattr(connection, "isolation_level", None))
    event.listen(own_engine, "begin", lambda connection: connection.exec_driver_sql(begin))
    for writes in (True, False):
        with Session(own_engine) as session:
            session.scalar(select(Note.id))
            Index.dispatch()
            if writes:
                add_and_flush(session)
                session.commit()
    assert (committed_jobs(), titles()) == (2, ["a"])


@pytest.mark.parametrize("write", [insert(Note).values(title="new"), text("INSERT INTO notes VALUES (NULL, 'new', 0)")])
@pytest.mark.only("sqlite")
def test_a_dispatch_does_not_fail_the_write_of_code_that_is_still_reading_a_result(own_engine, write):
    names = [saved(Note(title=title)).title for title in "abcd"]
    with Session(own_engine) as session:
        read = []
        for title in session.scalars(text("SELECT title FROM notes WHERE id <= 4")):
            read.append(title)
            Index.dispatch()
            session.execute(write)
        session.commit()
    assert (read, committed_jobs(), titles()) == (names, 4, names + ["new"] * 4)


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("ending", ["commit", "rollback"])
@pytest.mark.parametrize("in_savepoint", [False, True])
@pytest.mark.parametrize("begins", ["statement", "driver"] if sys.version_info >= (3, 12) else ["statement"])
def test_our_own_writes_do_not_fail_the_write_of_a_transaction_that_has_read(own_engine, begins, in_savepoint, ending):
    if begins == "driver":
        event.listen(own_engine, "connect", lambda connection, _: setattr(connection, "autocommit", False))
    else:
        event.listen(own_engine, "connect", lambda connection, _: setattr(connection, "isolation_level", None))
        event.listen(own_engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    Cache.put("count", 0)
    with Session(own_engine) as session:
        with session.begin_nested() if in_savepoint else nullcontext():
            session.scalar(select(Note.id))
            Cache.put("key", "value"), Cache.increment("count"), Queue.pause("other")
            with Cache.lock("lock", 10):
                Cache.increment("count")
            assert in_another_thread(lambda: (Cache.get("key"), Cache.get("count"))) == ("value", 2)
            add_and_flush(session)
        getattr(session, ending)()
    assert (titles(), Cache.get("count"), Queue.is_paused("other")) == (["a"] * (ending == "commit"), 2, True)


def test_a_session_that_only_queries_sends_no_events(project, app, tables):
    """In a process of its own, since any listener on the Engine class turns them on for good."""
    script = """
        from sqlalchemy import create_engine, literal, select
        from sqlalchemy.orm import Session
        from artisan_py import DB, Queue
        from artisan_py.orm import internals

        Queue.size()
        with Session(create_engine(DB.engine().url)) as session:
            session.scalar(select(literal(1)))
            print(internals.has_events(session.connection()))
            session.connection().exec_driver_sql("DELETE FROM notes")
            print(internals.has_events(session.connection()))
    """
    assert project.python(textwrap.dedent(script)).stdout.split() == ["False", "True"]
