"""Fresh interpreters for a worker's processes."""

import sys

from artisan_py.console.output.capture import called_in_process


def can_supervise() -> bool:
    return not called_in_process() and sys.platform != "win32"


def worker_command(entry: str) -> list[str]:
    """Calls a function of `worker_process` in an interpreter that finds the same packages as this one."""
    start = (
        f"import sys; sys.path[:] = {sys.path!r}; from artisan_py.console.worker.processes import {entry}; {entry}()"
    )
    return [sys.executable, "-P", "-c", start]
