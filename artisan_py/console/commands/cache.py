from typing import Annotated

import typer

from artisan_py import runtime
from artisan_py.console.output import terminal

commands = typer.Typer()


@commands.command("cache:clear")
def clear(
    locks: Annotated[bool, typer.Option("--locks", help="Free every Cache.lock instead, and keep the values.")] = False,
) -> None:
    """Remove every cached value."""
    cache = runtime.application().cache
    if locks:
        cache.flush_locks()
        terminal.info("Application cache locks cleared successfully.")
    else:
        cache.flush()
        terminal.info("Application cache cleared successfully.")


@commands.command("cache:forget")
def forget(key: Annotated[str, typer.Argument(help="The key to remove.")]) -> None:
    """Remove one cached value."""
    if runtime.application().cache.forget(key):
        terminal.info(f"The [{key}] key has been removed from the cache.")
    else:
        terminal.info(f"The [{key}] key is not in the cache.")
