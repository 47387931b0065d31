"""PgQueuer's worker and producer, on uvloop as under its own command line."""

import asyncio
import os
import signal
import sys

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Queries, QueueManager
from producing import produce
from stamps import stamp


async def connect():
    if "pooled" in sys.argv:
        return Queries(AsyncpgPoolDriver(await asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=4, max_size=4)))
    return Queries(AsyncpgDriver(await asyncpg.connect(os.environ["DATABASE_URL"])))


async def work():
    manager = QueueManager(queries)

    @manager.entrypoint("nothing")
    async def nothing(job):
        stamp(int(job.payload))

    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, manager.shutdown.set)
    await manager.run(batch_size=100)


async def one_by_one(numbers):
    for number in numbers:
        await queries.enqueue("nothing", b"%d" % number)


async def bulk(numbers):
    payloads = [b"%d" % number for number in numbers]
    await queries.enqueue(["nothing"] * len(payloads), payloads, [0] * len(payloads))


run = uvloop.new_event_loop().run_until_complete
queries = run(connect())
if sys.argv[1] == "work":
    run(work())
else:
    produce(lambda numbers: run(one_by_one(numbers)), lambda numbers: run(bulk(numbers)))
