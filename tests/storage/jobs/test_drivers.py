"""The statements for lists of jobs also run on the application's connection, whatever its driver."""

import asyncio

import pytest
from sqlalchemy import create_engine, insert
from sqlalchemy.ext.asyncio import create_async_engine

from artisan_py import Bus, Job, Queue, ShouldBeUnique, ShouldBeUniqueUntilProcessing, WithoutOverlapping
from artisan_py.model.flows import Link
from artisan_py.model.outcome import Failure, Outcome, Result, Settlement
from artisan_py.storage.jobs.claim import Claims
from artisan_py.storage.jobs.transitions import Transitions
from artisan_py.storage.workers.register import WorkerStore
from tests.support.models import Note

TEXT = "100% 'é' \\ :name $1 \U0001f600"


class Keyed(Job):
    def __init__(self, number):
        self.number = number

    def middleware(self):
        return [WithoutOverlapping((TEXT, self.number % 8)).shared(), WithoutOverlapping("all", limit=20).shared()]

    def handle(self): ...


class Unique(Keyed, ShouldBeUnique): ...


class UntilProcessing(Keyed, ShouldBeUniqueUntilProcessing): ...


@pytest.fixture(params=["plain", "async"])
def in_transaction(request, tables, dialect, plain_url, url_for):
    def plain(function):
        engine = create_engine(plain_url)
        with engine.begin() as connection:
            connection.execute(insert(Note))
            function(connection)
        engine.dispose()

    async def asynchronous(function):
        engine = create_async_engine(url_for("aiosqlite" if dialect == "sqlite" else "asyncpg"))
        async with engine.begin() as connection:
            await connection.execute(insert(Note))
            await connection.run_sync(function)
        await engine.dispose()

    return plain if request.param == "plain" else lambda function: asyncio.run(asynchronous(function))


@pytest.mark.parametrize("together", [1, 8])
def test_every_outcome_is_stored_through_the_applications_driver(app, in_transaction, work, committed, together):
    def dispatch(connection):
        chains = [Bus.chain([Unique(n), UntilProcessing(n)]).catch(Keyed(n)) for n in range(8)]
        Bus.batch([*chains, *map(Keyed, range(8))]).allow_failures().dispatch(session=connection)

    def settle(connection):
        for start in range(0, len(outcomes), together):
            some = outcomes[start : start + together]
            assert set(Transitions(app.queue.store, connection).settle(some, 1)()) == {one.claim.id for one in some}

    in_transaction(dispatch)
    WorkerStore(app.queue.store).register(1, "test", 1, ["default"], 16, 20)
    claims = Claims(app.queue.store, 1)
    started = claims.turn([], ["default"], 16).claims
    claims.close()
    failure, link = Failure("ValueError", TEXT, TEXT), Link(app.queue.receiver.composer().job(Keyed(0), None), True)
    ways = [
        {"outcome": Outcome.DONE, "result": Result(*['{"encrypted": false, "value": "7"}'] * 2, 60), "links": [link]},
        {"outcome": Outcome.FAIL, "failure": failure},
        {"outcome": Outcome.RETRY, "failure": failure, "delay": 0.0},
        {"outcome": Outcome.SKIPPED, "ends_chain": True, "has_status": True},
    ]
    outcomes = [Settlement(claim, **way) for claim, way in zip(started, ways * 2, strict=True)]
    in_transaction(settle)
    assert (committed("SELECT message FROM failed_jobs"), Queue.find(started[0].id).result) == ([TEXT] * 2, 7)

    # Two each of: an added link and the next, a catch callback, a retry and its next link. And the single members.
    assert work().count("DONE") == 2 * 5 + 8
    [batch] = Bus.batches()
    assert (batch.total_jobs, batch.pending_jobs, batch.failed_jobs) == (26, 0, 2)
    assert committed("SELECT count(*) FROM job_keys") == [0]
