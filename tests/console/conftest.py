import io
import logging
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

from artisan_py import runtime
from artisan_py.console import main


@dataclass
class Result:
    code: int
    out: str
    err: str


class Keyboard(io.StringIO):
    def isatty(self):
        return True


class Console:
    """A project folder, and the command line run in it."""

    def __init__(self, root, capsys, monkeypatch):
        self.root = root
        self._capsys, self._monkeypatch = capsys, monkeypatch

    def write(self, path, text=""):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text), encoding="utf-8")

    def read(self, path):
        return (self.root / path).read_text(encoding="utf-8")

    def files(self):
        return {path: path.is_file() and path.read_bytes() for path in self.root.parent.rglob("*")}

    def type(self, *answers):
        """Put the commands at a terminal, at which these lines are typed."""
        keyboard = Keyboard("".join(f"{answer}\n" for answer in answers))
        self._monkeypatch.setattr(sys, "stdin", keyboard)
        return keyboard

    def run(self, *arguments):
        code = main.run(arguments)
        return Result(code, *self._capsys.readouterr())

    def spawn(self, *arguments, stdin="", python=(), **variables):
        done = subprocess.run(
            [sys.executable, *python, "-m", "artisan_py", *arguments],
            input=stdin,
            capture_output=True,
            text=True,
            env=os.environ | variables,
        )
        return Result(done.returncode, done.stdout, done.stderr)


def _project_modules():
    return {name: module for name, module in sys.modules.items() if name.partition(".")[0] == "app"}


@pytest.fixture
def console(tmp_path, monkeypatch, capsys):
    root = (tmp_path / "project").resolve()
    root.mkdir()
    monkeypatch.chdir(root)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(logging.getLogger("artisan_py"), "handlers", [])
    for name in _project_modules():
        monkeypatch.delitem(sys.modules, name)
    previous = runtime.install(None)
    with mock.patch.dict(os.environ, ARTISAN_PROJECT=str(Path.cwd())):
        for name in ("DATABASE_URL", "QUEUE_DATABASE_URL", "QUEUE_CONNECTION", "CACHE_STORE"):
            os.environ.pop(name, None)
        yield Console(root, capsys, monkeypatch)
    if app := runtime.install(previous):
        app.close()
    for name in _project_modules():
        del sys.modules[name]
