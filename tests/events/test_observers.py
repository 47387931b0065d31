import asyncio
import sys
import textwrap
from contextlib import closing

import pytest
from sqlalchemy import JSON, ForeignKey, update
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.ext.mutable import MutableDict
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

from artisan_py import DB, Application, Artisan, DiscoveryError, Event, Queue

sqlite = pytest.mark.only("sqlite")
seen = []


class Base(DeclarativeBase):
    pass


class Page(Base):
    __tablename__ = "pages"
    __mapper_args__ = {"polymorphic_on": "kind", "polymorphic_identity": "page"}  # noqa: RUF012
    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str] = mapped_column()
    title: Mapped[str] = mapped_column(default="")
    body: Mapped[str] = mapped_column(default="text", deferred=True)
    views: Mapped[int] = mapped_column(default=0)
    tags = mapped_column(MutableDict.as_mutable(JSON), default=dict)
    lines: Mapped[list["Line"]] = relationship(cascade="all, delete-orphan")


class Post(Page):
    __tablename__ = "posts"
    __mapper_args__ = {"polymorphic_identity": "post"}  # noqa: RUF012
    id: Mapped[int] = mapped_column(ForeignKey("pages.id"), primary_key=True)
    slug: Mapped[str] = mapped_column(default="")


class Line(Base):
    __tablename__ = "lines"
    id: Mapped[int] = mapped_column(primary_key=True)
    page_id: Mapped[int | None] = mapped_column(ForeignKey("pages.id"))


ALL_THREE = """
    def created(self, page: Page | Post):
        seen.append(("created", page.id))

    def updated(self, page: Page, changes: Changes):
        seen.append(("updated", changes))

    def deleted(self, page: Page):
        seen.append(("deleted", page.id, page.title, page.body))
"""


@pytest.fixture
def observe(project, boot, monkeypatch):
    monkeypatch.setitem(sys.modules, "observed", sys.modules[__name__])
    seen.clear()

    def observe(body, bases="Observer", **settings):
        head = "from artisan_py import *\nfrom observed import Line, Page, Post, Session, seen\n"
        body = textwrap.indent(textwrap.dedent(body), "    ")
        project.write("app/observers/pages.py", f"{head}class PageObserver({bases}):\n{body}")
        app = boot(**settings)
        Base.metadata.create_all(DB.engine())
        return app

    return observe


def add(model):
    with DB.transaction() as session:
        session.add(model)
    return model


@pytest.mark.parametrize("how", ["at once", "queued", "sync"])
def test_a_models_life_arrives_with_what_changed(observe, work, how):
    bases = "Observer" if how == "at once" else "Observer, ShouldQueue"
    observe(ALL_THREE, bases, queue_connection="sync" if how == "sync" else "database")
    with DB.session() as session:
        session.add(post := Post(title="a"))
        session.commit()
        work()
        post.tags["x"] = 1
        post.title, post.slug, post.views = "b", "b", Page.views + 1
        session.commit()
        work()
        session.delete(post)
        session.commit()
        work()
    changes = {"title": ("a", "b"), "slug": ("", "b"), "views": (0, 1), "tags": ({}, {"x": 1})}
    assert seen == [("created", 1), ("updated", changes), ("deleted", 1, "b", "text")]


def test_an_update_that_changes_no_column_and_a_bulk_statement_raise_nothing(observe):
    observe(ALL_THREE)
    with DB.session() as session:
        session.add(page := Page(title="a"))
        session.commit()
        page.title = "a"  # Expired, so SQLAlchemy does send an UPDATE.
        session.commit()
        page.title = page.title
        page.lines.append(Line())
        session.execute(update(Page).values(views=5))
        session.commit()
    assert seen == [("created", 1)]


def test_a_queued_observer_exists_exactly_when_its_change_does(observe):
    observe(ALL_THREE, "Observer, ShouldQueue")
    with DB.session() as session:
        session.add(Page())
        session.flush()
        session.rollback()
        session.add(Page())
        with pytest.raises(KeyError), session.begin_nested():
            session.add(Page())
            session.flush()
            raise KeyError
        session.commit()
    assert Queue.size() == 1


def test_an_after_commit_observer_hears_only_of_what_was_committed(observe):
    observe(ALL_THREE, "Observer, ShouldHandleEventsAfterCommit")
    with DB.transaction() as session:
        session.add(Page(id=1))
        with pytest.raises(KeyError), DB.transaction():
            session.add(Page(id=2))
            session.flush()
            raise KeyError
        assert seen == []
    assert seen == [("created", 1)]


def test_an_observer_may_change_add_and_flush_in_the_same_transaction(observe):
    observe("""
        def created(self, page: Page, session: Session):
            page.title = "set"
            with DB.transaction():
                session.add(line := Line(page_id=page.id))
            seen.append(line.id)

        def updated(self, page: Page, session: Session):
            seen.append(page.title)
            session.add(Line(page_id=page.id))
    """)
    add(Page())
    with DB.session() as session:
        assert (seen, len(session.get(Page, 1).lines)) == (["set", 2], 2)


def test_an_observers_error_takes_the_change_with_it(observe):
    observe("def created(self, page: Page): raise KeyError")
    with pytest.raises(KeyError):
        add(Page())
    with DB.session() as session:
        assert session.get(Page, 1) is None


@sqlite
def test_an_orphan_counts_as_deleted(observe):
    observe("def deleted(self, line: Line): seen.append(line.id)")
    add(Page(lines=[Line(id=7)]))
    with DB.transaction() as session:
        page = session.get(Page, 1)
        page.lines.clear()
    assert seen == [7]


@sqlite
def test_hooks_get_only_the_model_and_a_deleted_one_does_not_invent_its_relationships(observe, work):
    body = """
        def should_queue(self, page): return page.title != "skip"
        def middleware(self, page): return [WithoutOverlapping(page.id)]
        def updated(self, page: Page, diff: Changes): raise KeyError
        def deleted(self, page: Page): page.lines
        def failed(self, page, error): seen.append((page.title, type(error).__name__))
    """
    observe(body, "Observer, ShouldQueue")
    add(Page())
    for title in ("skip", "last"):
        with DB.transaction() as session:
            session.get(Page, 1).title = title
    work()
    with DB.transaction() as session:
        session.delete(session.get(Page, 1))
    work()
    assert seen == [("last", "KeyError"), ("last", "DetachedInstanceError")]


def test_an_async_session_awaits_async_observers_and_joins_their_jobs(observe, database_url):
    observe("""
        async def updated(self, page: Page, changes):
            seen.append(changes)
            await job(lambda: None).adispatch()
    """)
    url = database_url.replace("sqlite:", "sqlite+aiosqlite:").replace("postgresql:", "postgresql+asyncpg:")

    async def change():
        engine = create_async_engine(url)
        async with AsyncSession(engine) as session:
            session.add(page := Page())
            await session.commit()
            for title, end in (("no", session.rollback), ("yes", session.commit)):
                page.title = title
                await session.flush()
                await end()
        await engine.dispose()

    asyncio.run(change())
    assert (seen, Queue.size()) == ([{"title": ("", "no")}, {"title": ("", "yes")}], 1)


@sqlite
def test_they_are_events_for_the_list_and_the_fake(observe):
    observe(ALL_THREE)
    Artisan.call("event:list")
    assert f"model.created: {__name__}.Page" in Artisan.output()
    with Event.fake() as events:
        page = add(Page())
    events.assert_dispatched_once("model.created: *Page", lambda model: model is page)
    assert seen == []


@sqlite
def test_a_closed_application_observes_no_more(observe, tmp_path):
    app = observe(ALL_THREE)
    engine = DB.engine()
    app.close()
    with closing(Application(tmp_path).boot()), Session(engine) as session:
        session.add(Page())
        session.commit()
    engine.dispose()
    assert seen == []


@sqlite
@pytest.mark.parametrize(
    ("body", "bases", "message"),
    [
        ("def created(self, page): ...", "Observer", "which model"),
        ("def saving(self, page: Page): ...", "Observer", "saving would never be called"),
        ("def created(self, page: Page): ...", "ShouldQueue", "subclass of Observer"),
    ],
)
def test_an_observer_that_would_never_run_is_an_error(observe, body, bases, message):
    with pytest.raises(DiscoveryError, match=f"app/observers/pages.py.*{message}"):
        observe(body, bases)


@sqlite
def test_a_flush_before_anything_has_booted_the_project_is_observed_with_sqlmodel(project):
    models = """
        from sqlmodel import Field, SQLModel

        class Hero(SQLModel, table=True):
            id: int | None = Field(default=None, primary_key=True)
            name: str
    """
    observer = """
        from app.models import Hero
        from artisan_py import Observer, ShouldQueue

        class HeroObserver(Observer, ShouldQueue):
            def deleted(self, hero: Hero):
                print("gone:", hero.name)
    """
    project.write("app/models.py", models)
    project.write("app/observers.py", observer)
    project.python("""
        import os
        from artisan_py import Context
        from sqlmodel import Session, create_engine
        from app.models import Hero

        engine = create_engine(os.environ["DATABASE_URL"])
        Hero.metadata.create_all(engine)
        with engine.begin() as connection:
            connection.exec_driver_sql("insert into hero values (1, 'Rusty')")
        with Session(engine) as session:
            session.delete(session.get(Hero, 1))
            session.commit()
    """)
    assert "gone: Rusty" in project.run("queue:work", "--stop-when-empty").stdout
