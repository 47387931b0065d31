"""Runs the user's code, as a script or at a prompt, with the project's names in scope."""

import inspect
import linecache
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from types import FunctionType, ModuleType

import artisan_py
from artisan_py.console.output import terminal
from artisan_py.console.scaffold.source_files import modules_that_load
from artisan_py.project import Project

# Where two folders hold the same name, the earlier wins.
_FOLDERS = ("models", "events", "jobs", "listeners")
_script_numbers = count(1)


@contextmanager
def main_module(project: Project) -> Iterator[ModuleType]:
    """A fresh `__main__`. Dataclasses, type hints and the queue all look a class's module up by name."""
    module = ModuleType("__main__")
    vars(module).update(_scope(project))
    previous, sys.modules["__main__"] = sys.modules["__main__"], module
    try:
        yield module
    finally:
        sys.modules["__main__"] = previous


def run_script(source: str, module: ModuleType) -> None:
    source = textwrap.dedent(source.removeprefix("\ufeff").replace("\r\n", "\n")) + "\n"
    if source.lstrip("\n")[:1] in " \t" and source.strip():
        # A line of a multi-line string stands further left than the code, so the block cannot be moved.
        source = f"if True:\n{source}"
    number = next(_script_numbers)
    file_name = "<tinker>" if number == 1 else f"<tinker {number}>"
    linecache.cache[file_name] = (len(source), None, source.splitlines(keepends=True), file_name)
    exec(compile(source, file_name, "exec", dont_inherit=True), vars(module))


def run_prompt(module: ModuleType, banner: str) -> None:
    if find_spec("IPython"):
        terminal.line(banner)
        # `embed` would hide top-level names from the functions and classes typed at the prompt.
        application = import_module("IPython.terminal.ipapp").TerminalIPythonApp.instance(display_banner=False)
        application.initialize([])
        application.shell.push({name: value for name, value in vars(module).items() if not name.startswith("__")})
        application.start()
        return

    import code

    with _line_editing(module):
        code.InteractiveConsole(vars(module)).interact(banner, exitmsg="")


@contextmanager
def _line_editing(module: ModuleType) -> Iterator[None]:
    if not find_spec("readline"):
        yield
        return

    import readline
    import rlcompleter

    history = Path.home() / ".artisan_py_history"
    readline.set_completer(rlcompleter.Completer(vars(module)).complete)
    readline.parse_and_bind("bind ^I rl_complete" if "libedit" in (readline.__doc__ or "") else "tab: complete")
    readline.set_history_length(1000)
    with suppress(OSError):
        history.touch(mode=0o600)
        readline.read_history_file(history)
    try:
        yield
    finally:
        with suppress(OSError):
            readline.write_history_file(history)


def _scope(project: Project) -> dict[str, object]:
    scope: dict[str, object] = {name: getattr(artisan_py, name) for name in dir(artisan_py)}
    scope["dataclass"] = dataclass
    for folder in _FOLDERS:
        for module in modules_that_load(project, folder, partial(terminal.warn, stderr=True)):
            for name, value in vars(module).items():
                if _is_defined_in(module, value) and not name.startswith("_"):
                    scope.setdefault(name, value)
    return scope


def _is_defined_in(module: ModuleType, value: object) -> bool:
    # A static look-up, because a proxy such as Flask's `current_app` raises when it is touched.
    look_up = getattr if issubclass(type(value), type | FunctionType) else inspect.getattr_static
    return bool(look_up(value, "__module__", None) == module.__name__)
