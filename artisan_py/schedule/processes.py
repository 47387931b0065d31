"""Starting `artisan-py` as a child process."""

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from artisan_py.errors import ArtisanError

if TYPE_CHECKING:
    from artisan_py.application import Application


def start_command(app: "Application", words: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """It gets this application's settings, so that it reaches the same database even if that was given in code."""
    if app.is_isolated:
        raise ArtisanError(
            f"[{' '.join(words)}] would run in a process of its own, which would reach the real database and not this "
            "test's. Test the command with Artisan.call."
        )
    environment = {**os.environ, "ARTISAN_PROJECT": str(app.project.root)}
    for name, value in vars(app.settings).items():
        if value not in (None, "", ()) and name not in ("sessions", "flask", "env_file"):
            environment[name.upper()] = ",".join(value) if isinstance(value, tuple) else str(value)
    command = [sys.executable, "-P", "-m", "artisan_py", *words]
    return subprocess.Popen(command, env=environment, cwd=app.project.root, **options)
