"""Where one contender is measured: a folder, a database, and the processes started there."""

import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import interpreters
from benchmarks.contenders import Contender
from benchmarks.databases import Database
from benchmarks.errors import BenchmarkError
from benchmarks.tally import Tally

_PATIENCE = 300
_POLL = 0.02


class Stage:
    def __init__(self, contender: Contender, folder: Path, database: Database) -> None:
        self.contender, self.folder, self.database = contender, folder, database
        self._environment = interpreters.environment(database.url)
        self._processes: list[psutil.Popen] = []
        self._log = folder / "output.log"
        (folder / "pyproject.toml").write_text("[tool.artisan]\n")
        shutil.copytree(interpreters.PROGRAMS / "app", folder / "app")
        self.expect(1)

    def expect(self, stamps: int) -> None:
        self.tally = Tally(self.folder, stamps)

    def run(self, *command: object) -> str:
        result = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_PATIENCE,
        )
        if result.returncode:
            raise BenchmarkError(f"{' '.join(result.args)} failed:\n{result.stdout}{result.stderr}")
        return result.stdout

    def start(self, *command: object) -> psutil.Popen:
        with self._log.open("a") as log:
            process = psutil.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._processes.append(process)
        return process

    def produce(self, action: str, count: int, job: str = "Nothing") -> str:
        """Peers have one job, and ignore the name."""
        return self.run(*self.contender.producer, action, count, job)

    def start_worker(self, *flags: str) -> psutil.Popen:
        return self.start(*self.contender.worker, *flags)

    def wait_for_loops(self, count: int) -> None:
        """Until that many of our worker processes have booted."""
        self.wait_until(lambda: len(list(self.folder.glob("started-*"))) >= count)

    def wait_for_jobs(self) -> None:
        self.wait_until(lambda: not self.tally.missing())

    def wait_until(self, condition: Callable[[], object]) -> None:
        give_up_at = time.monotonic() + _PATIENCE
        while True:
            # Looked at first, since a process may fulfil the condition and end between the two looks.
            anyone_left = any(process.poll() is None for process in self._processes)
            if condition():
                return
            if not anyone_left or time.monotonic() > give_up_at:
                raise BenchmarkError(f"{self.contender.name} did not get its work done:\n{self.output()}")
            time.sleep(_POLL)

    def output(self) -> str:
        return self._log.read_text()[-3000:]

    def count(self, rows: str) -> int:
        return self.database.execute(f"SELECT count(*) FROM {rows}").fetchall()[0][0]

    def require_rows(self, expected: int, rows: str | None = None) -> None:
        """By default, of unfinished jobs."""
        rows = rows or self.contender.unfinished
        if (found := self.count(rows)) != expected:
            raise BenchmarkError(f"{self.contender.name} has {found} rows in {rows}, not {expected}.")

    def stop_workers(self) -> None:
        for process in self._processes:
            if process.poll() is None:
                process.terminate()
        self.wait_until(lambda: all(process.poll() is not None for process in self._processes))
        self._processes.clear()

    def close(self) -> None:
        for process in self._processes:
            if process.poll() is None:
                kill_with_children(process)


def kill_with_children(process: psutil.Popen) -> None:
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()
