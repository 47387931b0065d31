"""The project's own commands, from `app/commands`."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from types import ModuleType
from typing import Any

import typer
from typer.main import get_command_name, solve_typer_info_defaults
from typer.models import TyperInfo

from artisan_py import laravel
from artisan_py.console.catalog import PROGRAM, Command, UsageError, built_in_commands, commands_of
from artisan_py.console.command_functions import runnable
from artisan_py.console.environment import current_project, prepare_process
from artisan_py.console.scaffold.source_files import modules_that_load
from artisan_py.errors import ArtisanError, DiscoveryError


@dataclass
class ProjectCommands:
    commands: dict[str, Command] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    _taken_twice: set[str] = field(default_factory=set)

    @classmethod
    def load(cls) -> "ProjectCommands":
        """Import the command modules. One that is broken becomes a problem, and the others still load."""
        prepare_process()
        found = cls()
        found._add(list(modules_that_load(current_project(), "commands", found.problems.append)))
        return found

    @classmethod
    def load_what_works(cls) -> "ProjectCommands":
        try:
            return cls.load()
        except ArtisanError as error:
            return cls(problems=[str(error)])

    def parser(self, name: str) -> Any:
        """The parser of a command that boots the project before it runs."""
        if name not in self.commands:
            raise UsageError(self._explain_missing(name))
        try:
            parser = Command(name, runnable(self.commands[name].definition)).parser()
        except Exception as error:
            raise DiscoveryError(f"Typer cannot read the parameters of command [{name}]: {error}") from error
        _refuse_project_option(parser, name)
        return parser

    def _add(self, modules: list[ModuleType]) -> None:
        reserved = {"help", *(command.name for command in built_in_commands())}
        for module, command in _commands_in(modules):
            if command.name in reserved:
                self.problems.append(f"Command [{command.name}] in [{module.__name__}] is built in. Rename it.")
            elif self.commands.pop(command.name, None) or command.name in self._taken_twice:
                self._taken_twice.add(command.name)
                self.problems.append(f"Command [{command.name}] is defined again in [{module.__name__}]. Rename one.")
            else:
                self.commands[command.name] = command

    def _explain_missing(self, name: str) -> str:
        if name in self._taken_twice:
            return "\n".join(problem for problem in self.problems if f"[{name}]" in problem)
        known = sorted(
            command.name for command in (*built_in_commands(), *self.commands.values()) if not command.definition.hidden
        )
        related = [other for other in known if other.startswith(name) or other.endswith(f":{name}")]
        if instead := laravel.advice("command", name):
            advice = instead
        elif nearest := related or get_close_matches(name, known, cutoff=0.7):
            advice = f"Did you mean {', '.join(nearest)}?"
        else:
            advice = f"`{PROGRAM} list` shows the commands, and `{PROGRAM} make:command` creates one."
        return "\n".join([f"Command [{name}] is not defined. {advice}", *self.problems])


def _commands_in(modules: list[ModuleType]) -> Iterator[tuple[ModuleType, Command]]:
    # Several modules may add to one Typer, or to one that another has adopted: each counts once.
    homes: dict[typer.Typer, ModuleType] = {}
    for module in modules:
        for value in vars(module).values():
            if issubclass(type(value), typer.Typer):
                homes.setdefault(value, module)
    adopted = {group.typer_instance for application in homes for group in application.registered_groups}
    for application, module in homes.items():
        if application not in adopted:
            yield from ((module, command) for command in commands_of(_as_group_if_needed(application, module)))
    for module in modules:
        if not any(issubclass(type(value), typer.Typer) for value in vars(module).values()):
            yield from ((module, command) for command in commands_of(_from_plain_function(module)))


def _as_group_if_needed(application: typer.Typer, module: ModuleType) -> typer.Typer:
    """A Typer with a name or a callback is a group. Its commands would lose the callback if they stood alone."""
    solved = solve_typer_info_defaults(TyperInfo(application))
    if not solved.name and not solved.callback:
        return application
    holder = typer.Typer()
    holder.add_typer(application, name=solved.name or get_command_name(_file_name(module)))
    return holder


def _from_plain_function(module: ModuleType) -> typer.Typer:
    holder = typer.Typer()
    for name in (_file_name(module), "main"):
        function = vars(module).get(name)
        if inspect.isfunction(function) and function.__module__ == module.__name__:
            holder.command(get_command_name(_file_name(module)))(function)
            break
    return holder


def _file_name(module: ModuleType) -> str:
    return module.__name__.rpartition(".")[2]


def _refuse_project_option(parser: Any, name: str) -> None:
    if any("--project" in parameter.opts for parameter in parser.params):
        raise DiscoveryError(f"Command [{name}] has an option --project, which {PROGRAM} itself takes. Rename it.")
    for subcommand in getattr(parser, "commands", {}).values():
        _refuse_project_option(subcommand, name)
