"""Imports at start-up, without the garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from artisan_py.console.output.capture import called_in_process

_is_our_process = False


def own_the_process() -> None:
    """For our programs' entry points. In anybody else's process the collector is left alone."""
    global _is_our_process
    _is_our_process = True


@contextmanager
def loading_libraries() -> Iterator[None]:
    """What the block makes lasts as long as the process, so it is searched for garbage neither now nor at the exit."""
    if not _is_our_process or called_in_process() or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
