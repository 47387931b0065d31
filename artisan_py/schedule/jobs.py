"""The jobs that carry scheduled commands and functions to a worker.

A row only names its task. What runs comes from the worker's own schedule, so a row cannot make it run anything else.
"""

import inspect
import os
import subprocess
import tempfile
from dataclasses import dataclass

from artisan_py import runtime
from artisan_py.errors import ArtisanError
from artisan_py.queue.job import Job
from artisan_py.schedule.processes import start_command

_OUTPUT_KEPT = 50_000


class ScheduledCommandError(ArtisanError):
    """A scheduled command ended with an exit code other than 0."""


@dataclass
class ScheduledWork(Job):
    task: str
    timing: str
    timeout: float
    work: str | None = None
    """The fingerprint of the function or command line."""


class ScheduledCall(ScheduledWork):
    def handle(self) -> object:
        from artisan_py.schedule.task import CallTask

        app = runtime.application()
        return app.container.call(app.schedule.find(CallTask, self).function)


class ScheduledAsyncCall(ScheduledCall):
    async def handle(self) -> object:
        result = super().handle()
        return await result if inspect.isawaitable(result) else result


class ScheduledCommand(ScheduledWork):
    keep_result = 48 * 3600

    def handle(self) -> str:
        """Returns the end of the command's output."""
        from artisan_py.schedule.task import CommandTask

        app = runtime.application()
        words = app.schedule.find(CommandTask, self).words
        # In this process the command's transactions would become part of the job's, and last as long.
        with tempfile.TemporaryFile() as log:
            code = start_command(app, words, stdin=subprocess.DEVNULL, stdout=log, stderr=log).wait()
            log.seek(max(0, log.seek(0, os.SEEK_END) - _OUTPUT_KEPT))
            printed = log.read().decode(errors="replace")
        if code:
            raise ScheduledCommandError(f"[{self.task}] ended with exit code {code}.\n{printed.strip()}".strip())
        return printed
