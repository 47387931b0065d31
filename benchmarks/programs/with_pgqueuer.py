"""PgQueuer's worker and producer, on uvloop as under its own command line."""

import asyncio
import os
import signal
import sys

import asyncpg
import uvloop
from app.models import Order
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from producing import produce
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from stamps import stamp

URL = os.environ["DATABASE_URL"]


async def connect():
    return Queries(AsyncpgDriver(await asyncpg.connect(URL)))


async def work():
    manager = QueueManager(queries)
    engine = create_async_engine(URL.replace("postgresql:", "postgresql+asyncpg:"), pool_size=10, max_overflow=0)
    sessions = async_sessionmaker(engine)

    @manager.entrypoint("Nothing")
    async def nothing(job):
        stamp(int(job.payload))

    @manager.entrypoint("OrderPaid")
    async def pay(job):
        async with sessions.begin() as session:
            (await session.get(Order, int(job.payload))).pay()

    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, manager.shutdown.set)
    await manager.run(batch_size=100)


async def one_by_one(name, numbers):
    for number in numbers:
        await queries.enqueue(name, b"%d" % number)


async def bulk(name, numbers):
    payloads = [b"%d" % number for number in numbers]
    await queries.enqueue([name] * len(payloads), payloads, [0] * len(payloads))


run = uvloop.new_event_loop().run_until_complete
queries = run(connect())
if "work" in sys.argv:
    run(work())
else:
    produce(lambda *order: run(one_by_one(*order)), lambda *order: run(bulk(*order)))
