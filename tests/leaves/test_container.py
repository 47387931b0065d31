from __future__ import annotations

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Optional, Protocol

import pytest

from artisan_py.container import Container
from artisan_py.errors import ResolutionError

if TYPE_CHECKING:
    from stubs_only import Price


class Mailer(Protocol):
    def send(self): ...


class Smtp(Mailer):
    def send(self): ...


@dataclass
class Reminder:
    mailer: Mailer
    sent: list = field(default_factory=list)


class Listener:
    def __init__(self, reminder: Annotated[Reminder, "note"]):
        self.reminder = reminder

    def handle(self, event: Price, smtp: Smtp, *, price: Price | None = None): ...


class Hen:
    def __init__(self, egg: Egg): ...


class Egg:
    def __init__(self, hen: Hen): ...


@pytest.fixture
def container():
    return Container()


def test_classes_are_built_from_their_hints_recursively(container):
    container.bind(Mailer, Smtp)
    assert type(container.make(Listener).reminder.mailer) is Smtp
    assert container.make(Mailer) is not container.make(Mailer)
    assert container.make(Reminder, mailer="given") == Reminder("given")


def test_a_missing_binding_is_named_with_its_chain(container):
    with pytest.raises(ResolutionError, match=r"\[Mailer\] is not instantiable.*Listener -> Reminder -> Mailer"):
        container.make(Listener)


def test_a_cycle_is_named_even_through_a_factory(container):
    container.singleton(Egg, lambda app: Egg(app.make(Hen)))
    with pytest.raises(ResolutionError, match="Hen -> Egg -> Hen"):
        container.make(Hen)


def test_a_factory_takes_nothing_the_container_or_typed_parameters(container):
    def typed(smtp: Smtp, app: Container):
        return smtp

    for factory in (lambda: Smtp(), lambda app: app.make(Smtp), typed):
        container.bind(Mailer, factory)
        assert type(container.make(Mailer)) is Smtp


def test_a_default_stays_until_its_type_is_bound(container):
    def work(optional: Optional[Mailer], smtp: Smtp | None = None):  # noqa: UP045
        return optional, smtp

    assert container.call(work) == (None, None)
    container.instance(Smtp, 1)
    container.instance(Mailer, 2)
    assert container.call(work) == (2, 1)


@pytest.mark.parametrize("hint", [str, int, list[str], Path, object, threading.Event])
def test_plain_values_are_never_invented(container, hint):
    def work(value): ...

    work.__annotations__["value"] = hint
    with pytest.raises(ResolutionError, match="'value' of work"):
        container.call(work)


def test_an_unreadable_hint_matters_only_when_it_is_needed(container):
    handle = Listener(None).handle
    assert list(container.parameters_for(handle, skip=1)) == ["smtp"]
    with pytest.raises(ResolutionError, match=r"'event' of Listener\.handle.*Price.*stubs_only"):
        container.parameters_for(handle)


def test_call_fills_what_the_arguments_leave_open(container):
    def work(first, smtp: Smtp, /, *rest, last):
        return first, type(smtp), last

    assert container.call(work, 1, last=2) == (1, Smtp, 2)


def test_racing_threads_share_one_singleton(container):
    start, built = threading.Barrier(8), []
    container.singleton(Mailer, lambda: built.append(sum(range(1_000_000))) or Smtp())

    def make(_):
        start.wait()
        return container.make(Mailer)

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(make, range(8)))) == len(built) == 1


def test_each_scope_has_its_own_instances(container):
    container.scoped(Smtp)
    outside = container.make(Smtp)

    async def job():
        token = container.begin_scope()
        first = await asyncio.to_thread(container.make, Smtp)
        assert container.make(Smtp) is first
        container.end_scope(token)
        assert container.make(Smtp) is outside
        return first

    async def jobs():
        return await asyncio.gather(job(), job())

    assert len({outside, *asyncio.run(jobs())}) == 3


def test_a_task_started_by_a_factory_may_ask_for_what_it_built(container):
    async def later():
        return container.make(Mailer)

    async def main():
        container.singleton(Mailer, lambda: [asyncio.create_task(later())])
        built = container.make(Mailer)
        assert await built[0] is built

    asyncio.run(main())


@pytest.mark.parametrize("concrete", [Smtp(), asyncio.sleep])
def test_a_binding_that_cannot_work_is_refused_at_once(container, concrete):
    with pytest.raises(ResolutionError, match="Mailer"):
        container.bind(Mailer, concrete)


def test_a_binding_takes_effect_on_what_was_resolved_before_it():
    class Part: ...

    class Double(Part): ...

    @dataclass
    class Whole:
        part: Container
        mailer: Mailer | None

    def use(mailer: Mailer | None, other: Container):
        return mailer

    container, mailer = Container(), object()
    container.bind(Part)

    def resolved():
        return [(type(container.make(Part)), container.make(Whole).mailer, container.call(use)) for _ in range(2)]

    assert resolved() == [(Part, None, None)] * 2
    with container.undoing_changes():
        container.bind(Part, Double)
        container.instance(Mailer, mailer)
        assert resolved() == [(Double, mailer, mailer)] * 2
    assert resolved() == [(Part, None, None)] * 2


def test_each_make_builds_new_dependencies():
    class Part: ...

    class Whole:
        def __init__(self, part):
            self.part = part

        __init__.__annotations__["part"] = Part

    container = Container()
    wholes = [container.make(Whole) for _ in range(3)]
    assert len({id(whole.part) for whole in wholes}) == 3
    assert container.make(Whole, part="given").part == "given"
    assert isinstance(container.make(Whole).part, Part)
