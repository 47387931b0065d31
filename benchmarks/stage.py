"""Where one contender is measured: a folder, a database, and the processes started there."""

import json
import select
import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil

from benchmarks import interpreters
from benchmarks.contenders import Contender
from benchmarks.databases import Database
from benchmarks.errors import BenchmarkError
from benchmarks.results import Rate
from benchmarks.tally import Tally

_PATIENCE = 300  # Seconds, for a command.
_STALL = 20  # Seconds in which no job ran.
_POLL = 0.005


class Stage:
    def __init__(self, contender: Contender, folder: Path, database: Database) -> None:
        self.contender, self.folder, self.database = contender, folder, database
        self.tally = Tally(folder)
        self.workers: list[psutil.Popen] = []
        self.is_prepared = False
        """For a scenario to note that it has filled the tables."""
        self._environment = interpreters.environment(database.url) | dict(contender.variables)
        self._log = folder / "output.log"
        (folder / "pyproject.toml").write_text("[tool.artisan]\n")
        shutil.copytree(interpreters.PROGRAMS / "app", folder / "app")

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

    def produce(self, action: str, count: int, job: str = "Nothing") -> Any:
        """Asks the producer, as `programs/producing.py` describes. A contender that has none finds its own work."""
        if not self.contender.producer:
            return None
        print(action, count, self.contender.job_prefix + job, file=self._producer.stdin, flush=True)
        has_answered = select.select([self._producer.stdout], [], [], _PATIENCE)[0]
        if not (answer := has_answered and self._producer.stdout.readline()):
            raise BenchmarkError(f"The producer gave no answer:\n{self.output()}")
        return json.loads(answer)

    def drain(self, count: int, job: str = "Nothing", stamps: int = 1, staying: int = 0) -> Rate:
        """Queues jobs and has them worked: by the workers that are up, or else by one that starts afterwards."""
        self.tally.expect(count * stamps)
        is_standing = bool(self.workers)
        self.produce("fill", count, job)
        commits = self.database.commits() if is_standing else self.start_on_full_queue()
        self.wait_for_jobs()
        if not is_standing:
            self.stop_workers()
        self.wait_for_rows(staying)
        return Rate(count * stamps, self.tally.span(), self.database.commits() - commits)

    def start_on_full_queue(self) -> int:
        """Gives the number of commits so far."""
        self.database.execute("ANALYZE")
        self.database.checkpoint()
        commits = self.database.commits()
        self.start_worker()
        return commits

    def start_worker(self, *flags: str) -> psutil.Popen:
        self.workers.append(self._start([*self.contender.worker, *self.contender.flags, *flags]))
        return self.workers[-1]

    def stand_by(self, workers: int = 1) -> None:
        """Until that many of our workers have booted. They stay up for later rounds."""
        while len(self.workers) < workers:
            self.start_worker()
        self.wait_until(lambda: len(list(self.folder.glob("started-*"))) >= workers)

    def wait_for_jobs(self) -> None:
        self.wait_until(lambda: not self.tally.missing())

    def wait_for_rows(self, expected: int, rows: str | None = None) -> None:
        """By default, of unfinished jobs."""
        if rows := rows or self.contender.unfinished:
            self.wait_until(lambda: self.count(rows) == expected, f"get to {expected} rows in {rows}")

    def wait_until(self, condition: Callable[[], object], goal: str = "get its work done") -> None:
        missing, give_up_at = self.tally.missing(), time.monotonic() + _STALL
        while True:
            # Looked at first, since a process may fulfil the condition and end between the two looks.
            anyone_left = any(process.poll() is None for process in self.workers)
            if condition():
                return
            if time.monotonic() > give_up_at and self.tally.missing() < missing:
                missing, give_up_at = self.tally.missing(), time.monotonic() + _STALL
            if not anyone_left or time.monotonic() > give_up_at:
                raise BenchmarkError(f"{self.contender} did not {goal}:\n{self.output()}")
            time.sleep(_POLL)

    def output(self) -> str:
        return self._log.read_text()[-3000:]

    def count(self, rows: str) -> int:
        return self.database.execute(f"SELECT count(*) FROM {rows}").fetchall()[0][0]

    def stop_workers(self) -> None:
        for process in self.workers:
            if process.poll() is None:
                process.terminate()
        self.wait_until(lambda: all(process.poll() is not None for process in self.workers), "stop")
        self.workers.clear()
        for mark in self.folder.glob("started-*"):
            mark.unlink()

    def close(self) -> None:
        for process in (*self.workers, vars(self).get("_producer")):
            if process and process.poll() is None:
                kill_with_children(process)

    @cached_property
    def _producer(self) -> psutil.Popen:
        return self._start(self.contender.producer, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def _start(self, command: Any, **streams: int) -> psutil.Popen:
        with self._log.open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | streams
            return psutil.Popen(list(map(str, command)), cwd=self.folder, env=self._environment, text=True, **streams)


def kill_with_children(process: psutil.Popen) -> None:
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()
