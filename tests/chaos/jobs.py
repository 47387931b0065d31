"""The jobs under test. This file is copied into a throwaway project as app/jobs.py."""

import asyncio
import fcntl
import json
import os
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from artisan_py import DB, Dispatchable, Job, ShouldBeUnique, ShouldWakeJobs, Steps, WithoutOverlapping


class Base(DeclarativeBase):
    pass


class Row(Base):
    """Nothing here is unique, so a write that happens twice shows."""

    __tablename__ = "written"
    id: Mapped[int] = mapped_column(primary_key=True)
    number: Mapped[int]
    run: Mapped[str | None]


class Trace(Base):
    """What one run of job `number` left beside its row, by itself or through a child."""

    __tablename__ = "traces"
    id: Mapped[int] = mapped_column(primary_key=True)
    number: Mapped[int]
    run: Mapped[str | None]
    part: Mapped[str]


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


@dataclass
class Child(Job):
    number: int
    run: str
    part: str
    row: Row | None = None

    def handle(self):
        DB.session().add(Trace(number=self.number, run=self.row.run if self.row else self.run, part=self.part))


@dataclass
class Parent(Write):
    """Each run has a name of its own, so a child of a run that did not commit shows."""

    raises_first: bool = False
    tries = 2

    def handle(self):
        with witnessed(f"job-{self.number}"):
            run = uuid.uuid4().hex
            Child(self.number, run, "before").dispatch()
            time.sleep(self.seconds)
            DB.session().add(row := Row(number=self.number, run=run))
            Child(self.number, run, "after", row).dispatch()
            if self.raises_first and self.attempts() == 1:
                raise ValueError("The first try always fails.")


@dataclass
class Gather(Write):
    raising: int = 0

    async def handle(self):
        with witnessed(f"job-{self.number}"):
            run = uuid.uuid4().hex
            await asyncio.sleep(self.seconds)
            for result in await asyncio.gather(*(self.task(run, task) for task in range(3)), return_exceptions=True):
                if result and not isinstance(result, ZeroDivisionError):
                    raise result
            DB.session().add(Row(number=self.number, run=run))

    async def task(self, run, task):
        async with DB.transaction() as session:
            session.add(Trace(number=self.number, run=run, part=f"task {task}"))
            await session.flush()
            await Child(self.number, run, f"child of task {task}").adispatch()
            await asyncio.sleep(0.001)
            if task == self.raising:
                raise ZeroDivisionError


@dataclass
class Hang(Job):
    """Writes and dispatches, and then waits for its timeout or its cancellation."""

    number: int
    timeout: float
    flushes: bool

    def handle(self):
        self.begin()
        time.sleep(3600)

    def begin(self):
        Child(self.number, "hung", "before").dispatch()
        DB.session().add(Row(number=self.number, run="hung"))
        if self.flushes:
            DB.session().flush()
            Child(self.number, "hung", "after").dispatch()
        with open(f"witness/hung-{self.number}", "a") as file:
            file.write(f"{os.getpid()}\n")


class HangAsync(Hang):
    async def handle(self):
        self.begin()
        await asyncio.sleep(3600)


@dataclass
class Approved(Dispatchable, ShouldWakeJobs):
    number: int
    by: str

    def wake_id(self):
        return self.number


def leave(number, part, seconds=0):
    time.sleep(seconds)
    DB.session().add(Trace(number=number, part=part))
    return part


@dataclass
class Approve(Write):
    """Its event races with the suspension of the job that waits for it, and that of its first try is rolled back."""

    awaited: int = 0
    tries = 3

    def handle(self):
        super().handle()
        Approved(self.awaited, "a failed try" if self.attempts() == 1 else "a job").dispatch()
        if self.attempts() == 1:
            raise ValueError("The first try always fails.")


@dataclass
class Part(Job):
    number: int
    part: str

    def handle(self):
        return leave(self.number, self.part)


@dataclass
class WithSteps(Write):
    """No wait has a timeout, so a waiter that is lost keeps the queue from draining."""

    def handle(self, steps: Steps):
        with witnessed(f"job-{self.number}"):
            steps.run("write", leave, self.number, "first step", self.seconds)
            steps.run("dispatch", Part(self.number, "child of a step").dispatch)
            approval = steps.wait_for(Approved, self.number)
            parts = steps.gather("parts", [Part(self.number, f"part {part}") for part in range(3)])
            steps.sleep("pause", self.seconds)
            steps.run("last", leave, self.number, f"{', '.join(parts)}, approved by {approval.by}")
            DB.session().add(Row(number=self.number))


class WithAsyncSteps(WithSteps):
    async def handle(self, steps: Steps):
        with witnessed(f"job-{self.number}"):
            await steps.arun("write", leave, self.number, "first step")
            await steps.arun("dispatch", Part(self.number, "child of a step").adispatch)
            approval = await steps.await_for(Approved, self.number)
            parts = await steps.agather("parts", [Part(self.number, f"part {part}") for part in range(3)])
            await steps.asleep("pause", self.seconds)
            await steps.arun("last", leave, self.number, f"{', '.join(parts)}, approved by {approval.by}")
            DB.session().add(Row(number=self.number))
