"""FastAPI with SQLModel, under a real server."""

import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi import Depends, FastAPI, WebSocket
from fastapi.testclient import TestClient
from sqlalchemy.orm import Session

from artisan_py import DB, Job
from tests.support.models import Note
from tests.support.postgres import free_port

MODELS = """
    from sqlmodel import Field, SQLModel

    class Item(SQLModel, table=True):
        id: int | None = Field(default=None, primary_key=True)
        number: int
        done: int = 0
"""
JOBS = """
    from dataclasses import dataclass
    from sqlmodel import Session, select
    from sqlmodel.ext.asyncio.session import AsyncSession
    from app.models import Item
    from artisan_py import Job

    @dataclass
    class ByNumber(Job):
        number: int

        def handle(self, session: Session):
            session.exec(select(Item).where(Item.number == self.number)).one().done += 1

    @dataclass
    class ByModel(Job):
        item: Item

        async def handle(self, session: AsyncSession):
            assert (await session.exec(select(Item).where(Item.id == self.item.id))).one() is self.item
            self.item.done += 1
"""
PLAIN = """
    from fastapi import Depends, FastAPI
    from sqlmodel import Session, SQLModel
    from app.db import engine
    from app.jobs import ByModel, ByNumber
    from app.models import Item
    from artisan_py import DB, runtime

    app = FastAPI(dependencies=[Depends(DB.request_scope)])
    assert runtime.running() is None
    SQLModel.metadata.create_all(engine)

    def get_session(number: int):
        with Session(engine) as session:
            if number % 3 == 0:
                session.add(Item(number=number))
                session.flush()
            yield session
            session.commit() if number % 2 else session.rollback()

    @app.post("/{number}")
    def create(number: int, session: Session = Depends(get_session, scope="function")):
        if number % 3:
            session.add(item := Item(number=number))
        ByModel.dispatch(item) if number % 3 == 1 else ByNumber.dispatch(number)
        if number % 3 == 2:
            ByNumber.dispatch(number)

    @app.post("/alone/{number}")
    def alone(number: int):
        ByNumber(number).dispatch(queue="alone")
"""
ASYNC = """
    from contextlib import asynccontextmanager
    from fastapi import Depends, FastAPI
    from sqlmodel import SQLModel
    from sqlmodel.ext.asyncio.session import AsyncSession
    from app.db import engine
    from app.jobs import ByModel, ByNumber
    from app.models import Item

    @asynccontextmanager
    async def lifespan(app):
        async with engine.begin() as connection:
            await connection.run_sync(SQLModel.metadata.create_all)
        yield

    app = FastAPI(lifespan=lifespan)

    async def get_session(number: int):
        async with AsyncSession(engine) as session:
            if number % 3 == 0:
                session.add(Item(number=number))
                await session.flush()
            yield session
            await (session.commit() if number % 2 else session.rollback())

    @app.post("/{number}")
    async def create(number: int, session: AsyncSession = Depends(get_session, scope="function")):
        if number % 3:
            session.add(item := Item(number=number))
        await (ByModel.adispatch(item) if number % 3 == 1 else ByNumber.adispatch(number))
        if number % 3 == 2:
            await ByNumber.adispatch(number)

    @app.post("/alone/{number}")
    async def alone(number: int):
        await ByNumber(number).adispatch(queue="alone")
"""


@pytest.mark.parametrize("style", ["plain", "async"])
def test_under_uvicorn_a_job_exists_exactly_when_its_data_does(project, dialect, url_for, plain_url, committed, style):
    url = plain_url if style == "plain" else url_for("aiosqlite" if dialect == "sqlite" else "asyncpg")
    make = "create_engine" if style == "plain" else "ext.asyncio.create_async_engine"
    project.write("app/db.py", f"import sqlalchemy.ext.asyncio\nengine = sqlalchemy.{make}({url!r})")
    project.write("app/models.py", MODELS)
    project.write("app/jobs.py", JOBS)
    project.write("app/main.py", PLAIN if style == "plain" else ASYNC)
    project.write("pyproject.toml", '[tool.artisan]\nsessions = "app.db:engine"')
    port = free_port()
    server = project.spawn([sys.executable, "-m", "uvicorn", "app.main:app", f"--port={port}"], DATABASE_URL=None)
    server.wait_for_output("Uvicorn running")

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    paths = [path for number in range(36) for path in (number, f"alone/{number}")]
    with ThreadPoolExecutor(10) as pool:
        try:
            list(pool.map(lambda path: direct.open(f"http://127.0.0.1:{port}/{path}", b"", 30).close(), paths))
        finally:
            print(server.stderr[-4000:])
    assert len(committed("SELECT id FROM jobs WHERE queue = 'alone'")) == 36

    project.run("queue:work", "--stop-when-empty", DATABASE_URL=None)
    assert committed("SELECT message FROM failed_jobs") == []
    assert committed("SELECT done FROM item ORDER BY number") == [1 + (n % 3 == 2) for n in range(1, 36, 2)]


class Notify(Job):
    def handle(self):
        pass


def test_a_job_does_not_wait_for_a_websocket_to_close(own_engine, committed):
    api = FastAPI(dependencies=[Depends(DB.request_scope)])

    @api.websocket("/")
    async def chat(socket: WebSocket):
        with Session(own_engine) as session:
            session.get(Note, 1)
            await socket.accept()
            await socket.send_json(await Notify.adispatch())
            await socket.receive_text()

    with TestClient(api).websocket_connect("/") as socket:
        assert [socket.receive_json()] == committed("SELECT id FROM jobs")
        socket.send_text("bye")
