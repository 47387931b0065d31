"""Runs one command line, for the shell and for `Artisan.call` alike."""

from typing import Any

import typer

from artisan_py.console.catalog import PROGRAM, UsageError, find_built_in, version
from artisan_py.console.environment import prepare_process
from artisan_py.console.output import terminal
from artisan_py.console.output.capture import including_print
from artisan_py.errors import ArtisanError

_HELP_OPTIONS = ("-h", "--help")
# These work while the project's settings are broken. `list` prepares the process itself, and carries on if it cannot.
_NEED_NO_SETTINGS = ("make", "stub", "init", "list")


def run(arguments: list[str]) -> int:
    name, *rest = arguments or ["list"]
    if name in ("-V", "--version"):
        terminal.line(f"{PROGRAM} {version()}")
        return 0
    if name == "help" or name in _HELP_OPTIONS:
        return _help(rest)
    if name.startswith("-"):
        raise UsageError(f"[{name}] is not a global option. A command's options go after its name.")
    if command := find_built_in(name):
        if name.partition(":")[0] not in _NEED_NO_SETTINGS and not any(word in _HELP_OPTIONS for word in rest):
            prepare_process()
        return _invoke(command.parser(), name, rest)

    from artisan_py.console.project_commands import ProjectCommands

    parser = ProjectCommands.load().parser(name)
    with including_print():
        return _invoke(parser, name, rest)


def _help(arguments: list[str]) -> int:
    from artisan_py.console.output.command_list import print_help

    if arguments and not arguments[0].startswith("-"):
        return run([*arguments, "--help"])
    print_help()
    return 0


def _invoke(parser: Any, name: str, arguments: list[str]) -> int:
    try:
        # Typer prints a command's help while it parses.
        with including_print():
            context = parser.make_context(f"{PROGRAM} {name}", arguments, help_option_names=list(_HELP_OPTIONS))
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
        raise UsageError(f"{error.format_message()}\nSee `{PROGRAM} {name} --help`.") from None
    return 0
