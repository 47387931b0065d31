"""A busy worker's statements: sent together, overlapped with its jobs, and cleaned up after."""

import asyncio
import gc
import weakref
from dataclasses import dataclass

import pytest
from sqlalchemy import text

from artisan_py import DB, Bus, Job, Queue, WithoutOverlapping
from artisan_py.model.outcome import Outcome, Result, Settlement
from artisan_py.storage.backends.postgres import vacuum
from artisan_py.storage.jobs.claim import Claims
from artisan_py.storage.workers.register import WorkerStore
from tests.support.waiting import wait_until

SLOTS = 40

ran = []


@dataclass
class Noted(Job):
    value: object

    def handle(self):
        ran.append(self.value)


class AsyncNoted(Noted):
    async def handle(self):
        ran.append(self.value)


class Keyed(Noted):
    def middleware(self):
        return [WithoutOverlapping(self.value)]


@pytest.fixture(autouse=True)
def forget_runs():
    ran.clear()


@pytest.fixture
def claims(app):
    WorkerStore(app.queue.store).register(1, "test", 1, ["default"], SLOTS, 20)
    claims = Claims(app.queue.store, 1)
    yield claims
    claims.close()


def execute(statement):
    with DB.engine().begin() as connection:
        result = connection.execute(text(statement))
        return result.scalar() if result.returns_rows else None


@pytest.mark.parametrize("job", [Noted, AsyncNoted])
def test_many_slots_run_each_job_once_and_stop_at_their_quota(app, work, job):
    Queue.bulk(map(job, range(1000)))
    printed = work(f"--concurrency={SLOTS}", "--max-jobs=777")
    assert (sorted(ran), Queue.size()) == (list(range(777)), 223)
    assert printed.count("RUNNING") == printed.count("DONE") == 777


class Outlived(Job):
    async def handle(self):
        ran.append(weakref.ref(self))
        while len(ran) < SLOTS:
            await asyncio.sleep(0.001)


class Counts(Job):
    def handle(self):
        gc.collect()
        ran.append(sum(job() is not None for job in ran))


def test_finished_async_jobs_are_let_go(app, work):
    Bus.batch([Outlived()] * SLOTS).then(Counts()).dispatch()
    work(f"--concurrency={SLOTS}")
    assert ran[SLOTS] < SLOTS / 2


@pytest.mark.only("postgres")
def test_a_worker_never_holds_more_jobs_than_it_has_slots(app, work):
    execute("CREATE TABLE held (jobs int)")
    execute(
        "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN INSERT INTO held SELECT count(*) FROM jobs WHERE state = 0; RETURN NULL; END'"
    )
    execute("CREATE TRIGGER noting AFTER UPDATE ON jobs EXECUTE FUNCTION note()")
    Queue.bulk(map(AsyncNoted, range(1000)))
    work(f"--concurrency={SLOTS}")
    assert (len(ran), execute("SELECT max(jobs) FROM held")) == (1000, SLOTS)


@pytest.mark.only("postgres")
def test_jobs_whose_claim_fails_to_commit_are_not_handed_out(app, claims):
    execute("CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no commit''; END'")
    execute(
        "CREATE CONSTRAINT TRIGGER refusing AFTER UPDATE ON jobs INITIALLY DEFERRED "
        "FOR EACH ROW EXECUTE FUNCTION refuse()"
    )
    job_id = Noted.dispatch(1)
    with pytest.raises(Exception, match="no commit"):
        claims.turn([], ["default"], 1)
    assert Queue.find(job_id).state == "ready"


def test_a_turn_may_be_larger_than_the_sockets_buffers(app, claims):
    Queue.bulk([*(Keyed(f"é{number}") for number in range(2000)), Noted("x" * 12 * 2**20)], "küche")
    claimed = claims.turn([], ["küche"], 3000).claims
    assert (len(claimed), claimed[-1].queue, len(claimed[-1].payload) // 2**20) == (2001, "küche", 12)
    claims.turn([Settlement(one, Outcome.DONE, result=Result(one.payload, "{}", 60)) for one in claimed], [], 0)
    assert Queue.size("küche") == 0


@pytest.mark.only("postgres")
def test_a_working_worker_vacuums_once_many_rows_are_dead(app, project, probes):
    execute("ALTER TABLE jobs SET (autovacuum_enabled = false)")
    worker = project.start("queue:work")
    Queue.bulk([Noted(1)] * vacuum.MOST_DEAD_ROWS, "cleared")
    Queue.clear("cleared")
    app.database.engine.dispose()  # Ending a connection publishes what it has deleted.

    def has_vacuumed():
        probes.Probe("busy").dispatch()
        return execute("SELECT pg_stat_get_vacuum_count('jobs'::regclass)")

    worker.wait_until(has_vacuumed)
    assert execute("SELECT pg_stat_get_vacuum_count('job_keys'::regclass)") == 0


@pytest.mark.only("postgres")
def test_rows_that_an_old_transaction_keeps_are_not_vacuumed_again_and_again(app):
    execute("ALTER TABLE jobs SET (autovacuum_enabled = false)")
    Queue.bulk([Noted(1)] * vacuum.MOST_DEAD_ROWS)
    with DB.engine().connect().execution_options(isolation_level="REPEATABLE READ") as old:
        old.execute(text("SELECT 1"))
        Queue.clear()
        app.database.engine.dispose()
        wait_until(lambda: execute("SELECT pg_stat_get_dead_tuples('jobs'::regclass)"))
        cleaner = vacuum.Vacuum(app.database.tables)
        for _ in range(3):
            app.database.read(cleaner.clear)
    assert execute("SELECT pg_stat_get_vacuum_count('jobs'::regclass)") == 1
