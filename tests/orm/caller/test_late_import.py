"""A function imports its job, and with it artisan-py, only after its transaction has begun."""

import pytest

PROGRAM = """
import asyncio
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

WRITE = text("INSERT INTO cache (key, value) VALUES ('a', '1')")

def notify():
    from app.jobs import Notify
    return Notify()

def in_session(statement):
    with Session(create_engine({url!r})) as session:
        session.execute(statement)
        notify().dispatch()
        session.rollback()

def in_connection():
    with create_engine({url!r}).connect() as connection:
        connection.execute(WRITE)
        notify().dispatch()
        notify().dispatch()
        connection.rollback()

async def in_async_session():
    engine = create_async_engine({async_url!r})
    async with AsyncSession(engine) as session:
        await session.execute(WRITE)
        await notify().adispatch()
        await session.rollback()
    await engine.dispose()

{call}
"""


@pytest.mark.parametrize(
    ("call", "jobs"),
    [
        ("in_session(WRITE)", 0),
        ("in_session(text('SELECT 1'))", 1),
        ("in_connection()", 0),
        ("asyncio.run(in_async_session())", 0),
    ],
)
def test_it_is_joined_exactly_if_it_has_written(project, dialect, plain_url, url_for, committed, call, jobs):
    project.write("app/jobs.py", "from artisan_py import Job\nclass Notify(Job):\n    def handle(self): ...")
    async_url = url_for("aiosqlite" if dialect == "sqlite" else "asyncpg")
    project.python(PROGRAM.format(url=plain_url, async_url=async_url, call=call))
    assert len(committed("SELECT id FROM jobs")) == jobs
