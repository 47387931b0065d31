"""`init`."""

import os
from contextlib import chdir
from pathlib import Path
from typing import Annotated

import typer

from artisan_py.console.output import terminal

commands = typer.Typer()


@commands.command("init")
def init(
    package: Annotated[str | None, typer.Option("--package", help="Your package, such as src/shop.")] = None,
    sessions: Annotated[str | None, typer.Option("--sessions", help="Your sessions, as app.db:SessionLocal.")] = None,
    flask: Annotated[str | None, typer.Option("--flask", help="Your Flask application, as blog:create_app.")] = None,
) -> None:
    """Find the project's package, .env and database, and write [tool.artisan] to pyproject.toml."""
    from artisan_py.console.scaffold import init as initializing
    from artisan_py.errors import ConfigurationError

    root = initializing.project_root()
    file = os.path.relpath(root / "pyproject.toml")
    if not initializing.is_set_up(root):
        table = initializing.propose(root, package, sessions, flask)
        initializing.append_table(root, table)
        terminal.info(f"Added [tool.artisan] to [{file}].")
    elif package or sessions or flask:
        raise ConfigurationError(f"[{file}] has [tool.artisan] already, and init overwrites nothing. Edit it there.")
    else:
        terminal.info(f"[{file}] has [tool.artisan] already.")
    _describe(root)


def _describe(root: Path) -> None:
    from artisan_py.application import Application
    from artisan_py.console.environment import prepare_process

    advice = [] if Path.cwd().is_relative_to(root) else [f"Run artisan-py in {os.path.relpath(root)}/ from now on."]
    if not terminal.called_in_process():
        os.environ["ARTISAN_PROJECT"] = str(root)
    # An application's own settings often name files from the folder that it is started in.
    with chdir(root):
        prepare_process()
        app = Application(root)
        settings = app.settings
        facts = {
            "Package": app.project.relative(app.project.package_path),
            "Settings": os.path.relpath(settings.env_file) if settings.env_file.is_file() else None,
            "Sessions": settings.sessions,
            "Flask application": settings.flask,
        }
        for label, value in facts.items():
            if value:
                terminal.two_columns(label, value)
        database = app.database
    terminal.two_columns("Database", database.describe())
    if not database.backend.migrates_itself:
        advice.append("Create the queue's tables: artisan-py migrate")
    if (root / "alembic.ini").is_file() or (root / "migrations" / "env.py").is_file():
        advice.append("Keep autogenerate off the queue's tables: give Alembic include_name=alembic_include_name")
    terminal.line()
    for line in [*advice, "Write a job: artisan-py make:job SendMail", "Start a worker: artisan-py queue:work"]:
        terminal.bullet(line)
    terminal.line()
