"""A scheduler beside a worker, for `queue:work --schedule`."""

import logging
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from artisan_py import runtime
from artisan_py.schedule.processes import start_command

if TYPE_CHECKING:
    from artisan_py.application import Application

logger = logging.getLogger("artisan_py.schedule")

_WATCH_INTERVAL = 0.25
_RESTART_PAUSE = 5.0
_PATIENCE = 2.0


def start_in_background(app: "Application") -> Callable[[], None]:
    """Run the schedule until the result is called. It prints nothing, and logs its errors.

    A booted application ticks in a thread. Any other, such as a supervisor's, which runs none of the project's code,
    ticks in a child process, which is replaced if it dies and ends when this one does.
    """
    stopped = threading.Event()
    target = _tick_here if runtime.running() is app else _tick_in_child
    thread = threading.Thread(target=target, args=(app, stopped), name="artisan-scheduler", daemon=True)
    thread.start()

    def stop() -> None:
        stopped.set()
        thread.join(2 * _PATIENCE)

    return stop


def _tick_here(app: "Application", stopped: threading.Event) -> None:
    from artisan_py.schedule.scheduler import Scheduler

    while not stopped.is_set():
        try:
            Scheduler(app).work(lambda report: None, stopped.wait)
        except Exception:
            logger.exception("The scheduler failed, and starts again in %g s.", _RESTART_PAUSE)
            stopped.wait(_RESTART_PAUSE)


def _tick_in_child(app: "Application", stopped: threading.Event) -> None:
    while not stopped.is_set():
        # In a session of its own, so that a signal meant for the worker does not look like its death.
        child = start_command(app, ["schedule:work", "--beside-worker"], stdin=subprocess.PIPE, start_new_session=True)
        while child.poll() is None and not stopped.is_set():
            stopped.wait(_WATCH_INTERVAL)
        with suppress(subprocess.TimeoutExpired):
            child.communicate(timeout=_PATIENCE)
        child.kill()
        code = child.wait()
        if not stopped.is_set():
            logger.warning("The scheduler ended with exit code %s, and starts again in %g s.", code, _RESTART_PAUSE)
            stopped.wait(_RESTART_PAUSE)
