"""Priorities, groups and rate limits cost a turn the same, however many jobs wait."""

from dataclasses import dataclass

import pytest
from sqlalchemy import text

from artisan_py import Job, Limit, Queue, RateLimited, RateLimiter, WithoutOverlapping
from artisan_py.model.outcome import Outcome, Settlement
from artisan_py.storage.jobs.claim import Claims
from artisan_py.storage.time_travel import advance
from artisan_py.storage.workers.register import WorkerStore
from tests.storage.test_plans import Effort
from tests.support.traffic import counting

BACKLOG = 3000
STATISTICS = pytest.mark.parametrize("statistics", ["none", "of an empty table", "current"])


@dataclass
class Task(Job):
    group: int | None = None
    level: int = 0

    def fair_by(self):
        return self.group

    def priority(self):
        return self.level

    def handle(self):
        pass


class Later(Task):
    delay = 1000


class Limited(Task):
    def middleware(self):
        return [RateLimited("api")]


class Keyed(Task):
    def middleware(self):
        return [WithoutOverlapping("k")]


@pytest.fixture
def worker(app, request):
    """Takes turns that finish the jobs of the one before. `efforts` has the rows that each one read."""

    def analyze(moment):
        if request.node.callspec.params.get("statistics") == moment:
            app.database.write(lambda connection: connection.execute(text("ANALYZE")))

    class Worker:
        claims, running, fetched = None, (), 0

        def turn(self, free):
            if self.claims is None:
                analyze("current")
                app.database.engine.dispose()  # Ending the other connections publishes what they have read.
                self.claims = Claims(app.queue.store, 1)
                self.effort, self.efforts = Effort(self.claims.connection), []
            for claim in self.running:
                app.queue.store.rate_gate.paid.pop(claim.id, None)
            before = self.effort()
            turn = self.claims.turn([Settlement(claim, Outcome.DONE) for claim in self.running], ["default"], free)
            self.efforts.append(self.effort() - before)
            self.running, self.fetched = turn.claims, self.fetched + turn.fetched
            return turn

        def drain(self, free):
            started = []
            while (turn := self.turn(free)).fetched:
                started += [claim.id for claim in turn.claims]
            return started

    analyze("of an empty table")
    WorkerStore(app.queue.store).register(1, "test", 1, ["default"], 10, 20)
    yield (worker := Worker())
    worker.claims.close()


@STATISTICS
@pytest.mark.parametrize(
    "backlog",
    [
        pytest.param(lambda n: Later(n, n + 1), id="delayed"),
        pytest.param(lambda n: Task(n % 1000), id="groups"),
        pytest.param(lambda n: Task(1), id="a lone group"),
        pytest.param(lambda n: Task(None, -n - 1), id="priorities"),
        pytest.param(lambda n: Task(), id="plain"),
    ],
)
def test_a_turn_reads_a_few_rows_and_fills_every_slot(worker, backlog, statistics):
    Queue.bulk([*map(backlog, range(BACKLOG)), *[Task()] * 16])
    worker.turn(2)
    for new_group in range(BACKLOG, BACKLOG + 6):
        Queue.bulk([Task(1), Task(new_group)])
        assert len(worker.turn(2).claims) == 2
    assert 0 < sorted(worker.efforts[-4:])[1] < BACKLOG / 10


def test_a_high_priority_behind_a_low_one_in_a_keys_line_is_claimed_twice_at_most(worker):
    Queue.bulk(Keyed(None, n) for n in range(40))
    assert worker.drain(3) == list(range(1, 41))
    assert worker.fetched <= 80


@STATISTICS
def test_a_window_reads_what_it_lets_through_and_keeps_the_order(app, worker, statistics):
    RateLimiter.define("api", lambda job: Limit.per_hour(5))
    Queue.bulk([Limited()] * BACKLOG)
    started = worker.drain(10)
    assert worker.fetched < 100
    for _ in range(3):
        Limited().dispatch()
        started += worker.drain(10)
        worker.claims.connection.execute(text("UPDATE rate_limits SET expires_at = 0"))
        worker.claims.connection.execute(text("UPDATE jobs SET available_at = available_at - 3601 WHERE state = 1"))
        worker.fetched, worker.efforts = 0, []
        started += worker.drain(10)
        assert worker.fetched <= 15
        assert sorted(worker.efforts)[-2] < BACKLOG / 10
    assert started == list(range(1, 21))


def test_a_windows_statements_do_not_grow_with_the_backlog(app, work, tmp_path):
    def statements_of_a_window(backlog):
        Queue.clear()
        Queue.bulk([Limited()] * backlog)
        work()
        advance(app.database, 3601)
        with counting(app.database.engine, (folder := tmp_path / str(backlog)).mkdir() or folder) as traffic:
            assert work().count("DONE") == 10
        return traffic.statements

    RateLimiter.define("api", lambda job: Limit.per_hour(10))
    assert statements_of_a_window(2500) < 3 * statements_of_a_window(60)


def test_hits_below_the_limit_share_the_turns_commit(app, work, tmp_path):
    def commits(job):
        Queue.bulk([job] * 200)
        with counting(app.database.engine, (folder := tmp_path / type(job).__name__).mkdir() or folder) as traffic:
            work()
        return traffic.commits

    RateLimiter.define("api", lambda job: Limit.per_hour(1000))
    assert commits(Limited()) < commits(Task()) + 100
