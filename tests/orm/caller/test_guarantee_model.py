"""Seeded programs of begin, write, savepoint, dispatch, commit, roll back, close and raise, against a plain model."""

import asyncio
import random
from contextlib import nullcontext, suppress
from dataclasses import dataclass

import pytest
from flask import Flask
from sqlalchemy import create_engine, delete, event, insert, select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from artisan_py import DB, Job, bridge
from tests.support.models import Note, titles

PROGRAMS = 30
STEPS = ["read", "write", "add", "dispatch", "dispatch", "detached", "begin", "savepoint", "release", "undo"]
ENDINGS = ["commit", "rollback", "close"]
ran = []


@dataclass
class Child(Job):
    number: int

    def handle(self):
        ran.append(self.number)


class Model:
    """What guarantee 1 says, with no database. Each open level lists the rows and jobs that share its fate."""

    def __init__(self, place):
        self.place, self.rows, self.jobs = place, [], []
        self.begin_anew()

    def begin_anew(self):
        self.levels, self.of_request, self.of_job = [{"rows": [], "jobs": []}], [], []
        self.is_open = self.has_read = self.is_explicit = False

    def has_written(self):
        return any(level["rows"] for level in self.levels)

    def allows(self, step):
        if step == "begin":
            return not self.is_open
        # A job cannot close its session.
        return len(self.levels) > 1 if step in ("release", "undo") else (step, self.place) != ("close", "job")

    def take(self, step, number):
        if step in ("dispatch", "detached"):
            self.owner(step).append(number)
        elif step in ENDINGS:
            self.end(committed=step == "commit")
        elif step in ("release", "undo"):
            inner = self.levels.pop()
            for kind in inner if step == "release" else ():
                self.levels[-1][kind] += inner[kind]
        else:
            self.is_open = True
            self.has_read |= step in ("read", "savepoint")
            self.is_explicit |= step == "begin"
            self.levels[-1]["rows"] += [number] * (step in ("write", "add"))
            self.levels += [{"rows": [], "jobs": []}] * (step == "savepoint")

    def owner(self, step):
        if step == "detached":
            return self.jobs
        if self.is_explicit or len(self.levels) > 1 or self.has_written() or self.levels[0]["jobs"]:
            return self.levels[-1]["jobs"]
        if self.place == "job":
            return self.of_job
        return self.of_request if self.place == "request" and self.has_read else self.jobs

    def end(self, *, committed):
        if committed:
            self.rows += [number for level in self.levels for number in level["rows"]]
            self.jobs += [number for level in self.levels for number in level["jobs"]] + self.of_job
        if committed or not (self.has_written() or any(level["jobs"] for level in self.levels)):
            self.jobs += self.of_request
        self.begin_anew()


def draw(chance, place, first):
    """A program, whether it ends by raising, and the rows and jobs that it must leave."""
    model, program = Model(place), []
    while len(program) < 9:
        step = chance.choice(ENDINGS if chance.random() < 0.2 else STEPS)
        # What a savepoint's rollback leaves behind is a lock or nothing, by database: the next step settles that.
        if program and program[-1][0] == "undo" and not model.has_written():
            step = chance.choice(["write", "commit", "rollback"])
        if model.allows(step):
            program.append((step, first + len(program)))
            model.take(*program[-1])
    raises = chance.random() < 0.4
    model.end(committed=place == "job" and not raises)
    return program, raises, model


def perform(session, program, raises):
    savepoints = []
    for step, number in program:
        match step:
            case "read":
                session.scalar(select(Note.id))
            case "write":
                session.execute(insert(Note).values(title=str(number)))
            case "add":
                session.add(Note(title=str(number)))
            case "dispatch" | "detached":
                Child(number).dispatch(detached=step == "detached")
            case "savepoint":
                savepoints.append(session.begin_nested())
                session.scalar(select(Note.id))
            case "release":
                savepoints.pop().commit()
            case "undo":
                savepoints.pop().rollback()
            case _:
                getattr(session, step)()
                savepoints.clear()
    if raises:
        raise ValueError("as drawn")


@dataclass
class Parent(Job):
    program: list
    raises: bool

    def handle(self):
        perform(DB.session(), self.program, self.raises)


class AsyncParent(Parent):
    async def handle(self):
        await DB.async_session().run_sync(perform, self.program, self.raises)


def with_begin(engine):
    """SQLAlchemy's recipe, without which SQLite's driver commits a first savepoint when it is released."""
    if engine.dialect.name == "sqlite":
        event.listen(engine, "connect", lambda connection, _: setattr(connection, "isolation_level", None))
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


@pytest.mark.parametrize("style", ["plain", "async"])
@pytest.mark.parametrize("place", ["script", "request", "job"])
def test_rows_and_jobs_are_those_of_the_model(tables, dialect, url_for, work, place, style):
    chance, drawn = random.Random(f"{place} {style}"), []
    engine = with_begin(create_engine(url_for("pysqlite" if dialect == "sqlite" else "psycopg")))

    def run_plain(program, raises):
        with Flask("shop").test_request_context() if place == "request" else nullcontext(), Session(engine) as session:
            perform(session, program, raises)

    async def run_async(program, raises):
        engine = create_async_engine(url_for("aiosqlite" if dialect == "sqlite" else "asyncpg"))
        with_begin(engine.sync_engine)
        if place == "request":
            await DB.request_scope()
        try:
            async with AsyncSession(engine) as session:
                await bridge.run_async(perform, session.sync_session, program, raises)
        finally:
            await engine.dispose()

    ran.clear()
    with engine.begin() as connection:
        connection.execute(delete(Note))
    for first in range(0, 10 * PROGRAMS, 10):
        drawn.append(draw(chance, place, first))
        program, raises, _ = drawn[-1]
        with suppress(ValueError):
            if place == "job":
                (Parent if style == "plain" else AsyncParent)(program, raises).dispatch()
            elif style == "plain":
                run_plain(program, raises)
            else:
                asyncio.run(run_async(program, raises))
    work()
    engine.dispose()
    rows = list(map(int, titles()))
    for program, raises, model in drawn:
        own = [number for _, number in program]
        found = sorted(filter(own.__contains__, rows)), sorted(filter(own.__contains__, ran))
        assert found == (sorted(model.rows), sorted(model.jobs)), (program, raises)
    assert 10 < len(ran) < sum(step in ("dispatch", "detached") for program, *_ in drawn for step, _ in program)
