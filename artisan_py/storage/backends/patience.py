"""For callers that would rather be told of a lock than wait for it, such as a button."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from artisan_py.errors import DatabaseBusyError

patience: ContextVar[float | None] = ContextVar("artisan_patience", default=None)


class WriteLockError(DatabaseBusyError):
    """Another writer was in the way for too long."""


@contextmanager
def waiting_at_most(seconds: float) -> Iterator[None]:
    """Where one writer keeps all others out, each write in the block raises WriteLockError after this long."""
    token = patience.set(seconds)
    try:
        yield
    finally:
        patience.reset(token)
