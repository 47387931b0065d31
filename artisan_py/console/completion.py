"""Shell completion. Typer does the work, given one group that holds every command."""

import io
from contextlib import redirect_stdout, suppress
from typing import Annotated, Any

import typer
from typer.main import get_command

from artisan_py.console.catalog import PROGRAM, built_in_commands
from artisan_py.console.project_commands import ProjectCommands


def complete(arguments: list[str]) -> None:
    """Answer the shell, or show or install its script, and exit."""
    application = typer.Typer(rich_markup_mode=None)
    application.callback()(_global_options)
    group: Any = get_command(application)
    # The shell would offer whatever a module prints on import.
    with redirect_stdout(io.StringIO()):
        own = ProjectCommands.load_what_works()
    for command in (*built_in_commands(), *own.commands.values()):
        # A broken command reports its fault when it is run, not on each press of Tab.
        with suppress(Exception):
            group.add_command(command.parser(), command.name)
    group.main(arguments, PROGRAM)


def _global_options(
    project: Annotated[str, typer.Option(help="The project's root folder.")] = "",
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    pass
