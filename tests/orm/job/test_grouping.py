"""A worker loads and stores the models of many jobs together, and no job can tell."""

import enum
import itertools
import uuid
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from sqlalchemy import JSON, ForeignKey, Numeric, String, TypeDecorator, event, func, select, text, update
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

from artisan_py import DB, Event, Job, JobProcessed, Queue, WithoutOverlapping
from artisan_py.orm import models
from artisan_py.orm.job import grouping, plain_models
from tests.support.waiting import in_another_thread, wait_until

tenant = ContextVar("tenant", default="nobody")
runs = []
MANY = "--concurrency=20"


class Base(DeclarativeBase):
    pass


class Colour(enum.Enum):
    RED, BLUE = "r", "b"


class Item(Base):
    __tablename__ = "items"
    id: Mapped[int] = mapped_column(primary_key=True)
    label: Mapped[str | None] = mapped_column("the label", unique=True)
    count: Mapped[int] = mapped_column(server_default="7")
    colour: Mapped[Colour] = mapped_column(default=Colour.RED)
    details: Mapped[dict | None] = mapped_column(JSON)
    author: Mapped[str] = mapped_column(default=lambda: tenant.get())
    editor: Mapped[str | None] = mapped_column(onupdate=lambda: tenant.get())
    edited_at: Mapped[datetime | None] = mapped_column(onupdate=func.now())
    parts: Mapped[list["Part"]] = relationship()


class Part(Base):
    __tablename__ = "parts"
    id: Mapped[uuid.UUID] = mapped_column(primary_key=True, default=uuid.uuid4)
    item_id: Mapped[int] = mapped_column(ForeignKey("items.id", deferrable=True, initially="DEFERRED"))


class Stamped(TypeDecorator):
    impl, cache_ok = String, True

    def process_bind_param(self, value, dialect):
        return f"{value} by {tenant.get()}"


class Letter(Base):
    __tablename__ = "letters"
    id: Mapped[int] = mapped_column(primary_key=True)
    body: Mapped[str] = mapped_column(Stamped)


class Draft(Base):
    __tablename__ = "drafts"
    id: Mapped[int] = mapped_column(primary_key=True)
    body: Mapped[str] = mapped_column(default=lambda context: f"draft {context.get_current_parameters()['id']}")
    version: Mapped[int] = mapped_column()
    __mapper_args__ = {"version_id_col": version}  # noqa: RUF012


class Sample(Base):
    __tablename__ = "samples 100%"
    id: Mapped[uuid.UUID] = mapped_column(primary_key=True, default=uuid.uuid4)
    price: Mapped[Decimal | None] = mapped_column(Numeric(8, 2))
    weight: Mapped[float | None]
    at: Mapped[datetime | None]
    day: Mapped[date | None]
    lasts: Mapped[timedelta | None]
    is_set: Mapped[bool | None]
    raw: Mapped[bytes | None]
    colour: Mapped[Colour | None]
    details: Mapped[list | None] = mapped_column(JSON)


@dataclass
class Do(Job):
    it: object
    code: str

    def handle(self, session: Session):
        runs.append(self.it.id)
        tenant.set(f"tenant {self.it.id}")
        exec(self.code, globals(), {"it": self.it, "session": session, "job": self})


class DoAsync(Do):
    async def handle(self):
        Do.handle(self, DB.session())


def make_items(count):
    Base.metadata.create_all(DB.engine())
    runs.clear()
    with DB.transaction() as session:
        session.add_all(items := [Item(id=number + 1, label=f"item {number + 1}") for number in range(count)])
    return items


@pytest.fixture
def items(app):
    return make_items(20)


def column(attribute):
    with DB.session() as session:
        return list(session.scalars(select(attribute).order_by(attribute.class_.id)))


def failures():
    with DB.engine().connect() as connection:
        return [name.rpartition(".")[2] for name in connection.scalars(text("SELECT exception FROM failed_jobs"))]


@pytest.fixture
def commits(monkeypatch):
    """How many jobs each shared commit has stored. 0 is one that failed."""
    sizes, turn = [], grouping.Grouping.turn

    def counted(self, finished, queues, room, data):
        sizes.append(len(data.writers) if (taken := turn(self, finished, queues, room, data)) else 0)
        return taken

    monkeypatch.setattr(grouping.Grouping, "turn", counted)
    monkeypatch.setattr(grouping, "FRESH_FOR", 600)
    return sizes


@pytest.mark.parametrize(("job", "flags"), [(Do, ""), (Do, MANY), (DoAsync, MANY)])
def test_jobs_that_change_their_model_take_no_connection_of_their_own(items, work, commits, monkeypatch, job, flags):
    monkeypatch.setattr(models, "load", lambda *_: pytest.fail("loaded alone"))
    Queue.bulk(job(item, "it.count += it.id") for item in items)
    work(flags)
    assert column(Item.count) == [7 + item.id for item in items]
    assert column(Item.editor) == [f"tenant {item.id}" for item in items]
    assert (sum(commits), Queue.size()) == (20, 0)


class Keeping(Do):
    keep_result = 60


@pytest.mark.parametrize(("job", "code"), [(Keeping, ""), (Do, "job.progress(1)"), (Do, "assert job.attempts() == 2")])
def test_a_change_is_stored_with_an_outcome_of_several_statements_when_no_claim_follows(
    items, work, commits, job, code
):
    Event.listen(JobProcessed, lambda event: None)  # Its slot stays taken, so the turn claims nothing.
    job_id = job(items[0], f"it.count = 1; {code}").dispatch()
    work("--tries=2")
    assert (Queue.find(job_id).state, column(Item.count)[0], commits) == ("done", 1, [1])


CHANGES = [
    "pass",
    "it.count = it.count",
    "it.label = None; it.colour = Colour.BLUE",
    "it.details = {'a': [it.id]}",
    "it.details = None",
    "it.editor = 'given'",
    "it.count = Item.count + 1",
    "it.id += 100",
    "del it.label",
    "session.delete(it)",
    "it.parts.append(Part(id=uuid.UUID(int=it.id)))",
    "it.count = 1; session.add(Part(id=uuid.UUID(int=it.id), item_id=it.id))",
    "session.add(Part(id=uuid.UUID(int=it.id), item_id=it.id + 100)); session.add(Item(id=it.id + 100))",
    "session.add_all([Item(id=it.id + 100, details=None, count=None), Item(id=it.id + 200, label=str(it.id))])",
    "session.add(Letter(id=it.id, body='hello'))",
    "session.add(Draft(id=it.id))",
    "it.count = 1; session.rollback(); it.label = None",
    "it.count = 1; session.commit(); it.label = None",
    "it.count = 1; session.expunge(it)",
    "it.count = 1; job.release(600)",
    "it.count = 1; job.fail('no')",
    "it.count = 1; raise ValueError",
]


@pytest.mark.parametrize("flags", ["", MANY])
def test_the_rows_are_those_that_each_jobs_own_session_would_write(app, work, commits, monkeypatch, flags):
    def rows():
        items = make_items(2 * len(CHANGES))
        Queue.bulk(map(Do, items, itertools.cycle(CHANGES)))
        work(flags)
        with DB.engine().begin() as connection:
            edited = connection.execute(text("SELECT id FROM items WHERE edited_at IS NOT NULL ORDER BY 1")).all()
            connection.execute(text("UPDATE items SET edited_at = NULL"))
            nulls = connection.execute(text("SELECT id FROM items WHERE details IS NULL ORDER BY 1")).all()
            found = [connection.execute(select(one).order_by(one.c.id)).all() for one in Base.metadata.sorted_tables]
        Base.metadata.drop_all(DB.engine())
        return found, edited, nulls

    together = rows()
    assert sum(commits) >= 12
    monkeypatch.setattr(plain_models, "is_untouched", lambda session: False)
    assert rows() == together


VALUES = {"price": Decimal("1.50"), "weight": 2, "at": datetime(2030, 1, 2, 3, tzinfo=timezone(timedelta(hours=2)))}
VALUES |= {"day": date(2030, 1, 2), "lasts": timedelta(1), "is_set": True, "raw": b"\0", "colour": Colour.BLUE}
VALUES |= {"details": [{"a": None}]}


def test_values_of_every_type_are_stored_and_loaded_as_a_session_does_it(items, work, commits):
    with DB.transaction() as session:
        session.add_all([ours := Sample(), theirs := Sample(**VALUES)])
    Do(ours, "for name in VALUES: setattr(it, name, VALUES[name])").dispatch()
    Do(ours, "runs.append(it)").dispatch()
    work()
    with DB.session() as session:
        expected = session.get(Sample, theirs.id)
        for name in VALUES:
            assert repr(getattr(runs[-1], name)) == repr(getattr(expected, name))
    assert commits == [1]


@pytest.mark.parametrize("job", [Do, DoAsync])
def test_a_change_that_is_refused_fails_only_its_own_job_and_no_job_runs_again(items, work, job):
    Queue.bulk(job(item, "it.label = 'item 1'" if item.id == 5 else "it.count = 1") for item in items)
    work(MANY)
    assert failures() == ["IntegrityError"]
    assert column(Item.count) == [1] * 4 + [7] + [1] * 15
    assert sorted(runs) == list(range(1, 21))


@pytest.mark.only("postgres")
def test_so_does_one_that_only_the_commit_refuses(items, work):
    Queue.bulk(Do(item, f"session.add(Part(item_id={item.id * (item.id != 5)}))") for item in items)
    assert work(MANY).count("FAIL") == 1
    assert sorted(column(Part.item_id)) == [item.id for item in items if item.id != 5]
    assert len(runs) == 20


def behind_the_job(statement):
    def execute():
        with DB.engine().begin() as connection:
            connection.execute(statement)

    in_another_thread(execute)


def test_a_job_whose_row_was_deleted_meanwhile_fails(items, work):
    Do(items[0], "it.count = 1; behind_the_job(text('DELETE FROM items'))").dispatch()
    work()
    assert failures() == ["StaleDataError"]


def test_a_job_that_was_taken_over_meanwhile_writes_nothing(items, work):
    Do(items[0], "it.count = 1; behind_the_job(text('DELETE FROM jobs'))").dispatch()
    work()
    assert (runs, column(Item.count)[0]) == ([1], 7)


@pytest.mark.only("postgres")
def test_a_locked_row_holds_up_only_its_own_job(items, work):
    with DB.engine().connect() as holder:
        holder.execute(update(Item).where(Item.id == 1).values(label="held"))
        Queue.bulk([Do(item, "it.count = 1") for item in items], detached=True)

        def let_go(event: JobProcessed):
            if column(Item.count)[1:] == [1] * 19:
                holder.commit()

        Event.listen(let_go)
        work(MANY)
    wait_until(lambda: column(Item.count) == [1] * 20)
    assert (len(runs), column(Item.label)[0]) == (20, "held")


@dataclass
class Count(Job):
    it: Item

    def middleware(self):
        return [WithoutOverlapping(self.it.id)]

    async def handle(self):
        self.it.count += 1


def test_a_job_with_a_key_sees_what_the_one_before_it_stored(items, work, commits):
    Queue.bulk(map(Count, items[:4] * 10))
    work(MANY)
    assert (column(Item.count)[:5], sum(commits)) == ([17] * 4 + [7], 40)


def test_a_commit_whose_reply_is_lost_stores_each_change_once_and_strands_no_job(items, work, monkeypatch):
    def lost(self, *arguments):
        turn(self, *arguments)

    turn = grouping.Grouping.turn
    monkeypatch.setattr(grouping.Grouping, "turn", lost)
    Queue.bulk(Do(item, "session.add(Part(item_id=it.id))") for item in items)
    work("--concurrency=4")
    assert sorted(column(Part.item_id)) == sorted(runs) == list(range(1, 21))
    assert (Queue.size(), failures()) == (0, [])


def test_two_jobs_of_one_row_share_no_value(items, work):
    behind_the_job(update(Item).values(details={"seen": []}))
    Queue.bulk([DoAsync(items[0], "it.details['seen'].append(1); assert it.details == {'seen': [1]}")] * 3)
    assert work(MANY).count("DONE") == 3


HOOKS = [
    (lambda: Session, name) for name in ("before_flush", "after_flush", "before_commit", "after_commit", "after_begin")
]
HOOKS += [(lambda: Item, "before_update"), (lambda: Item, "after_update"), (lambda: DB.engine(), "commit")]
HOOKS += [(lambda: DB.engine(), "before_cursor_execute"), (lambda: DB.engine(), "checkout")]


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(("target", "name"), HOOKS)
def test_a_hook_of_the_applications_sees_each_job_in_its_context(items, work, target, name):
    heard = set()
    Queue.bulk(Do(item, "it.count = 1") for item in items[:3])
    event.listen(target(), name, hook := lambda *_: heard.add(tenant.get()))
    try:
        work(MANY)
    finally:
        event.remove(target(), name, hook)
    assert heard >= {"tenant 1", "tenant 2", "tenant 3"}


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(("target", "name"), [(Session, "do_orm_execute"), (Item, "load")])
def test_a_hook_of_the_applications_sees_each_load(items, work, target, name):
    heard = []
    Queue.bulk(Do(item, "pass") for item in items[:3])
    event.listen(target, name, hook := lambda *_: heard.append(name))
    try:
        work(MANY)
    finally:
        event.remove(target, name, hook)
    assert len(heard) == 3


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_the_applications_own_engine_is_the_one_that_loads_and_stores(
    project, boot, url_for, dialect, work, commits, kind
):
    drivers = {"plain": ("pysqlite", "psycopg2"), "async": ("aiosqlite", "asyncpg")}[kind]
    factory = {"plain": "create_engine", "async": "create_async_engine"}[kind]
    project.write(
        "app/db.py",
        f"""
        from sqlalchemy import create_engine
        from sqlalchemy.ext.asyncio import create_async_engine
        engine = {factory}({url_for(drivers[dialect != "sqlite"])!r}, pool_size=1, max_overflow=0)
        """,
    )
    boot(sessions="app.db:engine")
    items = make_items(20)
    Queue.bulk((Do, DoAsync)[item.id % 2](item, "it.count = -it.id") for item in items)
    work(MANY)
    assert (column(Item.count), sum(commits)) == (list(range(-1, -21, -1)), 20)


def test_an_async_listener_does_not_make_the_worker_take_from_the_applications_pool(
    project, boot, url_for, dialect, work, commits
):
    async def listener(event): ...

    url = url_for("pysqlite" if dialect == "sqlite" else "psycopg")
    project.write("app/db.py", f"import sqlalchemy\nengine = sqlalchemy.create_engine({url!r})")
    boot(sessions="app.db:engine")
    items = make_items(2)
    Event.listen(JobProcessed, listener)
    for item in items:
        Do(item, "it.count = -DB.engine().pool.checkedout()").dispatch()
        work()
    assert (column(Item.count), commits) == ([0, 0], [1, 1])


@pytest.mark.only("sqlite")
def test_a_hook_that_one_job_puts_on_its_own_session_is_heard(items, work):
    hook = "; event.listen(session, 'after_flush', lambda *_: runs.append('flushed'))"
    Queue.bulk(DoAsync(item, "it.count = 1" + hook * (item.id == 10)) for item in items)
    work(MANY)
    assert (runs.count("flushed"), column(Item.count)) == (1, [1] * 20)
