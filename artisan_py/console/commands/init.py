"""`init`."""

import os
from contextlib import chdir
from pathlib import Path
from typing import Annotated

import typer

from artisan_py.console.output import terminal

commands = typer.Typer()

_DJANGO = (
    "This is a Django project, and Django's ORM is not supported: artisan-py works with SQLAlchemy.\n"
    "It does not read DATABASES or call django.setup(), a job cannot carry a Django model, and a dispatch is not\n"
    "part of transaction.atomic(), so a job may start before its data is committed, or outlive a rollback."
)


@commands.command("init")
def init(
    package: Annotated[str | None, typer.Option("--package", help="Your package, such as src/shop.")] = None,
    sessions: Annotated[str | None, typer.Option("--sessions", help="Your sessions, as app.db:SessionLocal.")] = None,
    flask: Annotated[str | None, typer.Option("--flask", help="Your Flask application, as blog:create_app.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Set up a Django project all the same.")] = False,
) -> None:
    """Find the project's package, .env and database, and write [tool.artisan] to pyproject.toml."""
    from artisan_py.console.scaffold import init as initializing
    from artisan_py.console.scaffold.existing_app import uses_django
    from artisan_py.errors import ConfigurationError

    root = initializing.project_root()
    file = os.path.relpath(root / "pyproject.toml")
    for option, value in {"--package": package, "--sessions": sessions, "--flask": flask}.items():
        if value is not None and not value.strip():
            raise ConfigurationError(f"{option} is empty. Give it a value, or leave it out.")
    is_new = not initializing.is_set_up(root)
    if uses_django(root):
        if is_new and not (force or sessions):
            raise ConfigurationError(f"{_DJANGO}\nTo use it all the same, set DATABASE_URL and pass --force.")
        terminal.warn(_DJANGO, stderr=True)
    if is_new:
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
