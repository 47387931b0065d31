"""What dispatch accepts, a worker can run, however the job was declared and whatever it carries."""

import asyncio
import importlib
from dataclasses import dataclass
from uuid import UUID, uuid4

import pytest
from sqlalchemy import String, TypeDecorator, delete, select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from artisan_py import DB, Cache, DispatchError, Job, PayloadError, Queue, job
from tests.support.models import Note, saved

sqlite = pytest.mark.only("sqlite")
seen = []

HEADER = """
import attrs, msgspec, pydantic, sqlmodel
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar
from artisan_py import *
if TYPE_CHECKING:
    from stubs_only import Price
seen = []
"""
DECLARATIONS = {
    "dataclass": "@dataclass(slots=True, frozen=True, kw_only=True)\nclass Send({bases}):",
    "attrs": "@attrs.frozen\nclass Send({bases}):",
    "pydantic": "class Send(pydantic.BaseModel, {bases}):",
    "pydantic dataclass": "@pydantic.dataclasses.dataclass\nclass Send({bases}):",
    "SQLModel": "class Send({bases}, sqlmodel.SQLModel):",
    "msgspec": "class Send(msgspec.Struct, {bases}):",
}
NAMES = ["job_id", "batch", "release", "delete", "fail", "failed", "attempts", "progress", "caught", "should_queue"]


@pytest.fixture(autouse=True)
def forget():
    seen.clear()


@sqlite
@pytest.mark.filterwarnings("ignore:Field name")
@pytest.mark.parametrize("kind", [*DECLARATIONS, "plain"])
def test_a_job_of_any_kind_may_have_fields_named_like_our_members(app, project, work, kind):
    values = dict(zip(NAMES, range(len(NAMES)), strict=True))
    plain = "class Send({bases}):\n    def __init__(self, **kw):\n        for each in kw.items(): setattr(self, *each)"
    project.write(
        "app/mail.py",
        HEADER
        + DECLARATIONS.get(kind, plain).format(bases="Job, ShouldBeUnique")
        + "".join(f"\n    {name}: int" for name in NAMES if kind != "plain")
        + f"""
    tries: ClassVar[int] = 3
    def middleware(self): return [WithoutOverlapping("key"), ThrottlesExceptions(5, 60), Skip.when(False)]
    def handle(self):
        seen.append({{name: getattr(self, name) for name in {NAMES}}})
        if len(seen) == 1: raise ValueError
""",
    )
    mail = importlib.import_module("app.mail")
    assert (mail.Send.dispatch(**values) is None, mail.Send(**values).dispatch() is None) == (False, True)
    work()
    assert (mail.seen, Queue.size()) == ([values, values], 0)


@sqlite
@pytest.mark.parametrize("kind", ["dataclass", "attrs", "msgspec"])
def test_a_misplaced_option_is_named_whatever_the_fields_are_hinted_with(app, project, kind):
    body = "\n    price: 'Price'\n    def handle(self): ..."
    project.write("app/mail.py", HEADER + DECLARATIONS[kind].format(bases="Job") + body)
    with pytest.raises(DispatchError, match="Options go to an instance"):
        importlib.import_module("app.mail").Send.dispatch(price=1, delay=5)


@sqlite
@pytest.mark.parametrize("name", ["handle", "failed", "middleware"])
def test_an_attribute_that_hides_what_a_worker_calls_is_refused(app, name):
    class Follow(Job):
        def __init__(self):
            setattr(self, name, "@ada")

        def handle(self): ...
        def failed(self, error): ...

    with pytest.raises(DispatchError, match=name):
        Follow.dispatch()


@sqlite
def test_a_new_worker_finds_what_has_another_name_or_comes_from_a_library(app, project):
    project.write(
        "app/jobs/mail.py",
        """
        import collections, dataclasses, functools, textwrap
        from artisan_py import Cache, job

        Pair = collections.namedtuple("Other", "a b")
        Made = dataclasses.make_dataclass("Made", ["a"])

        def note(key, value):
            Cache.put(key, repr(value))

        queued = job(note)
        shorten = job(keep_result=60)(textwrap.dedent)

        class Tasks:
            @staticmethod
            @job
            def static(): note("static", 1)
        """,
    )
    project.write(
        "app/web.py", "def status():\n    from wsgiref.headers import Headers\n    return Headers([('a', 'b')])"
    )
    shortened = project.python("""
        from pydantic import SecretStr
        from app import web
        from app.jobs.mail import *
        queued.dispatch("values", [Pair(1, 2), Made(3), {"key": SecretStr("x")}, web.status()])
        Tasks.static.dispatch()
        print(shorten.dispatch("  a"))
    """)
    worker = project.run("queue:work", "--stop-when-empty")
    expected = "[Other(a=1, b=2), Made(a=3), {'key': SecretStr('**********')}, Headers([('a', 'b')])]"
    assert (Cache.get("values"), Cache.get("static")) == (expected, "1"), worker.stdout + worker.stderr
    assert Queue.find(int(shortened.stdout)).result == "a"


@dataclass
class Carry(Job):
    content: object

    def handle(self):
        seen.append(getattr(self.content, "id", self.content))

    def failed(self, error):
        seen.append(("failed", self.content.id))


@sqlite
def test_a_class_of_a_library_that_the_project_never_imports_is_refused(app, monkeypatch):
    monkeypatch.setattr("artisan_py.payload.imports._trusted", {app.project.root})
    with pytest.raises(PayloadError, match=r"Carry\.content\[0\] .* add `import plistlib`"):
        Carry.dispatch([importlib.import_module("plistlib").FMT_XML])


@sqlite
def test_a_model_that_was_never_added_is_named_by_its_field(app):
    with pytest.raises(PayloadError, match=r"^Carry\.content\['notes'\]\[0\] cannot be stored: this Note is not saved"):
        Carry.dispatch({"notes": [Note()]})
    with pytest.raises(PayloadError, match=r"\.note cannot be stored: this Note is not saved"):
        job(lambda note: None).dispatch(Note())


class Code:
    """Like many classes of ids, it cannot be rebuilt from its attributes alone."""

    def __new__(cls, text):
        code = super().__new__(cls)
        code.text = text
        return code

    def __eq__(self, other):
        return isinstance(other, Code) and self.text == other.text

    def __hash__(self):
        return hash(self.text)

    def __lt__(self, other):
        return self.text < other.text


class CodeType(TypeDecorator):
    impl, cache_ok = String, True

    def process_bind_param(self, value, dialect):
        return value.text

    def process_result_value(self, value, dialect):
        return Code(value)


class Base(DeclarativeBase): ...


class Coupon(Base):
    __tablename__ = "coupons"
    id: Mapped[Code] = mapped_column(CodeType, primary_key=True)


class Account(Base):
    __tablename__ = "accounts"
    id: Mapped[UUID] = mapped_column(primary_key=True)


def test_a_model_whose_key_has_a_type_of_its_own_is_loaded(app, work):
    Base.metadata.create_all(DB.engine())
    coupon = saved(Coupon(id=Code("a")))
    Carry.dispatch(coupon)
    work()
    Carry.dispatch(coupon)
    with DB.transaction() as session:
        session.execute(delete(Coupon))
    work()
    assert seen == [Code("a"), ("failed", Code("a"))]


@pytest.mark.only("postgres")
def test_a_uuid_that_asyncpg_loaded_is_accepted_alone_and_as_a_key(app, work, url_for):
    Base.metadata.create_all(DB.engine())
    key = saved(Account(id=uuid4())).id

    async def view():
        engine = create_async_engine(url_for("asyncpg"))
        async with AsyncSession(engine) as session:
            account = await session.scalar(select(Account))
            assert type(account.id) is not UUID
            await Carry.adispatch(account)
            await Carry.adispatch(account.id)
        await engine.dispose()

    asyncio.run(view())
    work()
    assert seen == [key, key]
