"""What must not be mistaken for a dead or idle worker."""

import shutil
from pathlib import Path

import pytest
from sqlalchemy import text

from artisan_py import DB, Artisan, Queue
from artisan_py.errors import DatabaseUnavailableError
from tests.support.waiting import wait_until


@pytest.mark.only("postgres")
def test_a_lock_on_the_jobs_table_stops_no_heartbeat(project, probes, workers):
    for label in "ab":
        probes.Probe(label, "wait", key=label).dispatch()
    started = [project.start("queue:work", "--once", QUEUE_LEASE=3) for _ in range(2)]
    started[0].wait_until(lambda: probes.marks("a") and probes.marks("b"))
    with DB.engine().begin() as connection:
        connection.execute(text("LOCK TABLE jobs"))
        last_beat = min(worker.age - worker.silent_for for worker in workers())
        started[0].wait_until(lambda: min(worker.age - worker.silent_for for worker in workers()) > last_beat + 4)
    probes.open_gate()
    assert [worker.wait() for worker in started] == [0, 0]
    assert (len(probes.marks("a")), len(probes.marks("b")), Queue.size()) == (1, 1, 0)


@pytest.mark.only("sqlite")
def test_a_restart_reaches_a_child_that_is_still_booting(project, probes, workers):
    project.write("app/providers/slow.py", "from app.jobs.probes import Probe\nProbe('booting', 'wait').handle()")
    worker = project.start("queue:work")
    worker.wait_until(lambda: probes.marks("booting") and workers())
    Artisan.call("queue:restart")
    probes.open_gate()
    assert worker.wait() == 0


@pytest.mark.only("sqlite")
def test_a_worker_whose_lock_file_was_deleted_keeps_its_job(project, probes, app):
    probes.Probe("job", "wait").dispatch()
    worker = project.start("queue:work", "--once")
    worker.wait_until(lambda: probes.marks("job"))
    shutil.rmtree(Path(f"{app.database.url.database}-workers"))
    assert "Recovered" not in project.run("queue:work", "--stop-when-empty").stderr
    assert len(probes.marks("job")) == 1


@pytest.mark.only("sqlite")
def test_a_worker_whose_job_holds_the_write_lock_is_healthy(project, probes, workers):
    def beats_while_consuming():
        return [row.age - row.silent_for for row in workers() if row.consuming]

    worker = project.start("queue:work", QUEUE_LEASE=0.5)
    # The last heartbeat before the lock must not be one that saw the child still booting.
    [first] = worker.wait_until(beats_while_consuming)
    worker.wait_until(lambda: any(beat > first + 0.01 for beat in beats_while_consuming()))
    probes.Probe("job", "write", "wait").dispatch()
    worker.wait_until(lambda: probes.marks("job-wrote") and workers()[0].lapsed)
    assert project.run("queue:health").returncode == 0


@pytest.mark.only("postgres")
def test_a_step_whose_connection_was_ended_while_its_worker_froze_finds_the_database_unavailable(app, committed):
    def freeze(connection):
        backend = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 1")
        wait_until(lambda: not committed(f"SELECT pid FROM pg_stat_activity WHERE pid = {backend}"))
        connection.exec_driver_sql("SELECT 1")

    with pytest.raises(DatabaseUnavailableError):
        app.database.write_briefly(freeze)
    assert app.database.current_time() > 0
