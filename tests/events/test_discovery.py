import importlib
import sys
from types import SimpleNamespace

import pytest

from artisan_py import DiscoveryError
from artisan_py.events.discovery import discover
from artisan_py.project import Project

IMPORTS = "import abc, functools\nfrom typing import *\nfrom shop.events import *\n"
GUARD = "import typing\nfrom typing import TYPE_CHECKING\n"


@pytest.fixture
def load(write, events, tmp_path):
    write(
        "events.py",
        """
        from typing import Generic, TypeVar
        class Base: pass
        class Paid(Base): pass
        class Shipped: pass
        class Changed(Generic[TypeVar("T")]): pass
        """,
    )
    return lambda: discover(Project.find(tmp_path), events)


def event(name):
    return getattr(importlib.import_module("shop.events"), name)()


def listener(hint, name="Listener"):
    return f"class {name}:\n    def handle(self, event: {hint}, other: 'Missing' = None): return {name!r}\n"


@pytest.mark.parametrize("future", ["", "from __future__ import annotations"])
@pytest.mark.parametrize(
    ("preamble", "hint"),
    [
        *(
            (IMPORTS, hint)
            for hint in [
                "Paid",
                "'Paid'",
                "Base",
                "Paid | Base",
                "Optional['Paid']",
                "Union[Changed[int], Paid, None]",
                "Annotated[Paid, 'note']",
            ]
        ),
        (IMPORTS + "Either: TypeAlias = 'Paid | Base'", "Either"),
        (IMPORTS + "E = TypeVar('E', bound='Paid')", "E"),
        (IMPORTS + "from typing_extensions import TypeAliasType\nE = TypeAliasType('E', Paid)", "E"),
        (GUARD + "if TYPE_CHECKING:\n    from _typeshed import Any\n    from shop.events import Gone, Paid", "'Paid'"),
        (GUARD + "if typing.TYPE_CHECKING:\n    from ..events import Paid as Renamed", "'Renamed | None'"),
        (GUARD + "if TYPE_CHECKING:\n    import shop.events", "'shop.events.Paid'"),
        (GUARD + "if TYPE_CHECKING:\n    from shop.events import *", "'Paid'"),
        (GUARD + "if TYPE_CHECKING:\n    from shop import events\n    Either = events.Paid | events.Base", "'Either'"),
        (GUARD + "if TYPE_CHECKING:\n    from shop.events import Paid\nelse:\n    Paid = object", "'Paid'"),
    ],
)
def test_a_hint_is_understood_however_it_is_written(write, load, events, future, preamble, hint):
    write("listeners/one.py", future, preamble, listener(hint))
    load()
    assert events.dispatch(event("Paid")) == ["Listener"]
    assert events.dispatch(event("Shipped")) == []


def test_every_kind_of_handler_is_found(write, load, events, caplog):
    write(
        "bases.py",
        "from __future__ import annotations",
        GUARD,
        """
        import functools
        if TYPE_CHECKING:
            from shop.events import Paid
        class Parent:
            def handle_inherited(self, event: Paid): return "inherited"
        def logged(function):
            @functools.wraps(function)
            def wrapper(*arguments): return function(*arguments)
            return wrapper
        """,
    )
    write(
        "listeners.py",
        IMPORTS,
        """
        from shop.bases import Parent, logged
        E = TypeVar("E")
        class Child(Parent):
            @staticmethod
            def handle_static(event: Changed[int] | Paid): return "static"
            @classmethod
            def handle_class(cls, event: Paid): return "class"
            @logged
            def handle_wrapped(self, event: "Paid"): return "wrapped"
            def handler(self, event: Paid): return "no"
        class Called:
            def __call__(self, event: Paid): return "called"
        class _Typed(Generic[E]):
            def handle(self, event: E): return "generic"
        class Concrete(_Typed[Paid]): pass
        async def handle_function(event: Paid): return "function"
        """,
    )
    load()
    expected = ["inherited", "static", "class", "wrapped", "called", "generic", "function"]
    assert events.dispatch(event("Paid")) == expected
    assert events.dispatch(event("Changed")) == ["static"]
    assert caplog.messages == []


def test_abstract_private_and_job_classes_are_not_listeners(write, load, events):
    write(
        "listeners/bases.py",
        IMPORTS,
        listener("Paid", "_Private"),
        """
        from artisan_py import Job
        class Abstract(abc.ABC):
            def handle(self, event: Paid): return self.word()
            @abc.abstractmethod
            def word(self): ...
        class Concrete(Abstract):
            def word(self): return "concrete"
        class Shape(Protocol):
            def handle(self, event: Paid): ...
        class Work(Job):
            def handle(self, dependency: Paid): ...
        """,
    )
    load()
    assert events.dispatch(event("Paid")) == ["concrete"]


def test_manual_listeners_come_first_then_paths_and_each_is_called_once(write, load, events):
    write("listeners/a.py", IMPORTS, "from shop.listeners.z import Z", listener("Paid", "A"), "Alias = A")
    write("listeners/m/nested.py", IMPORTS, listener("Paid", "M"))
    write("listeners/z.py", IMPORTS, listener("Paid", "Z"))
    write(
        "listeners/subscriber.py",
        IMPORTS,
        """
        class Subscriber:
            def subscribe(self, events): events.listen(Base, self.handle_paid)
            def handle_paid(self, event: Paid): return "subscriber"
        """,
    )
    events.listen(type(event("Paid")), importlib.import_module("shop.listeners.z").Z)
    events.subscribe(importlib.import_module("shop.listeners.subscriber").Subscriber)
    load()
    assert events.dispatch(event("Paid")) == ["Z", "subscriber", "A", "M"]


@pytest.mark.parametrize("parameter", ["event", "event: object", "event: Any", "event: 'Any'", ""])
def test_a_handler_without_a_hint_gets_one_warning_and_no_events(write, load, events, caplog, parameter):
    write("listeners/vague.py", IMPORTS, f"class Vague:\n    def handle(self, {parameter}): return 1")
    load()
    [warning] = caplog.messages
    assert "shop/listeners/vague.py" in warning
    assert events.dispatch(event("Paid")) == []


def test_a_handler_without_a_hint_that_is_registered_gets_no_warning(write, load, events, caplog):
    write("listeners/a.py", "class Named:\n    def handle(self, value): return value")
    write(
        "listeners/b.py",
        """
        from artisan_py import runtime
        from shop.listeners.a import Named
        runtime.application().events.listen("named", Named)
        """,
    )
    load()
    assert events.dispatch("named", 7) == [7]
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_package", "no_such_package"),
        ("def broken(:", "SyntaxError"),
        (listener("'Payed'"), "Payed"),
        (GUARD + "if TYPE_CHECKING:\n    from shop.events import Payed\n" + listener("'Payed'"), "cannot import name"),
        ("from shop import events\n" + listener("events"), "is a module"),
    ],
)
def test_a_broken_module_is_named_with_the_cause(write, load, source, cause):
    write("listeners/broken.py", source)
    with pytest.raises(DiscoveryError, match=rf"shop/listeners/broken\.py.*{cause}"):
        load()


def test_a_module_whose_import_boots_the_project_keeps_its_listeners_and_its_place(
    write, load, events, caplog, monkeypatch
):
    monkeypatch.setitem(sys.modules, "booter", SimpleNamespace(boot=load, events=events))
    write("listeners/a.py", IMPORTS, listener("Paid", "A"))
    write("listeners/z.py", IMPORTS, listener("Paid", "Z"))
    write(
        "listeners/m.py",
        IMPORTS,
        listener("'Paid | Later'", "Before"),
        "import booter\nbooter.boot()",
        listener("Paid", "Between"),
        "during = booter.events.dispatch(Paid())\nclass Later: pass",
        listener("Paid", "After"),
        "def handle_vague(event): ...",
    )
    assert importlib.import_module("shop.listeners.m").during == ["A", "Between", "Z"]
    results = events.dispatch(event("Paid"))
    assert (results[0], sorted(results[1:-1]), results[-1]) == ("A", ["After", "Before", "Between"], "Z")
    events.dispatch(event("Shipped"))
    [warning] = caplog.messages
    assert "handle_vague" in warning
