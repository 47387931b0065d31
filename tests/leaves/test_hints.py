"""Every place that reads a type hint understands a name that is imported only under `if TYPE_CHECKING:`."""

import importlib
import sys
import textwrap
from typing import Generic, NewType, TypeVar

import pytest
from typing_extensions import TypeAliasType

from artisan_py import DB, Container, DispatchError, Event, Queue, ResolutionError
from tests.support.models import Note, create_tables, saved

pytestmark = pytest.mark.only("sqlite")

PARTS = """
    from dataclasses import dataclass
    from typing import Generic, TypeVar

    seen = []

    class Mailer:
        def __repr__(self): return "mailer"

    class Sender(Generic[TypeVar("T")]):
        def __repr__(self): return "sender"

    @dataclass
    class Paid:
        number: int
"""
HEADER = """
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated
import attrs
from artisan_py import INJECTED, Job, Observer, ServiceProvider, ShouldQueue, job
from app.parts import seen
if TYPE_CHECKING:
    from artisan_py import Changes as Diff, Job as Running
    from app.parts import Mailer, Paid, Sender
    from stubs_only import Price
    from tests.support.models import Note
"""
lazy = pytest.mark.skipif(sys.version_info < (3, 14), reason="Hints are lazy from Python 3.14 on.")


@pytest.fixture(params=["from __future__ import annotations", pytest.param("", marks=lazy, id="lazy")])
def module(request, project, boot):
    """Writes a module of the project, boots, and returns the module."""

    def module(name, source):
        project.write("app/parts.py", PARTS)
        project.write(f"app/{name}.py", request.param + HEADER + textwrap.dedent(source))
        boot()
        return importlib.import_module(f"app.{name}")

    return module


@pytest.mark.parametrize("base", ["", "ShouldQueue"])
def test_a_listeners_constructor_and_further_parameters(module, work, base):
    listeners = module(
        "listeners",
        f"""
        class Thank({base}):
            def __init__(self, first: Mailer, price: Price = 1): self.first = first
            def handle(self, event: Paid, second: Mailer | None, third: Annotated[Sender[int], "note"]):
                seen.append(repr((event, self.first, second, third)))
        """,
    )
    Event.dispatch(importlib.import_module("app.parts").Paid(1))
    work()
    assert listeners.seen == ["(Paid(number=1), mailer, mailer, sender)"]


@pytest.mark.parametrize("declared", ["@dataclass", "@attrs.define"])
def test_a_jobs_fields_handle_and_failed(module, work, declared):
    jobs = module(
        "jobs",
        f"""
        {declared}
        class Charge(Job):
            price: Price
            def handle(self, mailer: Mailer): raise ValueError(mailer)
            def failed(self, error: Price, mailer: Mailer): seen.append(f"{{self.price}} {{error}} {{mailer}}")
        """,
    )
    with pytest.raises(DispatchError, match=r"Charge\(...\).dispatch\(delay=...\)"):
        jobs.Charge.dispatch(1, delay=5)
    jobs.Charge(2).dispatch(delay=0)
    work("--tries=1")
    assert jobs.seen == ["2 mailer mailer"]


def test_a_plain_jobs_constructor(module, work):
    jobs = module(
        "jobs",
        """
        class Charge(Job):
            def __init__(self, price: Price, delay: Price = 0): self.price = price + delay
            def handle(self): seen.append(self.price)
        """,
    )
    jobs.Charge.dispatch(1, delay=5)
    work()
    assert jobs.seen == [6]


def test_a_function_job(module, work):
    jobs = module(
        "jobs",
        """
        @job(keep_result=60)
        def charge(price: Price, mailer: Mailer = INJECTED, this: Running = INJECTED):
            return f"{price} {mailer} {this.job_id}"
        """,
    )
    job_id = jobs.charge.job(3).dispatch(delay=0)
    work()
    assert (Queue.find(job_id).result, jobs.charge(4)) == (f"3 mailer {job_id}", "4 mailer None")


def test_a_provider_its_factories_and_inherited_fields(module, project):
    project.write(
        "app/services.py",
        """
        from dataclasses import dataclass
        from app.providers import Base
        @dataclass
        class Service(Base): ...
        """,
    )
    providers = module(
        "providers",
        """
        @dataclass
        class Base:
            mailer: Mailer
        def describe(mailer: Mailer): return f"bound {mailer}"
        class Provider(ServiceProvider):
            def register(self): self.app.bind("text", describe)
            def boot(self, mailer: Mailer):
                from app.services import Service
                seen.extend([repr(mailer), self.app.make("text"), repr(self.app.make(Service))])
        """,
    )
    assert providers.seen == ["mailer", "bound mailer", "Service(mailer=mailer)"]


def test_an_observer(module):
    observers = module(
        "observers",
        """
        class NoteObserver(Observer):
            def updated(self, note: Note, diff: Diff, mailer: Mailer): seen.append(f"{diff['title'].new} {mailer}")
        """,
    )
    create_tables()
    note = saved(Note(title="old"))
    with DB.transaction() as session:
        session.get(Note, note.id).title = "new"
    assert observers.seen == ["new mailer"]


class Smtp: ...


T = TypeVar("T")
Mail = TypeAliasType("Mail", Smtp | None)
Backup = NewType("Backup", Smtp)


class Uses(Generic[T]):
    def __init__(self, part: T):
        self.part = part


def test_the_container_reads_aliases_and_type_variables_and_keeps_a_new_type_apart():
    class UsesSmtp(Uses[Smtp]): ...

    def aliased(mail: Mail):
        return mail

    def apart(backup: Backup):
        return backup

    container = Container()
    assert type(container.make(UsesSmtp).part) is type(container.call(aliased)) is Smtp
    with pytest.raises(ResolutionError, match="Backup"):
        container.call(apart)
    container.instance(Mail, 1)
    container.instance(Backup, 2)
    assert (container.call(aliased), container.call(apart)) == (1, 2)
