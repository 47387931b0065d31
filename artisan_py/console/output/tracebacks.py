"""Tracebacks that show the user's frames and leave out ours, unless `-v` asks for all."""

import importlib.util
import os
from collections.abc import Iterator
from traceback import FrameSummary, StackSummary, TracebackException

import artisan_py
from artisan_py.console.output import terminal
from artisan_py.console.output.capture import verbosity
from artisan_py.errors import ArtisanError

# Found without importing them, which a worker's processes have no other reason to do. An older Typer needs Click.
_SPECS = map(importlib.util.find_spec, ("typer", "click"))
_TYPER = [folder for spec in _SPECS for folder in getattr(spec, "submodule_search_locations", ())]
_OURS = (*(folder + os.sep for folder in (*artisan_py.__path__, *_TYPER)), "<frozen importlib")


def report(error: BaseException) -> int:
    """Say what ended a command, and return its exit code."""
    if verbosity().verbose or not isinstance(error, ArtisanError | KeyboardInterrupt):
        print_traceback(error)
    if isinstance(error, ArtisanError):
        terminal.error(str(error))
    return 130 if isinstance(error, KeyboardInterrupt) else 1


def print_traceback(error: BaseException) -> None:
    summary = TracebackException.from_exception(error)
    # With none of the user's frames the fault is ours, and a bug report needs them all.
    is_theirs = isinstance(error, SyntaxError | ArtisanError) or any(
        _users_frames(one.stack) for one in _parts(summary)
    )
    if is_theirs and not verbosity().verbose:
        for part in _parts(summary):
            part.stack = StackSummary.from_list(_users_frames(part.stack))
    terminal.line("".join(summary.format()).rstrip("\n"), stderr=True)


def _users_frames(stack: StackSummary) -> list[FrameSummary]:
    return [frame for frame in stack if not frame.filename.startswith(_OURS)]


def _parts(summary: TracebackException) -> Iterator[TracebackException]:
    pending = [summary]
    while pending:
        part = pending.pop()
        yield part
        pending += [other for other in (part.__cause__, part.__context__, *(part.exceptions or ())) if other]
