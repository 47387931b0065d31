"""Jobs that use a feature share their statements and commits, as plain ones do."""

import asyncio
from dataclasses import dataclass
from functools import partial

import pytest

from artisan_py import Bus, Event, Job, JobFailed, JobProcessed, JobQueued, Queue, ShouldBeUnique, WithoutOverlapping
from artisan_py.model.outcome import Outcome, Settlement
from artisan_py.monitor import Filter
from artisan_py.storage.jobs.claim import Claims
from artisan_py.storage.workers.register import WorkerStore
from tests.support.traffic import counting

ran = []
broken = []


@dataclass
class Plain(Job):
    number: int

    async def handle(self):
        await asyncio.sleep(0)
        if broken:
            raise ValueError("broken")
        ran.append(self.number)


class Keyed(Plain):
    def middleware(self):
        return [WithoutOverlapping(self.number), WithoutOverlapping("all", limit=100)]


class Unique(Plain, ShouldBeUnique): ...


class Kept(Plain):
    keep_result = 60


KINDS = {
    "plain": lambda numbers: Queue.bulk(map(Plain, numbers)),
    "keyed": lambda numbers: Queue.bulk(map(Keyed, numbers)),
    "unique": lambda numbers: Queue.bulk(map(Unique, numbers)),
    "kept": lambda numbers: Queue.bulk(map(Kept, numbers)),
    "batched": lambda numbers: Bus.batch(map(Plain, numbers)).allow_failures().dispatch(),
    "chained": lambda numbers: Bus.batch([Plain(n), Plain(-n)] for n in numbers).allow_failures().dispatch(),
}


@pytest.fixture
def traffic(app, tmp_path):
    ran.clear()
    broken.clear()
    app.database.require_tables()
    return partial(counting, app.database.engine, tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_queueing_clearing_and_retrying_a_hundred_jobs_costs_what_two_do(traffic, work, artisan, kind):
    def costs(count):
        with traffic() as queueing:
            KINDS[kind](range(count))
        work("--concurrency=100")
        with traffic() as retrying:
            artisan("queue:retry all")
        with traffic() as clearing:
            assert Queue.clear() == count
        return queueing, retrying, clearing

    broken.append(True)
    few, many = costs(2), costs(100)
    for two, hundred in zip(few, many, strict=True):
        # Workers are woken at most once in so many milliseconds.
        assert hundred.statements <= two.statements + 2 <= 30
        assert hundred.commits <= two.commits + 2 <= 20


@pytest.mark.parametrize("kind", KINDS)
def test_a_worker_with_a_hundred_slots_settles_jobs_together(traffic, work, kind):
    KINDS[kind](range(1000))
    with traffic() as working:
        work("--concurrency=100")
    assert (len(ran), Queue.size()) == (2000 if kind == "chained" else 1000, 0)
    # How many jobs end within one turn is up to the threads, so this only rules out a cost for each job.
    assert working.statements < len(ran) / 2
    assert working.commits < len(ran) / 4


@pytest.mark.parametrize("event", [JobFailed, JobProcessed, JobQueued])
def test_a_life_cycle_listener_costs_no_commit(traffic, work, event):
    heard = []
    Event.listen(event, heard.append)
    Queue.bulk(map(Plain, range(1000)))
    with traffic() as working:
        work("--concurrency=100")
    assert (len(ran), len(heard)) == (1000, 0 if event is JobFailed else 1000)
    assert working.commits < len(ran) / 4


def test_jobs_that_fail_share_their_commits(traffic, work):
    heard = []
    Event.listen(JobFailed, heard.append)
    broken.append(True)
    Queue.bulk(map(Plain, range(500)))
    with traffic() as working:
        work("--concurrency=100")
    assert len(heard) == 500
    assert working.commits < len(heard) / 2


def test_history_costs_no_commit_and_at_most_one_statement_a_turn(boot, tmp_path):
    def costs(hours):
        app = boot(queue_history=hours)
        WorkerStore(app.queue.store).register(1, "test", 1, ["default"], 10, 20)
        Queue.bulk(map(Plain, range(100)))
        with counting(app.database.engine, tmp_path) as traffic:
            claims, running = Claims(app.queue.store, 1), []
            for _ in range(11):
                running = claims.turn([Settlement(one, Outcome.DONE) for one in running], ["default"], 10).claims
            claims.close()
        assert (Queue.size(), len(list(app.monitor.jobs.stream(Filter("done"))))) == (0, 100 * bool(hours))
        return traffic

    without, recorded = costs(0), costs(48)
    assert recorded.commits == without.commits
    assert recorded.statements <= without.statements + 10
