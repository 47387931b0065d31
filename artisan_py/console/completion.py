"""Shell completion. Typer does the work, given one group that holds every command."""

import io
import os
import re
from contextlib import redirect_stdout, suppress
from typing import Annotated, Any

import typer
from typer.main import get_command

from artisan_py.console import global_options
from artisan_py.console.catalog import PROGRAM, built_in_commands
from artisan_py.console.project_commands import ProjectCommands


def complete(arguments: list[str]) -> None:
    """Answer the shell, or show or install its script."""
    application = typer.Typer(rich_markup_mode=None)
    application.callback()(_global_options)
    group: Any = get_command(application)
    # The shell would offer whatever a module prints on import.
    with redirect_stdout(io.StringIO()):
        own = ProjectCommands.load_what_works()
    for command in built_in_commands():
        group.add_command(command.parser(), command.name)
    for name in own.commands:
        # A broken command reports its fault when it is run, not on each press of Tab.
        with suppress(Exception):
            group.add_command(own.parser(name), name)
    global_options.add_to(group)
    if os.environ.get("_ARTISAN_PY_COMPLETE") == "complete_bash":
        _answer_bash(group)
    else:
        group.main(arguments, PROGRAM)


def _answer_bash(group: Any) -> None:
    """Bash splits `make:ev` into three words, and replaces only what follows the colon."""
    typed = os.environ["COMP_WORDS"].split("\n")[: int(os.environ["COMP_CWORD"]) + 1]
    words = re.sub(r"\n:(\n(?=.))?", ":", "\n".join(typed)).split("\n")
    os.environ.update(COMP_WORDS="\n".join(words), COMP_CWORD=str(len(words) - 1))
    with redirect_stdout(io.StringIO()) as answer, suppress(SystemExit):
        group.main([], PROGRAM)
    kept = words[-1][: words[-1].rfind(":") + 1]
    for offer in answer.getvalue().splitlines():
        print(offer.removeprefix(kept))


def _global_options(
    project: Annotated[str, typer.Option(help="The project's root folder.")] = "",
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    pass
