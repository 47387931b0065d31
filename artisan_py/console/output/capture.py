"""Where a command's output goes: the process's own streams, or the buffer of the `Artisan.call` that runs it."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TextIO

_captured: ContextVar[TextIO | None] = ContextVar("artisan_output", default=None)
_printed: ContextVar[TextIO | None] = ContextVar("artisan_print", default=None)
_routing_lock = threading.Lock()


def stream() -> TextIO:
    """Where the running command writes. A thread that it starts needs a copy of its context to write there too."""
    return _captured.get() or sys.stdout


def error_stream() -> TextIO:
    return _captured.get() or sys.stderr


def called_in_process() -> bool:
    """Whether the running command was started by `Artisan.call` rather than from a shell."""
    return _captured.get() is not None


@contextmanager
def capturing(buffer: TextIO) -> Iterator[None]:
    token = _captured.set(buffer)
    try:
        yield
    finally:
        _captured.reset(token)


@contextmanager
def including_print() -> Iterator[None]:
    """Under `Artisan.call`, count what this thread or task prints in the block as the command's output."""
    if not called_in_process():
        yield
        return
    with _routing_lock:
        router = sys.stdout if isinstance(sys.stdout, _PrintRouter) else _PrintRouter(sys.stdout)
        router.users += 1
        sys.stdout = router
    token = _printed.set(_captured.get())
    try:
        yield
    finally:
        _printed.reset(token)
        with _routing_lock:
            router.users -= 1
            if not router.users and sys.stdout is router:
                sys.stdout = router.original


class _PrintRouter:
    """Stands in for `sys.stdout`. `redirect_stdout` would also take what other threads print."""

    def __init__(self, original: TextIO) -> None:
        self.original = original
        self.users = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(_printed.get() or self.original, name)
