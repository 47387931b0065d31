"""Jobs that tell what happens to them through files. Each test's project gets a copy as `app/jobs/probes.py`."""

import asyncio
import ctypes
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import text

from artisan_py import DB, Job, WithoutOverlapping

FOLDER = Path(__file__).parents[2] / ".tmp"


class Mark(NamedTuple):
    pid: int
    at: float


def mark(name):
    with (FOLDER / f"{name}.marks").open("a") as file:
        file.write(f"{os.getpid()} {time.monotonic()}\n")


def marks(name):
    file = FOLDER / f"{name}.marks"
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return [Mark(int(pid), float(at)) for pid, at in map(str.split, lines)]


def open_gate(name="gate"):
    mark(name)


def execute(statement):
    with DB.transaction() as session:
        result = session.execute(text(statement))
        return result.scalars().all() if result.returns_rows else None


def writes():
    return execute("SELECT label FROM writes ORDER BY label")


class Probe(Job):
    """Marks its start as `label`, takes the steps, and marks its end as `label-end`."""

    def __init__(self, label, *steps, key=None, seconds=600, **options):
        self.label, self.steps, self.key, self.seconds = label, steps, key, seconds
        vars(self).update(options)

    def middleware(self):
        return [WithoutOverlapping(self.key).shared()] if self.key else []

    def handle(self):
        mark(self.label)
        for step in self.steps:
            getattr(self, step)()
        mark(f"{self.label}-end")

    def failed(self, error):
        mark(f"{self.label}-{type(error).__name__}")

    def wait(self):
        while not marks("gate"):
            time.sleep(0.01)

    def sleep(self):
        time.sleep(self.seconds)

    def sleep_once(self):
        if len(marks(self.label)) == 1:
            self.sleep()

    def hold_the_interpreter(self):
        until = time.monotonic() + self.seconds
        while time.monotonic() < until:
            ctypes.PyDLL(None).sleep(self.seconds)

    def catch_everything(self):
        while True:
            with suppress(BaseException):
                time.sleep(1)

    def write(self):
        DB.session().execute(text("INSERT INTO writes VALUES (:label)"), {"label": self.label})
        mark(f"{self.label}-wrote")

    def write_or_say_so(self):
        try:
            self.write()
        except Exception:
            mark(f"{self.label}-refused")
            raise

    def checkpoint(self):
        DB.session().commit()

    def count(self):
        DB.session().execute(text("UPDATE writes SET label = label || '+'"))
        mark(f"{self.label}-wrote")

    def note_survivors(self):
        for earlier in marks(self.label)[:-1]:
            if is_alive(earlier.pid):
                mark("survivor")

    def exit(self):
        os._exit(1)

    def exit_cleanly(self):
        os._exit(0)

    def run_out_of_memory(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def grow(self):
        self.ballast = b"x" * 250 * 2**20

    def raise_error(self):
        raise RuntimeError("out of paper")


class AsyncProbe(Probe):
    async def handle(self):
        mark(self.label)
        for step in self.steps:
            if asyncio.iscoroutine(result := getattr(self, step)()):
                await result
        mark(f"{self.label}-end")

    async def wait(self):
        while not marks("gate"):
            await asyncio.sleep(0.01)

    async def nap(self):
        await asyncio.sleep(self.seconds)

    async def sleep_in_a_thread(self):
        await asyncio.to_thread(self.sleep)

    async def ignore_cancellation(self):
        while True:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(1)


def is_alive(pid):
    """A zombie counts as ended: in a container there may be nobody to collect it."""
    state = os.popen(f"ps -o stat= -p {pid}").read().strip()
    return bool(state) and not state.startswith("Z")
