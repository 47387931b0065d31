"""Runs one command line, for the shell and for `Artisan.call` alike."""

import shlex
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache
from itertools import takewhile
from typing import Any

import typer

from artisan_py import laravel
from artisan_py.console import global_options
from artisan_py.console.catalog import PROGRAM, UsageError, find_built_in, version
from artisan_py.console.environment import prepare_process
from artisan_py.console.loading import loading_libraries
from artisan_py.console.output import terminal
from artisan_py.console.output.capture import including_print
from artisan_py.console.parameters import as_words
from artisan_py.errors import ArtisanError

_HELP_OPTIONS = ("-h", "--help")
# These work while the project's settings are broken. `list` prepares the process itself, and carries on if it cannot.
_NEED_NO_SETTINGS = ("make", "stub", "init", "list")


def split(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise UsageError(f"The command line [{line}] cannot be read: {error}.") from None


def run(arguments: list[str], parameters: Mapping[str, object] | None = None) -> int:
    """`parameters` are those of `Artisan.call`."""
    leading = list(takewhile(global_options.is_global, arguments))
    name, *rest = arguments[len(leading) :] or ["list"]
    # Wherever it stands, it must also hold for the error about a line that cannot be read.
    is_plain = "--no-ansi" in takewhile("--".__ne__, arguments)
    with global_options.for_one_command(), ExitStack() as undo:
        for word in leading + ["--no-ansi"] * is_plain:
            global_options.apply(word)
        if name in ("-V", "--version", "help", *_HELP_OPTIONS):
            for word in filter(global_options.is_global, rest):
                global_options.apply(word)
        if name in ("-V", "--version"):
            terminal.line(f"{PROGRAM} {version()}")
            return 0
        if name == "help" or name in _HELP_OPTIONS:
            return _help([*rest, *as_words(parameters or {})])
        if name.startswith("-"):
            instead = laravel.advice("flag", name.partition("=")[0]) or "A command's options go after its name."
            raise UsageError(f"[{name}] is not a global option. {instead}")
        if command := find_built_in(name):
            if name.partition(":")[0] not in _NEED_NO_SETTINGS and not any(word in _HELP_OPTIONS for word in rest):
                prepare_process()
            with loading_libraries():
                parser = _built_in_parser(name)
        else:
            from artisan_py.console.project_commands import ProjectCommands

            parser = ProjectCommands.load().parser(name)
            global_options.add_to(parser)
            undo.enter_context(including_print())
        rest += as_words(parameters or {}, parser, rest)
        return _invoke(parser, name, rest, is_built_in=bool(command), color=False if is_plain else None)


@cache
def _built_in_parser(name: str) -> Any:
    """Making it takes longer than most commands do, which a program that calls them in a loop would pay each time."""
    command = find_built_in(name)
    assert command is not None
    global_options.add_to(parser := command.parser())
    return parser


def _help(arguments: list[str]) -> int:
    from artisan_py.console.output.command_list import print_help

    if about := [word for word in arguments if not word.startswith("-")]:
        return run([*about, "--help"])
    print_help()
    return 0


def _invoke(parser: Any, name: str, arguments: list[str], *, is_built_in: bool, color: bool | None) -> int:
    try:
        # Typer prints a command's help while it parses.
        with including_print():
            names = list(_HELP_OPTIONS)
            context = parser.make_context(f"{PROGRAM} {name}", [*arguments], help_option_names=names, color=color)
        if is_built_in:
            _refuse_repeats(parser.make_parser(context).parse_args(arguments)[2], context.params)
        with context:
            parser.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    except typer.Abort:
        raise ArtisanError("Command cancelled.") from None
    except Exception as error:
        # Typer's usage errors have no public base class in all the versions that we support.
        if not (hasattr(error, "format_message") and hasattr(error, "exit_code")):
            raise
        flag = getattr(error, "option_name", "")
        if instead := laravel.advice(name, flag) or laravel.advice("flag", flag):
            raise UsageError(f"[{name}] has no option {flag}. {instead}") from None
        raise UsageError(f"{error.format_message()}\nSee `{PROGRAM} {name} --help`.") from None
    return 0


def _refuse_repeats(given: list[Any], values: Mapping[str, object]) -> None:
    """Typer keeps only the last value. A later number is meant to replace an earlier, but a second name to add."""
    for option in given:
        if given.count(option) > 1 and isinstance(values.get(option.name), str):
            advice = " To name several, put commas between them." if "a,b" in (option.help or "") else ""
            raise UsageError(f"{option.opts[0]} is given more than once.{advice}")
