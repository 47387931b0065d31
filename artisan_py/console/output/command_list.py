"""The overview that `list` and `--help` print."""

from collections.abc import Iterable
from itertools import groupby

from artisan_py.console.catalog import PROGRAM, Command, built_in_commands
from artisan_py.console.global_options import MEANINGS
from artisan_py.console.output import terminal

_OPTIONS = {
    "--project PATH": "The project's root folder. Works before or after the command.",
    **MEANINGS,
    "-h, --help": "Show help for a command.",
    "-V, --version": "Show the version.",
    "--install-completion": "Install completion for the current shell.",
    "--show-completion": "Print the completion script for the current shell.",
}


def print_help() -> None:
    print_overview(built_in_commands())
    terminal.line(f"\n`{PROGRAM} list` also shows the project's own commands.")


def print_overview(commands: Iterable[Command]) -> None:
    shown = sorted(
        (command for command in commands if not command.definition.hidden),
        key=lambda command: (_prefix(command), command.name),
    )
    width = max(len(name) for name in [*_OPTIONS, *(command.name for command in shown)])
    terminal.line("Usage:", color="yellow")
    terminal.line(f"  {PROGRAM} COMMAND [OPTIONS] [ARGUMENTS]\n")
    terminal.line("Options:", color="yellow")
    for option, meaning in _OPTIONS.items():
        terminal.line(f"  {option:{width}}  {meaning}")
    terminal.line("\nAvailable commands:", color="yellow")
    for prefix, group in groupby(shown, _prefix):
        if prefix:
            terminal.line(f" {prefix}", color="yellow")
        for command in group:
            terminal.line(f"  {command.name:{width}}  {command.summary}".rstrip())


def _prefix(command: Command) -> str:
    return command.name.partition(":")[0] if ":" in command.name else ""
