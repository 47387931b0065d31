"""Unusual models and sessions, whose jobs must also end as if each had committed for itself."""

import itertools
import sys

import pytest
from sqlalchemy import ARRAY, ForeignKey, PickleType, String, create_engine, event, inspect, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, column_property, mapped_column, relationship

from artisan_py import DB, Event, JobProcessing, Queue
from artisan_py.orm.job import grouping, plain_models
from tests.orm.job import test_grouping
from tests.orm.job.test_grouping import Do, DoAsync, Item, Stamped, column, failures, make_items, runs

commits, items = test_grouping.commits, test_grouping.items
pytestmark = pytest.mark.only("sqlite")
numbers = itertools.count(1)


class Base(DeclarativeBase):
    pass


class Entry(Base):
    __tablename__ = "entries"
    id: Mapped[int] = mapped_column(primary_key=True)
    note: Mapped[str | None]
    wallet_id: Mapped[int | None] = mapped_column(ForeignKey("wallets.id"))


class Wallet(Base):
    __tablename__ = "wallets"
    id: Mapped[int] = mapped_column(primary_key=True)
    note: Mapped[str | None]


class Card(Base):
    __tablename__ = "cards"
    id: Mapped[int] = mapped_column(primary_key=True)
    note: Mapped[str | None]
    wallet_id: Mapped[int | None] = mapped_column(ForeignKey("wallets.id"))
    wallet: Mapped[Wallet] = relationship()


class Ticket(Base):
    __tablename__ = "tickets"
    id: Mapped[int] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(default=lambda: next(numbers), onupdate=lambda: next(numbers))
    note: Mapped[str | None]


class Invoice(Base):
    __tablename__ = "invoices"
    id: Mapped[int] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(
        default=lambda: DB.session().scalar(text("UPDATE items SET count = count + 1 WHERE id = 1 RETURNING count"))
    )


class Page(Base):
    __tablename__ = "pages"
    id: Mapped[int] = mapped_column(primary_key=True)
    slug: Mapped[int] = mapped_column(default=lambda context: getattr(context, "current_parameters", {"id": 0})["id"])


def do(it, code):
    return Do(it, f"from {__name__} import *; {code}")


def execute(*statements):
    with DB.engine().begin() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


@pytest.fixture
def wallet(items):
    Base.metadata.create_all(DB.engine())
    with DB.transaction() as session:
        session.add(wallet := Wallet(id=1))
    return wallet


def test_a_default_that_only_the_database_knows_is_overridden_with_null(wallet, work, commits):
    execute("DROP TABLE entries", "CREATE TABLE entries (id INTEGER PRIMARY KEY, note DEFAULT 'x', wallet_id)")
    do(wallet, "session.add_all([Entry(), Entry(note=None)])").dispatch()
    work()
    assert (column(Entry.note), commits) == ([None, None], [1])


@pytest.mark.parametrize(
    ("added", "order", "grouped"),
    [
        ("Entry(wallet_id=1)", ["entries", "wallets"], [1]),
        ("Card(wallet_id=1)", ["wallets", "cards"], [1]),
        ("Ticket(), Entry()", ["entries", "tickets", "wallets"], [1]),
        ("Card(wallet_id=1), Entry()", ["entries", "wallets", "cards"], []),
    ],
)
def test_triggers_see_the_tables_in_the_order_of_a_flush(wallet, work, commits, monkeypatch, added, order, grouped):
    execute("CREATE TABLE seen (name)")
    for name in ("entries", "cards", "tickets", "wallets"):
        moment = "UPDATE" if name == "wallets" else "INSERT"
        execute(f"CREATE TRIGGER on_{name} AFTER {moment} ON {name} BEGIN INSERT INTO seen VALUES ('{name}'); END")
    for note in ("together", "alone"):
        do(wallet, f"it.note = {note!r}; session.add_all([{added}])").dispatch()
        work()
        monkeypatch.setattr(plain_models, "is_untouched", lambda session: False)
    with DB.engine().connect() as connection:
        assert (list(connection.scalars(text("SELECT name FROM seen"))), commits) == (order * 2, grouped)


def test_a_default_is_worked_out_once(wallet, work):
    first = next(numbers)
    do(wallet, "session.add_all([Ticket(), Ticket(note=func.lower('A'))])").dispatch()
    do(wallet, "session.add_all([Ticket(), Invoice()])").dispatch()
    work()
    assert sorted(column(Ticket.number)) == [first + 1, first + 2, first + 3]


def test_what_a_default_writes_through_the_jobs_session_is_kept(wallet, work):
    Queue.bulk([do(wallet, "session.add(Invoice())")] * 3)
    work()
    assert (column(Invoice.number), column(Item.count)[0]) == ([8, 9, 10], 10)


def test_a_default_that_takes_its_statement_gets_it(wallet, work):
    do(wallet, "session.add(Page(id=5))").dispatch()
    work()
    assert column(Page.slug) == [5]


def test_models_that_outlive_their_job_are_as_after_a_commit(wallet, work):
    do(wallet, "session.add(entry := Entry()); runs.append(entry)").dispatch()
    do(wallet, "it.note = 'new'; runs.append(it)").dispatch()
    work()
    assert (runs[1].id, inspect(runs[3]).modified) == (1, False)


@pytest.mark.parametrize("source", [{}, {"sessions": "app.db:Sessions"}])
def test_a_job_may_bind_its_session_to_another_database(project, boot, plain_url, work, tmp_path, source):
    project.write(
        "app/db.py",
        f"import sqlalchemy.orm\nSessions = sqlalchemy.orm.sessionmaker(sqlalchemy.create_engine({plain_url!r}))",
    )
    boot(**source)
    (item,), other = make_items(1), create_engine(f"sqlite:///{tmp_path / 'other.sqlite'}")
    Item.metadata.create_all(other)
    runs.append(other)
    Do(item, "session.bind = runs[0]; session.add(Item(id=2))").dispatch()
    work()
    with Session(other) as session:
        assert (column(Item.id), session.query(Item.id).all()) == ([1], [(2,)])
    other.dispose()


def test_a_connection_that_has_long_been_idle_is_replaced(items, work, commits, monkeypatch):
    opened, connect = [], grouping.Grouping._connect
    monkeypatch.setattr(grouping.Grouping, "_connect", lambda self: opened.append(1) or connect(self))
    monkeypatch.setattr(grouping, "LONGEST_IDLE", -1)
    Do(items[0], "it.count = 1").dispatch()
    work()
    assert (len(opened), commits) == (2, [1])


def test_a_hook_may_be_a_builtin(items, work):
    event.listen(DB.engine(), "commit", (heard := []).append)
    Do(items[0], "it.count = 1").dispatch()
    heard.clear()
    work()
    assert (column(Item.count)[0], failures(), bool(heard)) == (1, [], True)


def test_a_hook_that_comes_after_the_claim_sees_the_load(items, work, monkeypatch):
    def fetch_and_hook(self, claims):
        fetched = fetch(self, claims)
        event.listen(DB.engine(), "before_cursor_execute", lambda *details: heard.append(details[2]))
        return fetched

    heard, fetch = [], grouping.Grouping.fetch
    monkeypatch.setattr(grouping.Grouping, "fetch", fetch_and_hook)
    Do(items[0], "pass").dispatch()
    work()
    assert any("FROM items" in statement for statement in heard)


def test_a_job_sees_what_a_listener_of_its_start_has_committed(items, work, commits):
    def mark(event: JobProcessing):
        DB.session().execute(text("UPDATE items SET count = 100"))
        DB.session().commit()

    Event.listen(mark)
    Do(items[0], "it.count += 1").dispatch()
    work()
    assert column(Item.count)[0] == 101


class Late(Base):
    __tablename__ = "late"
    id: Mapped[int] = mapped_column(primary_key=True)


def doubled(number):
    return column_property(number * 2)


def test_an_attribute_that_is_mapped_later_is_loaded(wallet, work, commits):
    with DB.transaction() as session:
        session.add(late := Late(id=4))
    do(late, "type(it).double = doubled(type(it).id)").dispatch()
    Do(late, "runs.append(it.double)").dispatch()
    work()
    assert runs[-1] == 8


@pytest.mark.parametrize("kind", [ARRAY(Stamped), String().with_variant(Stamped, "sqlite"), PickleType])
def test_a_type_that_may_hide_the_applications_code_is_not_plain(kind):
    class Other(DeclarativeBase):
        pass

    class Holder(Other):
        __tablename__ = "holders"
        id: Mapped[int] = mapped_column(primary_key=True)
        value = mapped_column(kind)

    assert plain_models.plain(Holder) is None


def test_a_value_is_stored_as_it_was_when_its_job_ended(items, work, monkeypatch):
    def later(self, *arguments):
        runs[-1]["list"].append("later")
        return turn(self, *arguments)

    turn = grouping.Grouping.turn
    monkeypatch.setattr(grouping.Grouping, "turn", later)
    Do(items[0], "it.details = {'list': [1]}; runs.append(it.details)").dispatch()
    work()
    assert column(Item.details)[0] == {"list": [1]}


OWN_CODE = {
    "serializer": "engine = create_engine(URL, json_serializer=lambda value: hear() or '1')",
    "connect": "engine = create_engine(URL, poolclass=NullPool); event.listen(engine, 'connect', hear)",
    "get_bind": "engine = create_engine(URL); Kind.get_bind = lambda s, *_, **__: s._flushing and hear() or engine",
}


@pytest.mark.parametrize(("name", "kind"), [*((name, Do) for name in OWN_CODE), ("connect", DoAsync)])
def test_the_code_of_the_applications_engine_runs_in_the_jobs_context(project, boot, plain_url, work, name, kind):
    project.write(
        "app/db.py",
        f"""
        from sqlalchemy import NullPool, create_engine, event
        from sqlalchemy.orm import Session, sessionmaker
        from tests.orm.job.test_grouping import tenant
        URL, heard = {plain_url!r}, set()
        def hear(*_): heard.add(tenant.get())
        class Kind(Session): pass
        {OWN_CODE[name]}
        Sessions = sessionmaker(engine, class_=Kind)
        """,
    )
    boot(sessions="app.db:Sessions")
    kind(make_items(1)[0], "it.details = {'a': 1}").dispatch()
    work()
    assert "tenant 1" in sys.modules["app.db"].heard


def test_flasks_teardown_comes_after_the_commit(project, boot, plain_url, work):
    project.write(
        "app/web.py",
        f"""
        from flask import Flask, g
        from flask_sqlalchemy import SQLAlchemy
        app, seen = Flask(__name__), []
        app.config["SQLALCHEMY_DATABASE_URI"] = {plain_url!r}
        db = SQLAlchemy(app)

        @app.teardown_appcontext
        def announce(error):
            if g.get("changed"):
                with db.engine.connect() as connection:
                    seen.append(connection.scalar(db.text("SELECT count FROM items")))
        """,
    )
    boot(flask="app.web:app")
    Do(make_items(1)[0], "import flask; it.count = flask.g.changed = 1").dispatch()
    work()
    assert sys.modules["app.web"].seen == [1]
