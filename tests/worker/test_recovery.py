import os
import signal
import sqlite3
import time
from contextlib import closing, suppress

import pytest
from sqlalchemy import update

from artisan_py import Queue
from artisan_py.storage.schema import State
from tests.support.waiting import wait_until


def kill(*pids):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@pytest.mark.only("postgres")
def test_a_job_that_outlasts_five_leases_starts_once(project, probes, other_host):
    probes.Probe("asleep", "sleep", seconds=5).dispatch()
    probes.Probe("in-c", "hold_the_interpreter", seconds=5, key="k").dispatch()
    probes.AsyncProbe("blocking", "sleep", seconds=5).dispatch()
    labels = ("asleep", "in-c", "blocking")
    worker = project.start("queue:work", "--processes=3", QUEUE_LEASE=1)
    worker.wait_until(lambda: all(map(probes.marks, labels)))
    rival = project.start("queue:work", QUEUE_LEASE=1, **other_host)
    worker.wait_for_output("DONE", 3)
    assert [len(probes.marks(label)) for label in labels] == [1, 1, 1]
    assert len({probes.marks(label)[0].pid for label in labels}) == 3
    assert (rival.stdout, rival.stderr, worker.stderr) == ("", "", "")


def test_the_job_of_a_killed_child_runs_again_and_writes_once(project, probes):
    probes.Probe("job", "write", "sleep_once").dispatch()
    worker = project.start("queue:work", "--stop-when-empty", QUEUE_LEASE=600)
    kill(worker.wait_until(lambda: probes.marks("job-wrote"))[0].pid)
    assert worker.wait() == 0
    assert [line.split()[-1] for line in worker.stdout.splitlines()] == ["RUNNING", "RETRY", "RUNNING", "DONE"]
    assert probes.writes() == ["job"]


def test_a_later_worker_recovers_from_a_killed_supervisor_and_from_a_kill_during_recovery(
    project, probes, workers, stored
):
    job_id = probes.Probe("job", "write", "note_survivors", "wait").dispatch()
    for round_number, with_child in enumerate([False, True], 1):
        worker = project.start("queue:work", "--stop-when-empty", QUEUE_LEASE=600)
        child = worker.wait_until(lambda n=round_number: probes.marks("job-wrote")[n - 1 :])[0].pid
        kill(worker.pid, *[child] * with_child)
        worker.wait()
        wait_until(lambda pid=child: not probes.is_alive(pid))
    assert "Recovered Probe" in worker.stderr
    assert (stored(job_id).crashes, stored(job_id).exceptions) == (1, 0)
    probes.open_gate()
    project.run("queue:work", "--stop-when-empty")
    assert (probes.writes(), probes.marks("survivor"), Queue.size(), workers()) == (["job"], [], 0, [])
    assert not list(project.root.parent.rglob("*.lock"))


@pytest.mark.only("sqlite")
def test_a_child_ends_with_its_supervisor_even_inside_c_code(project, probes):
    probes.Probe("job", "hold_the_interpreter").dispatch()
    worker = project.start("queue:work")
    child = worker.wait_until(lambda: probes.marks("job"))[0].pid
    kill(worker.pid)
    wait_until(lambda: not probes.is_alive(child))


def test_a_running_worker_recovers_a_dead_neighbour_without_waiting_for_its_lease(project, probes, workers):
    probes.Probe("job", "sleep_once").dispatch()
    first = project.start("queue:work", QUEUE_LEASE=600)
    first.wait_until(lambda: probes.marks("job"))
    second = project.start("queue:work", "--sleep=600", QUEUE_LEASE=600)
    second.wait_until(lambda: len(workers()) == 2)
    kill(first.pid)
    second.wait_for_output("DONE")


@pytest.mark.only("postgres")
def test_a_worker_frozen_past_its_lease_is_taken_over_and_changes_nothing(project, probes, other_host):
    probes.execute("INSERT INTO writes VALUES ('row')")
    probes.Probe("job", "count", "wait").dispatch()
    frozen = project.start("queue:work", QUEUE_LEASE=1)
    child = frozen.wait_until(lambda: probes.marks("job-wrote"))[0].pid
    os.kill(child, signal.SIGSTOP)
    frozen.signal(signal.SIGSTOP)
    probes.open_gate()
    rival = project.start("queue:work", "--max-jobs=1", QUEUE_LEASE=1, **other_host)
    assert rival.wait() == 0
    assert "sent no heartbeat for 1 s" in rival.stderr
    assert probes.writes() == ["row+"]

    os.kill(child, signal.SIGCONT)
    frozen.wait_for_output("SKIPPED")
    frozen.signal(signal.SIGCONT)
    probes.Probe("next").dispatch()
    frozen.wait_for_output("DONE")
    assert (probes.writes(), len(probes.marks("job"))) == (["row+"], 2)
    assert frozen.stderr.count("taken for dead") == 1


@pytest.mark.only("postgres")
def test_a_job_with_a_key_is_stopped_before_the_takeover_when_only_its_supervisor_is_frozen(
    project, probes, other_host
):
    probes.Probe("job", "note_survivors", "sleep_once", key="k").dispatch()
    frozen = project.start("queue:work", QUEUE_LEASE=2)
    frozen.wait_until(lambda: probes.marks("job"))
    frozen.signal(signal.SIGSTOP)
    project.start("queue:work", QUEUE_LEASE=1, **other_host).wait_for_output("DONE")
    assert probes.marks("survivor") == []
    frozen.signal(signal.SIGCONT)
    frozen.wait_for_output("a job that held a key was stopped")


@pytest.mark.only("postgres")
def test_a_lock_on_a_dead_workers_row_does_not_stop_the_heartbeats_of_its_judge(project, probes, app, workers):
    probes.Probe("job", "sleep_once").dispatch()
    dead = project.start("queue:work")
    dead.wait_until(lambda: probes.marks("job"))
    judge = project.start("queue:work", "--name=judge", QUEUE_LEASE=1)
    judge.wait_until(lambda: len(workers()) == 2)
    with app.database.connect() as connection, app.database.transaction(connection):
        connection.exec_driver_sql("SELECT 1 FROM queue_workers WHERE name = 'default' FOR UPDATE")
        kill(dead.pid)
        dead.wait()
        since = workers()[1].age
        judge.wait_until(lambda: (row := workers()[1]).age - row.silent_for > since + 1.5)
    judge.wait_for_output("DONE")


def test_a_claim_that_never_reached_its_worker_is_given_back(project, probes, app, workers):
    worker = project.start("queue:work", QUEUE_LEASE=2)
    worker_id = worker.wait_until(workers)[0].id
    probes.Probe("job").dispatch(delay=600)
    claimed = {"state": State.RUNNING, "worker_id": worker_id, "started_at": 1.0, "available_at": 1.0, "attempts": 1}
    app.database.write(lambda connection: connection.execute(update(app.database.tables.jobs).values(claimed)))
    worker.wait_for_output("DONE")
    assert len(probes.marks("job")) == 1


@pytest.mark.only("sqlite")
def test_three_crashes_fail_a_job_and_spare_its_neighbours(app, project, probes, stored):
    neighbours = [probes.Probe(f"neighbour-{n}", "sleep", "write", seconds=0.2).dispatch() for n in range(2)]
    job_id = probes.Probe("job", "run_out_of_memory", tries=5).dispatch()
    printed = project.run("queue:work", "--stop-when-empty", "--concurrency=3").stdout
    assert len(probes.marks("job")) == stored(job_id).attempts == 3
    assert "JobCrashedError: The job's process died under it 3 times" in stored(job_id).error
    assert "lack of memory" in stored(job_id).error
    assert len(probes.marks("job-JobCrashedError")) == 1
    assert ([stored(one).state for one in neighbours], probes.writes()) == (
        ["done"] * 2,
        ["neighbour-0", "neighbour-1"],
    )
    assert [(one.outcome, bool(one.worker)) for one in app.monitor.jobs.attempts(stored(job_id))] == [
        ("crashed", True)
    ] * 3
    assert printed.count("RUNNING") == len(printed.splitlines()) / 2
    assert printed.splitlines()[-1].endswith(". FAIL")


@pytest.mark.only("postgres")
def test_a_job_that_exits_with_code_zero_has_crashed_too(project, probes, stored):
    job_id = probes.Probe("job", "exit_cleanly").dispatch()
    probes.Probe("next").dispatch()
    project.run("queue:work", "--stop-when-empty")
    assert "3 times. The last time it exited with code 0" in stored(job_id).error
    assert len(probes.marks("next-end")) == 1


@pytest.mark.only("sqlite")
def test_eight_workers_and_two_producers_wait_out_a_write_lock_that_outlasts_their_lease(project, probes, app, workers):
    probes.Probe("long", "wait").dispatch()
    pools = [project.start("queue:work", "--processes=4", QUEUE_LEASE=0.5) for _ in range(2)]
    producing = """
        from app.jobs.probes import Probe, marks
        import time
        for number in range(100):
            Probe(f"{}-{{number}}", "write").dispatch()
            while number == 50 and not marks("gate"):
                time.sleep(0.01)
    """
    producers = [project.start_python(producing.format(name)) for name in "ab"]
    pools[0].wait_until(lambda: len(workers()) == 8 and len(probes.writes()) == 102, timeout=60)
    with closing(sqlite3.connect(app.database.url.database, isolation_level=None, timeout=30)) as application:
        application.execute("BEGIN IMMEDIATE")
        probes.open_gate()
        time.sleep(1.5)
    assert [producer.wait() for producer in producers] == [0, 0]
    wait_until(lambda: Queue.size() == 0)
    labels = sorted(f"{name}-{number}" for name in "ab" for number in range(100))
    assert probes.writes() == labels
    assert {len(probes.marks(label)) for label in [*labels, "long"]} == {1}
    complaints = [line for pool in pools for line in pool.stderr.splitlines() if line.strip()]
    assert [line for line in complaints if "Waiting for SQLite's write lock" not in line] == []
