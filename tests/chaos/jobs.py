"""The jobs under test. This file is copied into a throwaway project as app/jobs.py."""

import asyncio
import fcntl
import json
import os
import time
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from artisan_py import DB, Job, ShouldBeUnique, WithoutOverlapping


class Base(DeclarativeBase):
    pass


class Row(Base):
    """Nothing here is unique, so a write that happens twice shows."""

    __tablename__ = "written"
    id: Mapped[int] = mapped_column(primary_key=True)
    number: Mapped[int]


class Counter(Base):
    __tablename__ = "counters"
    id: Mapped[int] = mapped_column(primary_key=True)
    value: Mapped[int] = mapped_column(default=0)


@contextmanager
def witnessed(name):
    """Holds a file lock of the operating system's, and records whoever is found holding it already."""
    with open(f"witness/{name}", "a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.seek(0)
            pids = [os.getpid(), *map(int, file.read().split()[-1:])]
            with open("overlaps", "a") as overlaps:
                overlaps.write(json.dumps({"name": name, "at": time.monotonic(), "pids": pids}) + "\n")
        else:
            file.write(f"{os.getpid()}\n")
            file.flush()
        yield


@dataclass
class Write(Job):
    number: int
    seconds: float = 0

    def handle(self):
        with witnessed(f"job-{self.number}"):
            time.sleep(self.seconds)
            DB.session().add(Row(number=self.number))


class WriteEarly(Write):
    """Has its row in an open transaction for a moment."""

    def handle(self):
        with witnessed(f"job-{self.number}"):
            DB.session().add(Row(number=self.number))
            DB.session().flush()
            time.sleep(self.seconds / 10)


class WriteAsync(Write):
    async def handle(self):
        with witnessed(f"job-{self.number}"):
            await asyncio.sleep(self.seconds)
            DB.session().add(Row(number=self.number))


class WriteAtSecondTry(Write):
    tries = 2

    def handle(self):
        super().handle()
        if self.attempts() == 1:
            raise ValueError("The first try always fails.")


class WriteUnique(Write, ShouldBeUnique):
    pass


@dataclass
class Increment(Write):
    counter: Counter | None = None

    def middleware(self):
        return [WithoutOverlapping(self.counter.id).shared()]

    def handle(self):
        with witnessed(f"key-{self.counter.id}"):
            value = self.counter.value
            super().handle()
            self.counter.value = value + 1


@dataclass
class IncrementWithTwoKeys(Increment):
    other: int = 0

    def middleware(self):
        return [*super().middleware(), WithoutOverlapping(f"other-{self.other}")]

    def handle(self):
        with witnessed(f"key-other-{self.other}"):
            super().handle()
