"""`key:generate`."""

from typing import Annotated

import typer

from artisan_py.console.output import terminal

commands = typer.Typer()


@commands.command("key:generate")
def generate(
    show: Annotated[bool, typer.Option("--show", help="Print a new key, and write nothing.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Rotate an existing key without asking.")] = False,
) -> None:
    """Write a new APP_KEY for encrypted jobs to .env."""
    from artisan_py.console import app_key
    from artisan_py.console.environment import current_project
    from artisan_py.queue.encryption import generate_key
    from artisan_py.settings import Settings

    if show:
        terminal.line(generate_key())
        return
    project = current_project()
    settings = Settings.load(project)
    app_key.check_writable(settings)
    if settings.app_key:
        terminal.confirm("APP_KEY is already set. Replace it, and keep the old key in APP_PREVIOUS_KEYS?", force)
    app_key.write_new_key(settings)
    rotated = " The old key is now in APP_PREVIOUS_KEYS. Restart the workers, and then the application."
    terminal.info(
        f"Application key set successfully in [{project.relative(settings.env_file)}]."
        + (rotated if settings.app_key else "")
    )
