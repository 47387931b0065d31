"""The jobs that carry scheduled commands and functions to a worker.

A row only names its task. What runs comes from the worker's own schedule, so a row cannot make it run anything else.
"""

import inspect
import os
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

from artisan_py import runtime
from artisan_py.errors import ArtisanError
from artisan_py.queue.run.handler import Envoy
from artisan_py.schedule.processes import start_command

_OUTPUT_KEPT = 50_000


class ScheduledCommandError(ArtisanError):
    """A scheduled command ended with an exit code other than 0."""


@dataclass
class ScheduledWork(Envoy):
    task: str
    timing: str
    timeout: float
    work: str | None = None
    """The fingerprint of the function or command line."""


class ScheduledCall(ScheduledWork):
    def find_code(self) -> Callable[..., object]:
        from artisan_py.schedule.task import CallTask

        return runtime.application().schedule.find(CallTask, self).function

    def handle(self) -> object:
        return runtime.application().container.call(self.find_code())


class ScheduledAsyncCall(ScheduledCall):
    async def handle(self) -> object:
        result = super().handle()
        return await result if inspect.isawaitable(result) else result


class ScheduledCommand(ScheduledWork):
    keep_result = 48 * 3600

    def find_code(self) -> list[str]:
        from artisan_py.schedule.task import CommandTask

        return runtime.application().schedule.find(CommandTask, self).words

    def handle(self) -> str:
        """Returns the end of the command's output."""
        app, words = runtime.application(), self.find_code()
        # In this process the command's transactions would become part of the job's, and last as long.
        with tempfile.TemporaryFile() as log:
            code = start_command(app, words, stdin=subprocess.DEVNULL, stdout=log, stderr=log).wait()
            log.seek(max(0, log.seek(0, os.SEEK_END) - _OUTPUT_KEPT))
            printed = log.read().decode(errors="replace")
        if code:
            raise ScheduledCommandError(f"[{self.task}] ended with exit code {code}.\n{printed.strip()}".strip())
        return printed
