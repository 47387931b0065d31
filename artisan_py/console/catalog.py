"""Commands by name. Only the one that runs is turned into a parser, which keeps start-up short."""

import inspect
import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import typer
from typer.main import get_command_name, get_group, solve_typer_info_defaults
from typer.models import CommandInfo, TyperInfo

from artisan_py.console import commands
from artisan_py.errors import ArtisanError

PROGRAM = "artisan-py"


class UsageError(ArtisanError):
    """A command line names no command, or does not fit its command."""


@dataclass(frozen=True)
class Command:
    name: str
    definition: CommandInfo | TyperInfo

    @property
    def summary(self) -> str:
        definition = self.definition
        text = definition.short_help or definition.help or (definition.callback and definition.callback.__doc__) or ""
        return " ".join(inspect.cleandoc(text).partition("\n\n")[0].split())

    def parser(self) -> Any:
        """Typer's command object. Its class is private to Typer."""
        holder = typer.Typer(rich_markup_mode=None)
        if isinstance(self.definition, CommandInfo):
            holder.registered_commands.append(self.definition)
        else:
            holder.registered_groups.append(self.definition)
        return get_group(holder).commands[self.name]


def commands_of(application: typer.Typer) -> Iterator[Command]:
    """The commands and groups of a Typer application, named as Typer names them."""
    for command in application.registered_commands:
        assert command.callback is not None
        yield Command(command.name or get_command_name(command.callback.__name__), command)
    for group in application.registered_groups:
        assert group.typer_instance is not None
        solved = solve_typer_info_defaults(group)
        if solved.name:
            yield Command(solved.name, solved)
        else:
            yield from commands_of(group.typer_instance)


def built_in_commands(wanted: str = "") -> Iterator[Command]:
    """Imports modules as it goes, starting with those named like the `wanted` command."""
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in sorted(names, key=lambda name: not name.startswith(wanted.partition(":")[0])):
        module = import_module(f"{commands.__name__}.{name}")
        if hasattr(module, "commands"):
            yield from commands_of(module.commands)


@cache
def find_built_in(name: str) -> Command | None:
    return next((command for command in built_in_commands(name) if command.name == name), None)


def version() -> str:
    from importlib.metadata import version as installed_version

    return installed_version(PROGRAM)
