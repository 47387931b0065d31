import keyword
import re
import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from artisan_py.console.catalog import PROGRAM, find_built_in
from artisan_py.console.output import terminal
from artisan_py.errors import ArtisanError

if TYPE_CHECKING:
    from artisan_py.console.scaffold.generator import Generator
    from artisan_py.console.scaffold.source_files import SourceClass

commands = typer.Typer()

Name = Annotated[str | None, typer.Argument(help="Such as InvoicePaid, invoice_paid or Billing/InvoicePaid.")]
Force = Annotated[bool, typer.Option("--force", "-f", help="Overwrite what exists.")]


@commands.command("make:event")
def make_event(name: Name = None, force: Force = False) -> None:
    """Create an event class."""
    _generator("Event", "events", name).create("event", force)


@commands.command("make:listener")
def make_listener(
    name: Name = None,
    event: Annotated[str | None, typer.Option("--event", "-e", help="The event class to listen for.")] = None,
    queued: Annotated[bool, typer.Option("--queued", help="Run the listener on the queue.")] = False,
    force: Force = False,
) -> None:
    """Create an event listener class."""
    generator = _generator("Listener", "listeners", name)
    found = alias = None
    if name is None and event is None:
        event = terminal.ask("What event should be listened for? (Optional)") or None
    if event is not None:
        found = _find_or_offer_event(generator, event, force)
        alias = f"{found.name}Event" if found.name in (generator.name.class_name, "ShouldQueue") else None
    generator.create("listener", force, event=found, alias=alias, queued=queued)
    if found is None:
        terminal.line("  It hears nothing until you replace `object` in its type hint with an event class.\n")


@commands.command("make:job")
def make_job(name: Name = None, force: Force = False) -> None:
    """Create a job class."""
    _generator("Job", "jobs", name).create("job", force)


@commands.command("make:job-middleware")
def make_job_middleware(name: Name = None, force: Force = False) -> None:
    """Create a job middleware class."""
    _generator("Middleware", "jobs/middleware", name).create("job_middleware", force)


@commands.command("make:provider")
def make_provider(name: Name = None, force: Force = False) -> None:
    """Create a service provider class."""
    _generator("Provider", "providers", name).create("provider", force)


@commands.command("make:observer")
def make_observer(
    name: Name = None,
    model: Annotated[str | None, typer.Option("--model", "-m", help="The model class to observe.")] = None,
    force: Force = False,
) -> None:
    """Create a model observer class."""
    from artisan_py.console.scaffold.names import snake_case

    generator = _generator("Observer", "observers", name)
    found, alias, parameter = None, None, "model"
    if name is None and model is None:
        model = terminal.ask("What model should be observed? (Optional)") or None
    if model is not None:
        found = generator.find_class("model", model, f"Define it in [{generator.project.package}.models] first.")
        alias = f"{found.name}Model" if found.name in (generator.name.class_name, "Observer") else None
        if (snake := snake_case(found.name)) != "self" and snake.isidentifier() and not keyword.iskeyword(snake):
            parameter = snake
    generator.create("observer", force, model=found, alias=alias, parameter=parameter)


@commands.command("make:command")
def make_command(
    name: Name = None,
    command: Annotated[
        str | None, typer.Option("--command", help="What to type to run it. SendReport gives app:send-report.")
    ] = None,
    force: Force = False,
) -> None:
    """Create a console command."""
    generator = _generator("Console command", "commands", name)
    if command is None:
        command = "app:" + "-".join((*generator.name.folders, generator.name.snake)).replace("_", "-")
    elif not re.fullmatch(r"\w[\w:.-]*", command := command.strip()):
        raise ArtisanError(f"[{command}] cannot name a command. Use letters, digits, - and :, as in reports:send.")
    if command == "help" or find_built_in(command):
        raise ArtisanError(f"The command [{command}] is built in. Choose another name.")
    generator.create("command", force, command=command)


@commands.command("stub:publish")
def publish_stubs(force: Force = False) -> None:
    """Copy the generators' templates to stubs/, to edit them."""
    from artisan_py.console.environment import current_project
    from artisan_py.console.scaffold.stubs import built_in_stubs

    folder = current_project().root / "stubs"
    stubs = sorted(built_in_stubs().glob("*.jinja"))
    kept = [stub for stub in stubs if (folder / stub.name).exists() and not force]
    try:
        folder.mkdir(exist_ok=True)
        for stub in stubs:
            if stub not in kept:
                (folder / stub.name).write_bytes(stub.read_bytes())
    except OSError as error:
        raise ArtisanError(f"[{error.filename}] cannot be written: {error.strerror}.") from error
    terminal.info("Stubs published successfully.")
    for stub in kept:
        terminal.two_columns(f"stubs/{stub.name}", "KEPT (--force overwrites it)", color="yellow")


def _find_or_offer_event(listener: "Generator", typed: str, force: bool) -> "SourceClass":
    from artisan_py.console.scaffold.generator import ClassNotFoundError

    advice = "" if terminal.can_ask() else f"`{PROGRAM} make:event {shlex.quote(typed)}` creates it."
    try:
        return listener.find_class("event", typed, advice)
    except ClassNotFoundError as missing:
        if not terminal.can_ask():
            raise
        terminal.warn(str(missing), stderr=True)
    event = _generator("Event", "events", typed)
    listener.check_place(force)
    event.check_place(force=False)
    terminal.confirm(f"Create the event [{event.project.relative(event.path)}]?")
    event.create("event", force=False)
    return listener.find_class("event", typed, "")


def _generator(label: str, folder: str, name: str | None) -> "Generator":
    from artisan_py.console.scaffold.generator import Generator

    return Generator(label, folder, name)
