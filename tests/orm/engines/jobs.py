"""Jobs of both colours that report what their connection says."""

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from artisan_py import INJECTED, Artisan, Queue, job

POSTGRES_DRIVERS = ["psycopg", "psycopg2", "pg8000", "asyncpg", "psycopg_async"]


@job(keep_result=60)
def ask(query: str, session: Session = INJECTED):
    return session.scalar(text(query))


@job(keep_result=60)
async def ask_async(query: str, session: AsyncSession = INJECTED):
    return await session.scalar(text(query))


def results(*ids):
    assert Artisan.call("queue:work --stop-when-empty") == 0
    assert "FAIL" not in Artisan.output(), Artisan.output()
    return [Queue.find(each).result for each in ids]


def answers(query):
    return results(ask.dispatch(query), ask_async.dispatch(query))
