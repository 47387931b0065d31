"""What must not be mistaken for a dead or idle worker."""

import shutil
from pathlib import Path

import pytest
from sqlalchemy import text

from artisan_py import DB, Artisan, Queue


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
    probes.Probe("job", "write", "wait").dispatch()
    worker = project.start("queue:work", QUEUE_LEASE=0.5)
    worker.wait_until(lambda: probes.marks("job-wrote") and workers()[0].lapsed)
    assert project.run("queue:health").returncode == 0
