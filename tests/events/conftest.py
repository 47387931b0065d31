import sys
import textwrap
from types import SimpleNamespace

import pytest

from artisan_py import runtime
from artisan_py.container import Container
from artisan_py.events.dispatcher import Dispatcher


class Transaction:
    """Stands at the dispatcher's `after_commit` port."""

    def __init__(self):
        self.open, self.waiting = False, []

    def after_commit(self, callback, subject):
        self.waiting.append(callback) if self.open else callback()

    def commit(self):
        self.open = False
        while self.waiting:
            self.waiting.pop(0)()


@pytest.fixture
def container():
    return Container()


@pytest.fixture
def queued():
    return []


@pytest.fixture
def transaction():
    return Transaction()


@pytest.fixture
def events(container, queued, transaction):
    dispatcher = Dispatcher(container, lambda *job: queued.append(job[:3]), transaction.after_commit)
    previous = runtime.install(SimpleNamespace(events=dispatcher))
    yield dispatcher
    runtime.install(previous)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a module of a project whose package is `shop`."""
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "pyproject.toml").write_text('[tool.artisan]\npackage = "shop"\n')

    def write(path, *parts):
        file = tmp_path / "shop" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("\n".join(map(textwrap.dedent, parts)))

    write("__init__.py", "")
    yield write
    for name in [name for name in sys.modules if name.partition(".")[0] == "shop"]:
        del sys.modules[name]
