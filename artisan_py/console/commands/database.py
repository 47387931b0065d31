"""`migrate` and `migrate:status`."""

from typing import Annotated

import typer

from artisan_py import runtime
from artisan_py.console.output import terminal
from artisan_py.console.queue_arguments import Json, monitor

commands = typer.Typer()


@commands.command("migrate")
def migrate(
    force: Annotated[bool, typer.Option("--force", help="Accepted as in Laravel; nothing is asked.")] = False,
) -> None:
    """Create or upgrade the tables of the queue and the cache."""
    database = runtime.unbooted().database
    terminal.info(f"Migrated [{database.describe()}]." if database.migrate() else "Nothing to migrate.")


@commands.command("migrate:status")
def status(
    pending: Annotated[bool, typer.Option("--pending", help="Only those that have not run.")] = False,
    as_json: Json = False,
) -> None:
    """Show which migrations of the queue's tables have run."""
    found = {name: has_run for name, has_run in monitor().migrations().items() if not (pending and has_run)}
    if as_json:
        terminal.json_list({"migration": name, "ran": has_run} for name, has_run in found.items())
    elif not found:
        terminal.info("No pending migrations.")
    else:
        terminal.line()
        terminal.two_columns("Migration name", "Status", color="gray", left_color="gray")
        for name, has_run in found.items():
            terminal.two_columns(name, "Ran" if has_run else "Pending", color="green" if has_run else "yellow")
        terminal.line()
