"""The job of `Artisan.queue`. Every worker loads this module, so Typer is imported only for a command."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import dropwhile

from artisan_py.console.artisan import Artisan
from artisan_py.console.output.capture import capturing
from artisan_py.durations import Duration, seconds
from artisan_py.errors import ArtisanError
from artisan_py.queue.job import Job

# A row in the database must not make a worker run any code or write files, and the rest of these never end.
_NOT_FOR_WORKERS = (
    *("tinker", "init", "make:", "stub:", "key:"),
    *("queue:work", "queue:listen", "queue:dashboard", "schedule:work"),
)
_OUTPUT_KEPT = 50_000


class QueuedCommandError(ArtisanError):
    """A queued command ended with an exit code other than 0."""


@dataclass
class QueuedCommand(Job):
    command: str
    parameters: dict[str, list[str | bool]]
    timeout: float | None

    @classmethod
    def of(cls, command: str, parameters: Mapping[str, object], timeout: Duration | None) -> "QueuedCommand":
        from artisan_py.console.catalog import find_built_in
        from artisan_py.console.parameters import plain
        from artisan_py.console.project_commands import ProjectCommands

        name = _name_for_a_worker(command)
        if not find_built_in(name):
            # The process is the application's, as under `Artisan.call`.
            with capturing(io.StringIO()):
                ProjectCommands.load().parser(name)
        return cls(command, plain(parameters), None if timeout is None else seconds(timeout, "A command's timeout"))

    def handle(self) -> str:
        """Returns the end of the command's output."""
        name = _name_for_a_worker(self.command)
        code, printed = Artisan.call(self.command, self.parameters), Artisan.output()[-_OUTPUT_KEPT:]
        if code:
            raise QueuedCommandError(f"[{name}] ended with exit code {code}.\n{printed.strip()}".strip())
        return printed


def _name_for_a_worker(command: str) -> str:
    from artisan_py.console.catalog import UsageError, find_built_in
    from artisan_py.console.global_options import is_global
    from artisan_py.console.runner import split

    name = next(dropwhile(is_global, split(command)), "")
    if not name:
        raise UsageError(f"Artisan.queue needs a command's name, not [{command}].")
    if name.startswith(_NOT_FOR_WORKERS) and find_built_in(name):
        raise UsageError(f"The command [{name}] cannot be queued. Run it from a shell.")
    return name
