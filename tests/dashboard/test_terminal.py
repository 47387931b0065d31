"""`queue:top` and the progress bar, on a real terminal whose screen an emulator keeps."""

import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import termios
from contextlib import suppress

import pyte
import pytest

from artisan_py import Artisan, Bus, Queue
from artisan_py.wording import duration
from tests.support.projects import CLI
from tests.support.waiting import wait_until

ROWS, COLUMNS = 16, 80


class Terminal:
    def __init__(self, project, *arguments):
        self.screen = pyte.Screen(COLUMNS, ROWS)
        self._stream = pyte.ByteStream(self.screen)
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", ROWS, COLUMNS, 0, 0))
        environment = project.environment | {"TERM": "xterm", "COLUMNS": str(COLUMNS), "LINES": str(ROWS)}
        self.process = subprocess.Popen(
            [*CLI, *arguments], cwd=project.root, env=environment, stdin=theirs, stdout=theirs, stderr=theirs
        )
        os.close(theirs)

    def lines(self):
        with suppress(OSError):  # How Linux says that the other side has closed.
            while select.select([self._ours], [], [], 0)[0] and (data := os.read(self._ours, 65536)):
                self._stream.feed(data)
        return [" ".join(line.split()) for line in self.screen.display]

    def wait_for(self, text):
        wait_until(lambda: text in "\n".join(self.lines()), describe=lambda: "\n".join(self.lines()))

    def wait(self):
        wait_until(lambda: self.lines() and self.process.poll() is not None)
        self.lines()
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)


@pytest.fixture
def terminal(project):
    opened = []
    yield lambda *arguments: opened.append(Terminal(project, *arguments)) or opened[-1]
    for one in opened:
        one.close()


def test_top_prints_one_reading_into_a_pipe(jobs):
    Queue.bulk([jobs.Note()] * 2, "[bold]mail")
    assert Artisan.call("queue:top") == 0
    assert "[bold]mail (no worker) 2 0 0 0 0 " in " ".join(Artisan.output().split())
    assert "No worker is running" in Artisan.output()


@pytest.mark.only("sqlite")
def test_top_follows_the_queue_until_it_is_interrupted(jobs, project, terminal):
    top = terminal("queue:top", "--interval=0.1")
    top.wait_for("No jobs are queued")
    job_id = jobs.Import().dispatch()
    project.start("queue:work")
    top.wait_for(f"Import #{job_id}")
    top.wait_for("75%")
    top.wait_for("default 0 0 0 1 0")
    top.process.send_signal(signal.SIGINT)
    assert top.wait() == 0
    assert not top.screen.cursor.hidden


@pytest.mark.only("sqlite")
def test_a_long_backlog_gets_a_bar_below_the_lines_which_leaves_no_trace(jobs, project, terminal):
    Queue.bulk([*[jobs.Note()] * 30, jobs.Import(), *[jobs.Note()] * 69])
    Queue.later(600, jobs.Note())
    worker = terminal("queue:work", "--stop-when-empty")
    worker.wait_for("30% 30/100")
    assert "30/100" in worker.lines()[-1]
    assert "Import" in worker.lines()[-3]
    project.write("app/jobs/go", "")
    assert worker.wait() == 0
    assert "Left 1 delayed job" in "\n".join(worker.lines())
    assert "/100" not in "\n".join(worker.lines())
    assert worker.screen.margins in (None, (0, ROWS - 1))


@pytest.mark.only("sqlite")
def test_the_bar_counts_runs_that_leave_the_queue_as_long_as_it_was(jobs, project, terminal):
    for _ in range(60):
        Bus.chain([jobs.Note(), jobs.Import()]).dispatch()
    worker = terminal("queue:work", "--stop-when-empty")
    worker.wait_for("50% 60/120")
    project.write("app/jobs/go", "")
    assert worker.wait() == 0


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0 s"), (0.00042, "0.42 ms"), (0.9996, "1 s"), (9.96, "10 s"), (59.7, "1 min"), (3661, "1 h 1 min")],
)
def test_durations_are_brief(seconds, text):
    assert duration(seconds) == text
