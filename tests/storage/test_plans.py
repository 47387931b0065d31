"""What a worker asks for each job reads a few rows, however many there are and whatever the statistics say."""

import itertools
from dataclasses import dataclass

import pytest
from sqlalchemy import text

from artisan_py import DB, Bus, Job, Queue, ShouldBeUnique, WithoutOverlapping
from artisan_py.model.outcome import Failure, Outcome, Result, Settlement
from artisan_py.storage.backends.postgres import bookmark, turns
from artisan_py.storage.jobs.claim import Claims
from artisan_py.storage.jobs.next_due import Forecaster
from artisan_py.storage.jobs.transitions import Transitions
from artisan_py.storage.workers.register import WorkerStore
from artisan_py.worker.recovery import never_started

ROWS, BACKLOG = 900, 3000


@dataclass
class Plain(Job):
    def handle(self):
        pass


class Keyed(Plain):
    def middleware(self):
        return [WithoutOverlapping("k")]


class Effort:
    """Rows fetched on Postgres, and tens of virtual-machine steps on SQLite."""

    def __init__(self, connection):
        self._connection, self._steps = connection, []
        if connection.dialect.name == "sqlite":
            connection.connection.driver_connection.set_progress_handler(lambda: self._steps.append(1), 10)

    def __call__(self):
        if self._connection.dialect.name == "sqlite":
            return len(self._steps)
        self._connection.execute(text("SELECT pg_stat_force_next_flush()"))
        return self._connection.scalar(text("SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_user_tables"))


@pytest.mark.parametrize("statistics", ["none", "of an empty table", "current"])
def test_a_hand_over_and_a_look_ahead_do_not_read_the_backlog(app, statistics):
    def analyze(moment):
        if statistics == moment:
            app.database.write(lambda connection: connection.execute(text("ANALYZE")))

    analyze("of an empty table")
    WorkerStore(app.queue.store).register(1, "test", 1, ["default"], 2, 20)
    claims, forecaster = Claims(app.queue.store, 1), Forecaster(app.database)
    Queue.bulk([Plain()] * ROWS, "elsewhere")
    Queue.bulk([Keyed()] * ROWS)
    [holder] = claims.turn([], ["default"], 2).claims
    analyze("current")
    app.database.engine.dispose()  # Ending the other connections publishes what they have read.
    effort = Effort(claims.connection)

    def hand_over(holder):
        before = effort()
        [successor] = claims.turn([Settlement(holder, Outcome.DONE)], ["default"], 1).claims
        assert forecaster.expects_more(claims.connection, ["default"])
        assert list(forecaster.outlook(claims.connection, 1).due_in) == ["elsewhere"]
        return successor, effort() - before

    efforts = []
    for _ in range(10):
        holder, spent = hand_over(holder)
        efforts.append(spent)
    claims.close()
    assert 0 < min(efforts[-3:]) < ROWS / 4


def test_a_workers_upkeep_does_not_read_a_backlog_that_was_analyzed_in_one_state(app):
    workers = WorkerStore(app.queue.store)
    Queue.bulk([Plain()] * ROWS)
    app.database.write(lambda connection: connection.execute(text("ANALYZE")))
    app.database.engine.dispose()
    claims = Claims(app.queue.store, 1)
    effort = Effort(claims.connection)
    before = effort()
    assert (
        workers.running(claims.connection)
        == workers.settle_jobs_of(Transitions(app.queue.store, claims.connection), 1, never_started)
        == []
    )
    assert not Forecaster(app.database).expects_more(claims.connection, ["default"])
    assert effort() - before < ROWS / 10
    claims.close()


@pytest.mark.only("postgres")
def test_plans_from_when_no_job_had_a_key_do_not_outlast_a_backlog(app, monkeypatch):
    def hand_over(holder):
        claims.connection.execute(text("SELECT pg_stat_force_next_flush()"))
        before = claims.connection.scalar(pages)
        [successor] = claims.turn([Settlement(holder, Outcome.DONE)], ["default"], 1).claims
        claims.connection.execute(text("SELECT pg_stat_force_next_flush()"))
        return successor, claims.connection.scalar(pages) - before

    pages = text("SELECT idx_blks_hit + idx_blks_read FROM pg_statio_user_tables WHERE relname = 'job_keys'")
    monkeypatch.setattr(turns, "PLAN_LIFETIME", 0)
    app.database.write(lambda c: c.execute(text("ALTER TABLE job_keys SET (autovacuum_enabled = false); ANALYZE")))
    WorkerStore(app.queue.store).register(1, "test", 1, ["default"], 2, 20)
    claims = Claims(app.queue.store, 1)
    Queue.bulk([Keyed()] * 12)
    [holder] = claims.turn([], ["default"], 2).claims
    holder, _ = hand_over(holder)
    copies = "SELECT n, key, label, queue, due_at + n, waits FROM job_keys, generate_series(100, 30000) n"
    claims.connection.execute(text(f"INSERT INTO job_keys {copies} WHERE job_id = {holder.id}"))
    efforts = []
    for _ in range(5):
        holder, spent = hand_over(holder)
        efforts.append(spent)
    claims.close()
    assert 0 < min(efforts) < 100


@dataclass
class Guarded(Job, ShouldBeUnique):
    number: int

    def middleware(self):
        return [WithoutOverlapping(self.number // 2)]

    def handle(self):
        pass


@pytest.mark.parametrize("statistics", ["none", "of an empty table", "of a few rows", "under a worker", "current"])
def test_a_turn_for_several_jobs_does_not_read_the_backlog(app, statistics):
    def analyze(moment):
        if statistics == moment:
            app.database.write(lambda connection: connection.execute(text("ANALYZE")))

    def dispatch(numbers):
        Bus.batch([Guarded(n), Guarded(-n)] for n in numbers).allow_failures().dispatch()

    def turn(claimed):
        ways = [
            {"outcome": Outcome.DONE, "result": Result("{}", "{}", 60)},
            {"outcome": Outcome.FAIL, "failure": Failure("", "", "")},
            {"outcome": Outcome.RELEASED, "delay": 60},
        ]
        before = effort()
        done = [Settlement(claim, **way) for claim, way in zip(claimed, itertools.cycle(ways))]
        return claims.turn(done, ["default"], 12).claims, effort() - before

    analyze("of an empty table")
    dispatch(range(2, 4))
    analyze("of a few rows")
    running = Claims(app.queue.store, 1) if statistics == "under a worker" else None
    analyze("under a worker")
    dispatch(range(4, BACKLOG))
    analyze("current")
    WorkerStore(app.queue.store).register(1, "test", 1, ["default"], 12, 20)
    app.database.engine.dispose()
    claims = running or Claims(app.queue.store, 1)
    effort, claimed, efforts = Effort(claims.connection), [], []
    if running:
        claimed, _ = turn(claimed)
        app.database.read(app.database.backend.vacuum)
    for _ in range(6):
        claimed, spent = turn(claimed)
        efforts.append(spent)
    claims.close()
    assert len(claimed) >= 6
    assert 0 < min(efforts[-3:]) < BACKLOG / 2


@pytest.mark.only("postgres")
def test_plans_from_an_idle_queue_do_not_make_a_bulk_or_a_clear_scan_the_table(app):
    def scanned():
        app.database.read(lambda connection: connection.execute(text("SELECT pg_stat_force_next_flush()")))
        return app.database.read(lambda c: c.scalar(text("SELECT sum(seq_tup_read) FROM pg_stat_user_tables")))

    app.database.write(lambda c: c.execute(text("ALTER TABLE jobs SET (autovacuum_enabled = false); ANALYZE")))
    for _ in range(15):  # The driver prepares a statement that it has seen often, and the server then keeps its plan.
        Queue.bulk([Guarded(1), Guarded(2)])
        Queue.clear()
    before = scanned()
    assert Queue.bulk(map(Guarded, range(BACKLOG))) == Queue.clear() == BACKLOG
    assert scanned() - before < BACKLOG


@pytest.mark.parametrize("statistics", ["none", "current"])
def test_skipping_a_member_does_not_read_the_rest_of_its_batch_or_chain(app, statistics):
    batch = Bus.batch([[Plain()] * BACKLOG, *[Plain()] * BACKLOG]).dispatch()
    if statistics == "current":
        app.database.write(lambda connection: connection.execute(text("ANALYZE")))
    batch.cancel()
    WorkerStore(app.queue.store).register(1, "test", 1, ["default"], 2, 20)
    app.database.engine.dispose()
    claims = Claims(app.queue.store, 1)
    effort, efforts = Effort(claims.connection), []
    for _ in range(3):
        skipped = [Settlement(claim, Outcome.SKIPPED) for claim in claims.turn([], ["default"], 2).claims]
        before = effort()
        claims.turn(skipped, ["default"], 0)
        efforts.append(effort() - before)
    claims.close()
    assert batch.fresh().skipped_jobs == BACKLOG + 5
    assert 0 < max(efforts) < BACKLOG / 10


@pytest.mark.only("postgres")
def test_a_busy_worker_does_not_read_what_an_open_transaction_keeps_and_still_finds_a_late_job(app, monkeypatch):
    def turn(free=1):
        done = [Settlement(claim, Outcome.DONE) for claim in running]
        running[:] = claims.turn(done, ["default", "empty"], free).claims

    def index_entries_read():
        claims.connection.execute(text("SELECT pg_stat_force_next_flush()"))
        return claims.connection.scalar(text("SELECT sum(idx_tup_read) FROM pg_stat_user_indexes"))

    monkeypatch.setattr(bookmark, "FEWEST_DEAD_ROWS", 1000)
    monkeypatch.setattr(bookmark, "LIFETIME", 600)
    WorkerStore(app.queue.store).register(1, "test", 1, ["default"], 100, 20)
    claims, running = Claims(app.queue.store, 1), []
    with DB.engine().begin() as old:
        late = Plain().dispatch(session=old)
        for count in (2000, 100):
            Queue.bulk([Plain()] * count, detached=True)
        for _ in range(20):
            turn(100)
        index_entries_read()
        for _ in range(bookmark.CLAIMS_BETWEEN):
            turn()
        before = index_entries_read()
        for _ in range(10):
            turn()
        assert index_entries_read() - before < 2000
    turn(100)
    turn(100)
    assert late in [claim.id for claim in running]
    claims.close()


@pytest.mark.only("postgres")
def test_ids_are_not_looked_up_in_the_whole_order_index_after_an_emptied_queue_was_analyzed(app):
    def pages_read():
        claims.connection.execute(text("SELECT pg_stat_force_next_flush()"))
        return claims.connection.scalar(text("SELECT sum(idx_blks_hit) FROM pg_statio_user_indexes"))

    WorkerStore(app.queue.store).register(1, "test", 1, ["default"], 100, 20)
    app.database.write(lambda connection: connection.execute(text("ALTER TABLE jobs SET (autovacuum_enabled = off)")))
    Queue.bulk([Plain()] * 8000)
    app.database.write(lambda connection: connection.execute(text("DELETE FROM jobs")))
    app.database.write(lambda connection: connection.execute(text("ANALYZE jobs")))
    Queue.bulk([Plain()] * 8000)
    claims = Claims(app.queue.store, 1)
    claims.turn([], ["default"], 100)
    before = pages_read()
    assert len(claims.turn([], ["default"], 100).claims) == 100
    assert pages_read() - before < 3000
    claims.close()
