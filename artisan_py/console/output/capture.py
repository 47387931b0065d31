"""Where a command's output goes: the process's own streams, or the buffer of the `Artisan.call` that runs it."""

import functools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TextIO


@dataclass
class Verbosity:
    quiet: bool = False
    verbose: bool = False


# The default is shared on purpose: the threads of a command that a shell started must all follow its options.
_verbosity: ContextVar[Verbosity] = ContextVar("artisan_verbosity", default=Verbosity())  # noqa: B039
_captured: ContextVar[TextIO | None] = ContextVar("artisan_output", default=None)
_printed: ContextVar[TextIO | None] = ContextVar("artisan_print", default=None)
_routing_lock = threading.Lock()


def verbosity() -> Verbosity:
    """What `-q` and `-v` asked of the running command."""
    return _verbosity.get()


def stream() -> TextIO:
    """Where the running command writes. A thread that it starts needs a copy of its context to write there too."""
    return _nowhere() if verbosity().quiet else _captured.get() or sys.stdout


def error_stream() -> TextIO:
    return _captured.get() or sys.stderr


def called_in_process() -> bool:
    """Whether the running command was started by `Artisan.call` rather than from a shell."""
    return _captured.get() is not None


@contextmanager
def capturing(buffer: TextIO) -> Iterator[None]:
    token, outer = _captured.set(buffer), _verbosity.set(Verbosity())
    try:
        yield
    finally:
        _captured.reset(token)
        _verbosity.reset(outer)


@contextmanager
def including_print() -> Iterator[None]:
    """Count what is printed in the block as the command's output. Under `Artisan.call`, only by this thread or task."""
    if not called_in_process():
        with redirect_stdout(stream()):
            yield
        return
    with _routing_lock:
        router = sys.stdout if isinstance(sys.stdout, _PrintRouter) else _PrintRouter(sys.stdout)
        router.users += 1
        sys.stdout = router
    token = _printed.set(stream())
    try:
        yield
    finally:
        _printed.reset(token)
        with _routing_lock:
            router.users -= 1
            if not router.users and sys.stdout is router:
                sys.stdout = router.original


@functools.cache
def _nowhere() -> TextIO:
    return open(os.devnull, "w", encoding="utf-8", errors="replace")


class _PrintRouter:
    """Stands in for `sys.stdout`. `redirect_stdout` would also take what other threads print."""

    def __init__(self, original: TextIO) -> None:
        self.original = original
        self.users = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(_printed.get() or self.original, name)
