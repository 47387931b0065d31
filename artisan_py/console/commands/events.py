"""`event:list`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from artisan_py import runtime
from artisan_py.console.output import terminal
from artisan_py.console.queue_arguments import Json
from artisan_py.errors import ArtisanError

if TYPE_CHECKING:
    from artisan_py.events.listing import ListenerListing

commands = typer.Typer()


@commands.command("event:list")
def list_events(
    event: Annotated[str, typer.Option("--event", help="Only events whose name contains this text.")] = "",
    as_json: Json = False,
    as_mermaid: Annotated[bool, typer.Option("--mermaid", help="Print a Mermaid flowchart.")] = False,
) -> None:
    """List the application's events, and their listeners in call order."""
    from artisan_py.events.listing import mermaid

    if as_json and as_mermaid:
        raise ArtisanError("Pass either --json or --mermaid, not both.")
    wanted = event.strip().rpartition("\\")[2].casefold()
    listings = [each for each in runtime.application().events.listing() if wanted in each.event.casefold()]
    if as_json:
        terminal.json_list(asdict(listing) for listing in listings)
    elif as_mermaid:
        terminal.line(mermaid(listings))
    elif not listings:
        terminal.info(f"No event matching [{event}] has listeners." if wanted else "No event has listeners.")
    else:
        terminal.line()
        for listing in listings:
            terminal.two_columns(listing.event)
            for listener in listing.listeners:
                terminal.bullet(listener.name + _note(listener))
        terminal.line()


def _note(listener: "ListenerListing") -> str:
    if listener.queued:
        return f" (queued on {listener.queue})" if listener.queue else " (queued)"
    return " (after commit)" if listener.after_commit else ""
