from typing import Annotated

import typer

from artisan_py import runtime
from artisan_py.console.catalog import PROGRAM, UsageError
from artisan_py.console.environment import current_project
from artisan_py.console.output import terminal
from artisan_py.console.queue_arguments import Json

commands = typer.Typer()


@commands.command("about")
def about(
    only: Annotated[str | None, typer.Option("--only", help="Sections to show: environment, drivers.")] = None,
    as_json: Json = False,
) -> None:
    """Show the versions, folders and drivers in use."""
    sections = {"environment": _environment, "drivers": _drivers}
    wanted = [name.strip().lower() for name in (only or "").split(",") if name.strip()] or list(sections)
    for name in wanted:
        if name not in sections:
            raise UsageError(f"There is no section [{name}]. The sections are {' and '.join(sections)}.")
    facts = {name: sections[name]() for name in wanted}
    if as_json:
        terminal.json_output(
            {
                name: {label.lower().replace(" ", "_").replace("-", "_"): value for label, value in rows.items()}
                for name, rows in facts.items()
            }
        )
        return
    for name, rows in facts.items():
        terminal.line()
        terminal.two_columns(name.capitalize(), left_color="green")
        for label, value in rows.items():
            terminal.two_columns(label, value)
    terminal.line()


def _environment() -> dict[str, str]:
    import platform
    from importlib.metadata import version

    project = current_project()
    return {
        f"{PROGRAM} version": version(PROGRAM),
        "Python version": platform.python_version(),
        "SQLAlchemy version": version("sqlalchemy"),
        "Root": str(project.root),
        "Package": project.package,
    }


def _drivers() -> dict[str, str]:
    app = runtime.application()
    return {
        "Database": app.database.describe(),
        "Queue": app.settings.queue_connection,
        "Cache": app.settings.cache_store,
    }
