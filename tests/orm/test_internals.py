"""The private attributes that we use still mean what we take them to mean."""

import asyncio
import concurrent.futures
import re
import subprocess
import sys
import threading
from pathlib import Path

import aiosqlite
import anyio
import pytest
from asgiref.sync import async_to_sync
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import (
    ARRAY,
    JSON,
    Column,
    Connection,
    MetaData,
    NullPool,
    String,
    Table,
    create_engine,
    event,
    inspect,
    select,
    text,
)
from sqlalchemy.exc import ArgumentError, InvalidRequestError
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.ext.asyncio import result as async_result
from sqlalchemy.orm import Session

from artisan_py import bridge
from artisan_py.orm import internals
from artisan_py.orm.caller import awaiting
from tests.support.models import Base, Comment, Note


@pytest.fixture
def session(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path / 'data.sqlite'}")
    Base.metadata.create_all(engine)
    with Session(engine) as session:
        yield session
    engine.dispose()


def test_only_a_model_has_a_state():
    note = Note()
    assert (internals.state_of(note), internals.state_of(Note), internals.state_of("text")) == (
        inspect(note),
        None,
        None,
    )


def test_a_session_shows_its_connections_and_savepoints(session):
    connection = session.connection()
    assert session in internals.all_sessions()
    assert internals.connections_of(session.get_transaction()) == {connection}
    with connection.begin_nested(), connection.begin_nested():
        assert internals.savepoint_names(connection) == ["sa_savepoint_1", "sa_savepoint_2"]


def test_autocommit_is_seen_on_the_engine_and_on_the_connection():
    with create_engine("sqlite://", isolation_level="AUTOCOMMIT").connect() as connection:
        assert internals.is_set_to_autocommit(connection)
        assert not internals.is_set_to_autocommit(connection.execution_options(isolation_level="SERIALIZABLE"))
    with create_engine("sqlite://").connect() as connection:
        assert not internals.is_set_to_autocommit(connection)
        assert internals.is_set_to_autocommit(connection.execution_options(isolation_level="AUTOCOMMIT"))


def test_a_locking_read_is_told_from_a_plain_one():
    assert (internals.locks_rows(select(Note).with_for_update()), internals.locks_rows(select(Note))) == (True, False)


def test_a_flush_that_has_done_its_work_can_be_followed_by_another(session):
    seen = []

    @event.listens_for(session, "after_flush_postexec", once=True)
    def flush_again(session, context):
        seen.append(internals.is_flushing(session))
        session.add(second := Note(title="second"))
        with internals.free_to_flush(session):
            session.flush()
        seen.append(second.id)

    session.add(Note(title="first"))
    session.flush()
    assert (seen, internals.is_flushing(session)) == ([True, 2], False)


def test_a_session_can_be_used_after_the_transaction_of_its_block(session):
    with session.begin():
        session.commit()
        with pytest.raises(InvalidRequestError):
            session.scalar(text("SELECT 1"))
        with internals.outside_its_block(session):
            assert session.scalar(text("SELECT 1")) == 1


@pytest.mark.parametrize("keeps_connections", [True, False])
@pytest.mark.parametrize("options", [{}, {"logging_token": "ours"}])
def test_a_twin_engine_has_the_listeners_and_options_but_not_the_connections(session, keeps_connections, options):
    engine, opened = session.bind.execution_options(**options) if options else session.bind, []
    event.listen(engine, "connect", lambda *_: opened.append(1))
    twin = internals.with_new_pool(engine, keeps_connections=keeps_connections)
    with twin.connect() as connection:
        assert (opened, dict(connection.get_execution_options())) == ([1], options)
    assert (twin.pool is engine.pool, isinstance(twin.pool, NullPool)) == (False, not keeps_connections)


def test_a_creator_of_the_applications_is_told_from_the_usual_one():
    listened = create_engine("sqlite://")
    event.listen(listened, "do_connect", lambda *_: None)
    engines = [create_engine("sqlite://"), create_engine("sqlite://", creator=lambda: None), listened]
    assert list(map(internals.has_own_creator, engines)) == [False, True, True]


def test_an_exempt_table_keeps_its_schema_under_a_map():
    table = Table("jobs", MetaData(), Column("id"), schema="ours")
    options = {"schema_translate_map": {"ours": "tenant"}, "render_schema_translate": True}
    assert "tenant.jobs" in str(select(table).compile(**options))
    internals.exempt_from_schema_maps(table)
    assert "tenant" not in str(select(table).compile(**options))


def test_the_hook_for_async_results_has_the_name_that_sqlalchemy_calls():
    cursor = type("Cursor", (), {})
    internals.fit_for_async_results(cursor)
    [name] = [name for name in vars(cursor) if not name.startswith("__")]
    assert asyncio.run(getattr(cursor(), name)()) is None
    assert set(re.findall(r"cursor\.(_\w+)\(", Path(async_result.__file__).read_text())) <= {name}


@pytest.mark.only("postgres")
@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "pg8000", "asyncpg"])
def test_each_driver_tells_of_its_transaction_and_some_of_their_login(url_for, driver):
    def check():
        engine = create_engine(url_for(driver), poolclass=NullPool)
        with engine.connect() as connection:
            raw = connection.connection.driver_connection
            assert not internals.is_in_transaction(raw)
            connection.execute(text("SELECT 1"))
            assert internals.is_in_transaction(raw)
            if not driver.startswith("psycopg"):
                given, address, _ = internals.login_of(raw)
                assert (given["user"], address[1]) == (engine.url.username, engine.url.port or 5432)

    asyncio.run(bridge.run_async(check))


def test_a_session_can_be_moved_from_a_connection_to_an_engine(session):
    with session.bind.connect() as connection, Session(connection) as bound:
        connection.begin()
        bound.begin_nested()
        assert bound.connection() is connection
        transactions = internals.transactions_of(bound)
        for transaction in transactions:
            internals.forget_connection(transaction, connection)
            internals.choose_binds(transaction, lambda bind: bind.engine)
        assert len(transactions) == 2 and bound.connection() is bound.connection() is not connection
        bound.rollback()
        assert connection.in_transaction()


def test_flasks_engines_are_found_without_a_context():
    app = Flask("shop")
    app.config["SQLALCHEMY_DATABASE_URI"] = "sqlite://"
    db = SQLAlchemy(app)
    found = internals.flask_engines(db)
    with app.app_context():
        assert found == {app: {None: db.engine}}


def test_a_listener_can_tell_who_began_or_ended_a_transaction(session):
    engine, seen = session.bind, []
    event.listen(engine, "begin", lambda connection: seen.append(("begun", internals.is_begun_by_application())))
    event.listen(engine, "rollback", lambda connection: seen.append(("closed", internals.is_being_closed())))
    with engine.connect() as connection:
        connection.execute(select(1))
        assert not internals.is_in_its_block(connection)
        connection.rollback()
        with connection.begin():
            assert internals.is_in_its_block(connection)
        connection.execute(select(1))
    session.execute(select(1))
    assert [what for what, is_so in seen if is_so] == ["begun", "closed"]
    assert [is_so for _, is_so in seen] == [False, False, True, False, True, False]


def test_a_listener_can_tell_that_a_savepoint_began_the_transaction(session):
    seen = []
    event.listen(session, "after_transaction_create", lambda *_: seen.append(internals.is_begun_for_savepoint()))
    for begin in (session.begin, session.begin_nested):
        begin()
        session.rollback()
    assert seen[:2] == [False, True]


def test_changes_that_are_put_off_outlast_a_savepoints_rollback(session):
    session.add(old := Note(title="old"))
    session.commit()
    put_off = []
    internals.intercept_changes(session, put_off.append)
    savepoint = session.begin_nested()
    old.title = "changed"
    session.add(Note(title="new"))
    session.flush()
    savepoint.rollback()
    assert session.scalars(select(Note.title)).all() == ["old"]
    for change in put_off:
        change()
    assert session.scalars(select(Note.title).order_by(Note.id)).all() == ["changed", "new"]


def test_a_task_is_seen_to_wait_for_another():
    async def check():
        async def wait(*tasks):
            await (asyncio.gather(*tasks) if len(tasks) > 1 else tasks[0])

        one, two, other = (asyncio.create_task(asyncio.Event().wait()) for _ in range(3))
        direct, gathering = asyncio.create_task(wait(one)), asyncio.create_task(wait(one, two))
        await asyncio.sleep(0)
        return [awaiting.awaits(waiter, task) for waiter in (direct, gathering) for task in (one, two, other)]

    assert asyncio.run(check()) == [True, False, False, True, True, False]


def test_each_way_of_waiting_shows_who_waits():
    async def in_group(make, start):
        async with make() as group:
            start(group)

    async def check():
        loop, work = asyncio.get_running_loop(), concurrent.futures.Future()
        tasks = []

        async def child():
            tasks.append(asyncio.current_task())
            await loop.create_future()

        async def completed():
            for one in asyncio.as_completed([asyncio.create_task(child())]):
                await one

        for waiter in (
            in_group(asyncio.TaskGroup, lambda group: group.create_task(child())),
            in_group(anyio.create_task_group, lambda group: group.start_soon(child)),
            completed(),
        ):
            tasks[:] = [asyncio.create_task(waiter)]
            while len(tasks) < 2:
                await asyncio.sleep(0)
            assert tasks[0] in awaiting.waiting_for(tasks[1])
            assert internals.callbacks_of(internals.future_awaited_by(tasks[1]))[0][0].__self__ is tasks[1]
        work.add_done_callback(print)
        assert internals.thread_callbacks_of(work) == [print]

    asyncio.run(check())


def test_our_hooks_see_a_connection_that_sends_no_events_until_they_are_turned_on():
    code = """if True:
        from sqlalchemy import create_engine
        from sqlalchemy.orm import Session
        from artisan_py.orm import internals

        internals.after_each_connect(lambda connection: print("connect"))
        internals.before_each_begin(lambda connection, is_for_session: print(is_for_session))
        internals.listen_quietly("commit")(lambda connection: print("commit"))
        connection = create_engine("sqlite://").connect()
        with Session(connection) as session, session.begin():
            session.connection()
        assert not internals.has_events(connection)
        internals.turn_events_on(connection)
        connection.begin().commit()
    """
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == ["connect", "True", "False", "commit"]


def test_a_pool_for_any_loop_is_taken_for_an_async_one():
    create_async_engine("sqlite+aiosqlite://", poolclass=internals.AnyLoopPool)
    with pytest.raises(ArgumentError):
        create_engine("sqlite://", poolclass=internals.AnyLoopPool)


def test_a_loop_that_asgiref_runs_names_the_thread_that_waits_for_it():
    async def waiting():
        return internals.thread_waiting_for(asyncio.get_running_loop())

    assert (async_to_sync(waiting)(), asyncio.run(waiting())) == (threading.get_ident(), None)


def test_no_other_file_uses_them():
    home = Path(internals.__file__)
    private = set(re.findall(r'(?<=[."])_[a-z][a-z_]*', home.read_text())) - {"_connections", "_getframe"}
    others = [file for file in home.parents[1].rglob("*.py") if file != home]
    pattern = re.compile(rf'(?<!self)[."]({"|".join(private)})\b')
    assert len(private) > 5
    assert [(file.name, name) for file in others for name in pattern.findall(file.read_text())] == []


def test_only_calls_that_can_wait_go_to_aiosqlites_thread_unless_one_may_still_be_running():
    async def main():
        async with aiosqlite.connect(":memory:", isolation_level=None, check_same_thread=False) as driver:
            trips, usual, may_end = [], driver._execute, threading.Event()
            await driver.create_function("stall", 0, may_end.wait)
            driver._execute = lambda function, *args: (trips.append(function.__name__), usual(function, *args))[1]
            internals.spare_idle_trips(driver)
            cursor = await driver.cursor()
            await cursor.execute("BEGIN")
            for call in (cursor.close, driver.commit, driver.rollback):
                await call()
            assert trips == ["execute", "commit"]
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(driver.execute("SELECT stall()"), 0.01)
            may_end.set()
            await driver.rollback()
            await driver.rollback()
            assert trips[2:] == ["execute", "rollback"]

    asyncio.run(main())


def test_a_model_can_be_given_to_a_session_as_if_it_were_loaded(session):
    session.add(Note(id=1, title="a"))
    session.commit()
    session.close()
    note = internals.as_if_loaded(session, inspect(Note), (1,), {"id": 1, "title": "a", "views": 0}.items())
    assert inspect(note).persistent
    assert not session.in_transaction()
    assert session.get(Note, 1) is note
    assert note.comments == []
    note.title = "b"
    session.add(added := Note())
    assert internals.pending_states(session) == ([inspect(note)], [inspect(added)], False)
    session.commit()
    assert note.title == "b"
    session.delete(note)
    assert internals.pending_states(session) == ([], [], True)


def test_what_a_flush_would_do_can_be_told_and_done_in_its_place(session):
    assert internals.by_name([inspect(Note), inspect(Comment)]) == [inspect(Comment), inspect(Note)]
    assert internals.inserted_as_null(inspect(Comment), Comment.__table__) == ["note_id"]
    session.add_all([Note(), Note(title="a")])
    assert not internals.are_new_models_kept(session)
    session.add(note := Note())
    assert internals.are_new_models_kept(session)
    with internals.as_if_flushing(session):
        assert session.scalars(select(Note)).all() == []
    session.commit()
    note.title = "b"
    internals.close_as_if_committed(session)
    assert (note.title, inspect(note).modified, inspect(note).detached) == ("b", False, True)


def test_the_applications_code_is_found_in_defaults_types_and_dialects():
    defaults = [Column("a", default=given).default for given in (None, 1, dict, lambda: 1, lambda context: 1)]
    assert list(map(internals.takes_its_statement, defaults)) == [False] * 4 + [True]
    kind = ARRAY(String).with_variant(JSON, "sqlite")
    assert list(map(type, internals.types_in(kind))) == [ARRAY, JSON, String]
    engines = [
        create_engine("sqlite://", **given) for given in ({}, {"json_serializer": str}, {"json_deserializer": str})
    ]
    assert [internals.has_own_json(engine.dialect) for engine in engines] == [False, True, True]


def test_our_hook_follows_the_applications_and_stays_with_its_session(session):
    heard = []
    event.listen(type(session), "before_commit", theirs := lambda _: heard.append("theirs"))
    internals.listen_before_commit(session, lambda _: heard.append("ours"))
    session.commit()
    event.remove(type(session), "before_commit", theirs)
    Session(session.bind).commit()
    assert heard == ["theirs", "ours"]


def test_a_connection_can_do_without_its_engines_listeners(session):
    event.listen(session.bind, "before_cursor_execute", lambda *_: pytest.fail("heard"))
    with internals.without_listeners(Connection, session.bind) as connection:
        assert connection.scalar(text("SELECT 1")) == 1


def test_the_state_of_the_listeners_changes_with_any_that_is_added(session):
    event.listen(session.bind, "commit", first := lambda _: None)
    before = internals.state_of_listeners()
    assert internals.state_of_listeners()[1] == before[1]
    event.remove(session.bind, "commit", first)
    event.listen(session, "before_flush", lambda *_: None)
    assert internals.state_of_listeners() != before
