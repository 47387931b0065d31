from typing import Annotated

import typer

commands = typer.Typer()


@commands.command("list")
def list_commands(
    prefix: Annotated[str, typer.Argument(help="Only this group of commands, such as queue.", show_default=False)] = "",
) -> None:
    """List the commands, with the project's own."""
    from artisan_py.console.catalog import PROGRAM, UsageError, built_in_commands, version
    from artisan_py.console.output import terminal
    from artisan_py.console.output.command_list import print_overview
    from artisan_py.console.project_commands import ProjectCommands

    own = ProjectCommands.load_what_works()
    found = [*built_in_commands(), *own.commands.values()]
    if prefix:
        found = [command for command in found if command.name.partition(":")[0] == prefix.rstrip(":")]
        if not found:
            raise UsageError(f"There are no commands in the [{prefix}] group.")
    terminal.line(f"{PROGRAM} {version()}\n")
    print_overview(found)
    for problem in own.problems:
        terminal.warn(problem, stderr=True)
