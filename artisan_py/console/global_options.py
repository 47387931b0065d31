"""`-q`, `-v`, `-n` and `--no-ansi`, which every command takes, before or after its name."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer.main import get_command

from artisan_py.console.output.capture import called_in_process, verbosity

MEANINGS = {
    "-q, --quiet": "Print only warnings and errors, and ask nothing.",
    "-v, --verbose": "Print more: whole tracebacks and messages, and jobs' ids.",
    "-n, --no-interaction": "Ask nothing, as when there is no terminal.",
    "--no-ansi": "Use no colour, and never move the cursor.",
}


def is_global(word: str) -> bool:
    """Short ones may be joined, as in `-vvv` or `-qn`."""
    if word.startswith("--"):
        return any(word in names.split(", ") for names in MEANINGS)
    return len(word) > 1 and word[0] == "-" and set(word[1:]) <= set("qvn")


@contextmanager
def for_one_command() -> Iterator[None]:
    """Gives the process its terminal back once the command has ended."""
    stdin = sys.stdin
    try:
        yield
    finally:
        sys.stdin = stdin


def apply(word: str) -> None:
    letters = {"--quiet": "q", "--verbose": "v", "--no-interaction": "n", "--no-ansi": ""}.get(word, word)
    verbosity().quiet |= "q" in letters
    verbosity().verbose |= "v" in letters
    # With no terminal to read from, the prompts of the project's own commands end too. Piped input stays.
    if ("q" in letters or "n" in letters) and sys.stdin is not None and sys.stdin.isatty():
        sys.stdin = io.TextIOWrapper(io.BytesIO(), "utf-8")
    if word == "--no-ansi" and not called_in_process():
        # Libraries and child processes read these too.
        os.environ.update(NO_COLOR="1", TERM="dumb")


def add_to(parser: Any) -> None:
    """Give them to a command and its subcommands. Where one has an option of the same name, that wins."""
    for subcommand in getattr(parser, "commands", {}).values():
        add_to(subcommand)
    taken = {name for parameter in parser.params for name in (*parameter.opts, *parameter.secondary_opts)}
    for option in _options():
        option.opts = [name for name in option.opts if name not in taken]
        if option.opts:
            parser.params.append(option)


def _options() -> list[Any]:
    def option(names: str) -> Any:
        def given(value: bool) -> None:
            if value:
                apply(names.split()[-1])

        return typer.Option(*names.split(", "), help=MEANINGS[names], callback=given, is_eager=True, expose_value=False)

    quiet, verbose, no_interaction, no_ansi = map(option, MEANINGS)

    def holder(
        artisan_quiet: Annotated[bool, quiet] = False,
        artisan_verbose: Annotated[bool, verbose] = False,
        artisan_no_interaction: Annotated[bool, no_interaction] = False,
        artisan_no_ansi: Annotated[bool, no_ansi] = False,
    ) -> None: ...

    application = typer.Typer(add_completion=False, rich_markup_mode=None)
    application.command()(holder)
    return list(get_command(application).params)
