"""A project in a folder, and the real command line run in it."""

import os
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress

from tests.support.waiting import wait_until

CLI = [sys.executable, "-P", "-m", "artisan_py"]


class Process:
    """A command in the background, with its output in files."""

    def __init__(self, command, root, environment, log):
        self._stdout, self._stderr = log.with_suffix(".out"), log.with_suffix(".err")
        with self._stdout.open("w") as stdout, self._stderr.open("w") as stderr:
            self._process = subprocess.Popen(
                command,
                cwd=root,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        self.pid = self._process.pid

    @property
    def stdout(self):
        return self._stdout.read_text()

    @property
    def stderr(self):
        return self._stderr.read_text()

    @property
    def returncode(self):
        return self._process.poll()

    def children(self):
        listing = subprocess.run(["pgrep", "-P", str(self.pid)], capture_output=True, text=True)
        return [int(pid) for pid in listing.stdout.split()]

    def signal(self, number):
        self._process.send_signal(number)

    def wait_until(self, condition, timeout=30):
        return wait_until(condition, timeout, describe=lambda: self.stdout[-3000:] + self.stderr[-5000:])

    def wait_for_output(self, text, count=1):
        self.wait_until(lambda: (self.stdout + self.stderr).count(text) >= count)

    def wait(self, timeout=30):
        self.wait_until(lambda: self.returncode is not None, timeout)
        return self.returncode

    def kill(self):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()


class ProjectFolder:
    def __init__(self, root, database_url):
        self.root = root
        self.database_url = database_url
        self.environment = {**os.environ, "DATABASE_URL": database_url, "TMPDIR": str(root / ".tmp")}
        self._processes = []
        (root / ".tmp").mkdir(parents=True)
        self.write("pyproject.toml", "[tool.artisan]\n")

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"))
        return file

    def run(self, *arguments, check=True, input="", **environment):
        """Run `artisan-py` to its end. Keyword arguments in capitals are environment variables."""
        return self._run([*CLI, *map(str, arguments)], check, input, environment)

    def python(self, code, check=True, **environment):
        return self._run([sys.executable, "-c", textwrap.dedent(code)], check, "", environment)

    def start(self, *arguments, **environment):
        """Start `artisan-py` in the background. It is killed when the test ends."""
        return self.spawn([*CLI, *map(str, arguments)], **environment)

    def start_python(self, code, **environment):
        return self.spawn([sys.executable, "-c", textwrap.dedent(code)], **environment)

    def spawn(self, command, **environment):
        log = self.root / ".tmp" / f"process-{len(self._processes)}"
        self._processes.append(Process(command, self.root, self._environment(environment), log))
        return self._processes[-1]

    def close(self):
        for process in self._processes:
            process.kill()

    def _environment(self, changes):
        return {name: str(value) for name, value in (self.environment | changes).items() if value is not None}

    def _run(self, command, check, input, environment):
        result = subprocess.run(
            command, cwd=self.root, env=self._environment(environment), input=input, capture_output=True, text=True
        )
        assert not check or result.returncode == 0, result.stdout + result.stderr
        return result
