"""Only an outage of the queue's database is free, and a worker in trouble says so and can be stopped."""

import os
import resource
import signal
import time

import pytest
from sqlalchemy import create_engine, make_url, text
from sqlalchemy.pool import QueuePool

from artisan_py import DB, Bus, Cache, Event, Job, JobFailed, Queue
from artisan_py.errors import DatabaseBusyError, DatabaseUnavailableError
from artisan_py.storage import time_travel
from artisan_py.storage.backends import engines
from artisan_py.storage.jobs.control import Operations
from artisan_py.worker import failing_steps, recovery, upkeep
from artisan_py.worker.board import Board
from artisan_py.worker.connection import WorkerConnection
from tests.support.projects import CLI
from tests.support.waiting import wait_until

sqlite_only, postgres_only = pytest.mark.only("sqlite"), pytest.mark.only("postgres")
END_ALL_OTHERS = (
    "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
    "WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'"
)


def job_that(action, **options):
    """A job, and the list that counts its runs."""
    runs = []

    def handle(self):
        runs.append(self.job_id)
        return action()

    return type("Acting", (Job,), {"handle": handle, **options})(), runs


def execute(statement):
    return DB.session().execute(text(statement))


@pytest.fixture
def refuse(probes, dialect):
    """Have the database refuse some writes: `refuse("DELETE ON jobs", "OLD.id = 1")`. Returns how to end that."""

    def refuse(event, condition):
        trigger = f"CREATE TRIGGER refusing BEFORE {event} FOR EACH ROW WHEN ({condition})"
        if dialect == "sqlite":
            probes.execute(f"{trigger} BEGIN SELECT RAISE(ABORT, 'not this row'); END")
            return lambda: probes.execute("DROP TRIGGER refusing")
        probes.execute(
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''not this row''; END'"
        )
        probes.execute(f"{trigger} EXECUTE FUNCTION refuse()")
        return lambda: probes.execute("DROP FUNCTION refuse CASCADE")

    return refuse


@postgres_only
@pytest.mark.parametrize(("statement", "state"), [("SELECT 1", "done"), ("INSERT INTO writes VALUES ('a')", "failed")])
def test_a_job_whose_idle_transaction_is_ended_runs_once(probes, work, stored, committed, statement, state):
    def idle():
        execute(statement)
        pid = execute("SELECT pg_backend_pid()").scalar()
        execute("SET LOCAL idle_in_transaction_session_timeout = 20")
        wait_until(lambda: not committed(f"SELECT 1 FROM pg_stat_activity WHERE pid = {pid}"))

    job, runs = job_that(idle)
    job_id = job.dispatch()
    work()
    assert (runs, stored(job_id).state, probes.writes()) == ([job_id], state, [])


@postgres_only
def test_a_job_that_breaks_only_its_own_connection_spends_its_tries(app, work, stored):
    job, runs = job_that(lambda: execute("SELECT pg_terminate_backend(pg_backend_pid())"), tries=2)
    job_id = job.dispatch()
    work()
    assert (len(runs), stored(job_id).state) == (2, "failed")


@postgres_only
def test_an_outage_that_the_worker_sees_too_is_free_but_not_for_ever(app, work, stored, monkeypatch):
    monkeypatch.setattr(recovery, "MOST_INTERRUPTIONS", 3)
    job, runs = job_that(lambda: (execute(END_ALL_OTHERS), execute("SELECT pg_terminate_backend(pg_backend_pid())")))
    job_id = job.dispatch()
    for _ in range(3):
        assert "RELEASED" in work("--once")
        assert stored(job_id).exceptions == 0
        time_travel.advance(app.database, 300)
    work("--once")
    assert (len(runs), stored(job_id).state) == (4, "failed")


@sqlite_only
def test_an_error_of_another_store_engine_or_pool_is_the_jobs_own(boot, work, tmp_path):
    boot(cache_store="redis", redis_url=f"unix://{tmp_path}/none")
    small = create_engine("sqlite://", poolclass=QueuePool, pool_size=1, max_overflow=0, pool_timeout=0.01)

    def exhaust_a_pool():
        with small.connect(), small.connect():
            pass

    def claim_an_outage():
        raise DatabaseUnavailableError

    unreachable = create_engine(f"sqlite:///{tmp_path}/no/such/folder")
    for action in (lambda: Cache.increment("hits"), exhaust_a_pool, unreachable.connect, claim_an_outage):
        job, runs = job_that(action, tries=2)
        job_id = job.dispatch()
        work()
        assert (len(runs), Queue.find(job_id).state) == (2, "failed")
    small.dispose()


@postgres_only
def test_waiting_for_the_database_costs_no_try(boot, work, monkeypatch):
    monkeypatch.setattr(engines, "_POOL_PATIENCE", 0.01)
    app = boot(queue_pool_size=1)
    job, runs = job_that(lambda: execute("SELECT 1"))
    job_id = job.dispatch()
    with DB.engine().connect():
        assert "RELEASED" in work("--once")
    time_travel.advance(app.database, 300)
    work()
    assert (len(runs), Queue.find(job_id).state) == (2, "done")


@sqlite_only
def test_a_job_that_always_finds_the_database_busy_fails_in_the_end(app, work, stored):
    def find_it_busy():
        raise DatabaseBusyError

    job, runs = job_that(find_it_busy)
    job_id = job.dispatch()
    for _ in range(recovery.MOST_INTERRUPTIONS + 1):
        work("--once")
        time_travel.advance(app.database, 300)
    assert (len(runs), stored(job_id).state) == (11, "failed")


@postgres_only
def test_a_read_only_spell_is_an_outage_like_any_other(project, probes, database_url, postgres_server_url):
    name = make_url(database_url).database
    server = create_engine(
        postgres_server_url.replace("postgresql:", "postgresql+psycopg:"), isolation_level="AUTOCOMMIT"
    )
    probes.Probe("job", "wait", "write_or_say_so").dispatch()
    worker = project.start("queue:work", "--concurrency=2")
    worker.wait_until(lambda: probes.marks("job"))
    with server.connect() as connection:
        connection.execute(text(f"ALTER DATABASE {name} SET default_transaction_read_only = on"))
        connection.execute(text(END_ALL_OTHERS.replace("current_database()", f"'{name}'")))
        worker.wait_for_output("keeps trying")
        probes.open_gate()
        worker.wait_until(lambda: probes.marks("job-refused"))
        connection.execute(text(f"ALTER DATABASE {name} RESET default_transaction_read_only"))
    server.dispose()
    worker.wait_for_output("DONE")
    assert (probes.writes(), worker.returncode) == (["job"], None)
    assert "Traceback" not in worker.stderr
    assert "FAIL" not in worker.stdout


def test_an_outcome_that_is_refused_fails_its_job_alone(probes, work, stored, refuse, committed):
    heard = []
    Event.listen(JobFailed, lambda event: heard.append(event.job_id))
    Bus.chain([probes.Probe("first"), probes.Probe("second")]).dispatch()
    [first] = committed("SELECT id FROM jobs")
    Queue.bulk([probes.Probe("neighbour")] * 5)
    refuse("INSERT ON jobs", "NEW.chain_id IS NOT NULL")
    work("--concurrency=6")
    assert [len(probes.marks(label)) for label in ("first", "second", "neighbour")] == [1, 0, 5]
    assert "outcome, DONE, could not be stored" in stored(first).error
    assert "not this row" in stored(first).error
    assert (heard, Queue.size()) == ([first], 0)


def test_a_result_that_the_database_refuses_is_lost_alone(work, refuse):
    job, runs = job_that(lambda: "poison", keep_result=60, tries=3)
    job_id = job.dispatch()
    refuse("INSERT ON job_statuses", "NEW.result LIKE '%poison%\"}' AND NEW.result NOT LIKE '%error%'")
    work()
    status = Queue.find(job_id)
    assert (runs, status.state, status.result) == ([job_id], "done", None)
    assert "not this row" in status.error


def test_an_outcome_that_cannot_be_stored_at_all_is_loud_and_holds_up_no_other(project, probes, refuse, artisan):
    poisoned = probes.Probe("poisoned").dispatch()
    mend = refuse("DELETE ON jobs", f"OLD.id = {poisoned}")
    Queue.bulk([probes.Probe("neighbour")] * 10)
    worker = project.start("queue:work", "--concurrency=3", QUEUE_LEASE=2)
    worker.wait_for_output("DONE", 10)
    worker.wait_for_output(f"The outcome of Probe (job {poisoned}) cannot be stored: not this row")
    worker.wait_until(lambda: project.run("queue:health", check=False).returncode == 1)
    mend()
    worker.wait_until(lambda: Queue.size() == 0)
    worker.wait_until(lambda: project.run("queue:health", check=False).returncode == 0)
    assert [len(probes.marks(label)) for label in ("poisoned", "neighbour")] == [1, 10]
    assert worker.stderr.count("cannot be stored") == 1


@postgres_only
def test_a_worker_whose_step_keeps_timing_out_is_logged_unhealthy_and_hears_term(
    project, probes, database_url, workers
):
    probes.execute("CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(60); END'")
    probes.execute("CREATE TRIGGER dawdling BEFORE DELETE ON jobs FOR EACH ROW EXECUTE FUNCTION dawdle()")
    probes.execute(f"ALTER DATABASE {make_url(database_url).database} SET statement_timeout = '500ms'")
    job_id = probes.Probe("job").dispatch()
    worker = project.start("queue:work")
    worker.wait_for_output("cannot be stored: canceling statement due to statement timeout")
    worker.wait_until(lambda: not workers()[0].consuming)
    assert project.run("queue:health", check=False).returncode == 1
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 0
    assert (len(probes.marks("job")), Queue.find(job_id).state) == (1, "ready")


@sqlite_only
def test_a_step_of_the_upkeep_that_keeps_failing_is_logged_and_fails_health(boot, work, monkeypatch, caplog):
    def prune(self):
        if not mended:
            raise DatabaseUnavailableError("statement timeout")

    def watch_health():
        wait_until(lambda: app.monitor.workers()[0].trouble == "pruning keeps failing")
        mended.append(True)
        wait_until(lambda: app.monitor.workers()[0].trouble is None)

    monkeypatch.setattr(Operations, "prune_statuses", prune)
    monkeypatch.setattr(failing_steps, "PATIENCE", 0.1)
    monkeypatch.setattr(upkeep, "_RETRY_INTERVAL", 0.02)
    app, mended = boot(queue_lease=0.4), []
    job_that(watch_health)[0].dispatch()
    assert "DONE" in work()
    assert caplog.messages == ["The worker's pruning fails, and will be tried again: statement timeout"]


@sqlite_only
def test_a_worker_whose_file_is_deleted_says_so_and_exits(project, probes, app):
    probes.Probe("job").dispatch()
    worker = project.start("queue:work")
    worker.wait_for_output("DONE")
    os.unlink(app.database.url.database)
    assert worker.wait() == 1
    assert "was deleted or replaced" in " ".join(worker.stderr.split())
    assert "Traceback" not in worker.stderr


FILLS_THE_DISK = """
    import resource, signal
    from sqlalchemy import text
    from artisan_py import DB, Job
    from app.jobs.probes import mark, marks

    class Writes(Job):
        def handle(self):
            mark("job")
            if len(marks("job")) == 1:
                signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
                resource.setrlimit(resource.RLIMIT_FSIZE, (2000, resource.RLIM_INFINITY))
            DB.session().execute(text("INSERT INTO writes VALUES ('job')"))
"""


@sqlite_only
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="It lifts another process's limit.")
def test_a_full_disk_is_named_and_fails_no_job(project, probes):
    project.write("app/jobs/full.py", FILLS_THE_DISK)
    project.python("from app.jobs.full import Writes; Writes.dispatch()")
    worker = project.start("queue:work", "--max-jobs=2")
    worker.wait_for_output("keeps trying")
    resource.prlimit(probes.marks("job")[0].pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert worker.wait() == 0
    assert "disk I/O error" in " ".join(worker.stderr.split())
    assert (probes.writes(), Queue.size(), "FAIL" in worker.stdout) == (["job"], 0, False)


@sqlite_only
def test_a_worker_without_room_for_temporary_files_names_the_cause(project, app):
    Queue.size()
    worker = project.spawn(["sh", "-c", 'trap "" XFSZ; ulimit -f 4096; exec "$@"', "sh", *CLI, "queue:work"])
    assert worker.wait() == 1
    assert "needs room in the temporary folder" in " ".join(worker.stderr.split())
    assert "Traceback" not in worker.stderr


@postgres_only
def test_a_job_that_begins_after_the_workers_last_failed_try_is_inside_the_outage(app):
    board, tries = Board(1), []

    def probe(claims):
        tries.append(time.monotonic())
        if len(tries) == 1:
            raise DatabaseUnavailableError("The database is away.")

    connection = WorkerConnection(app.queue, 1, board, lambda: False)
    connection.call(probe)
    connection.call(probe)
    connection.close()
    _, back_at, later = tries
    assert back_at <= board.outage_seen_at <= later
