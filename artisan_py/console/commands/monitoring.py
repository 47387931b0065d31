"""`queue:dashboard` and `queue:top`."""

from typing import Annotated

import typer

from artisan_py import runtime
from artisan_py.console.output import terminal
from artisan_py.errors import ArtisanError

commands = typer.Typer()


@commands.command("queue:dashboard")
def serve_dashboard(
    host: Annotated[str, typer.Option(help="Beyond loopback, set QUEUE_DASHBOARD_PASSWORD.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8300,
) -> None:
    """Serve the web dashboard, and /metrics for Prometheus."""
    from artisan_py.dashboard.application import Source
    from artisan_py.dashboard.site import serve

    source = Source()
    source.app.database.require_tables()
    try:
        source.booted()
    except ArtisanError as error:
        terminal.warn(f"Events and the schedule cannot be shown. {error}", stderr=True)
    serve(source, host, port, lambda address: terminal.info(f"The dashboard is at {address} (Ctrl+C stops it)."))


@commands.command("queue:top")
def show_top(
    interval: Annotated[float, typer.Option(min=0.1, max=3600, help="Seconds between two readings.")] = 1,
    once: Annotated[bool, typer.Option("--once", help="Print one reading, as when the output is no terminal.")] = False,
) -> None:
    """Watch queues and workers, live."""
    from artisan_py.console.output import top
    from artisan_py.durations import seconds

    top.show(runtime.unbooted(), seconds(interval, "--interval"), once=once)
