"""Fresh interpreters for a worker's processes."""

import sys

from artisan_py.console.output.capture import called_in_process, verbosity


def can_supervise() -> bool:
    return not called_in_process() and sys.platform != "win32"


def worker_command(entry: str) -> list[str]:
    """Runs a program of `processes.py` in an interpreter that finds the same packages as this one."""
    start = f"from artisan_py.console.worker.processes import run; run({entry!r}, **{vars(verbosity())})"
    return [sys.executable, "-P", "-c", f"import sys; sys.path[:] = {sys.path!r}; {start}"]
