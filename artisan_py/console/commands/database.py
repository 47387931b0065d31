"""`migrate`."""

from typing import Annotated

import typer

from artisan_py import runtime
from artisan_py.console.output import terminal

commands = typer.Typer()


@commands.command("migrate")
def migrate(
    force: Annotated[bool, typer.Option("--force", help="Accepted as in Laravel; nothing is asked.")] = False,
) -> None:
    """Create or upgrade the tables of the queue and the cache."""
    database = runtime.unbooted().database
    terminal.info(f"Migrated [{database.describe()}]." if database.migrate() else "Nothing to migrate.")
