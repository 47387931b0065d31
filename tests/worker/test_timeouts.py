import asyncio
import json
import os
import sys
import time

import pytest

from artisan_py import Job, Queue, WithoutOverlapping
from artisan_py.storage.workers.register import WorkerStore
from artisan_py.worker.running import lock_watch
from tests.support.waiting import wait_until

sqlite_only = pytest.mark.only("sqlite")


def statuses(printed):
    return [line.split()[-1] for line in printed.splitlines() if line.strip()]


@sqlite_only
def test_a_timeout_stops_any_code_and_says_where_it_was(project, probes, stored):
    steps = ("sleep", "hold_the_interpreter", "catch_everything")
    ids = [probes.Probe(step, step, timeout=0.2).dispatch() for step in steps]
    probes.Probe("next").dispatch()
    result = project.run("queue:work", "--stop-when-empty")
    for step, job_id in zip(steps, ids, strict=True):
        assert stored(job_id).error == "JobTimeoutError: The job timed out after 0.2 s."
        assert f", in {step}\n" in stored(job_id).traceback
        assert len(probes.marks(f"{step}-JobTimeoutError")) == 1
        assert result.stderr.count(f"Job {job_id} overran") == 1
    assert statuses(result.stdout) == ["RUNNING", "FAIL"] * 3 + ["RUNNING", "DONE"]
    assert result.stdout.splitlines()[1].endswith(". FAIL")
    assert "lack of memory" not in result.stderr


def test_a_job_has_stopped_and_its_write_is_gone_before_it_is_retried(app, project, probes, stored):
    job_id = probes.Probe("job", "note_survivors", "write", "sleep", tries=2).dispatch()
    printed = project.run("queue:work", "--stop-when-empty", "--timeout=0.7").stdout
    assert statuses(printed) == ["RUNNING", "RETRY", "RUNNING", "FAIL"]
    assert len(probes.marks("job-wrote")) == stored(job_id).attempts == 2
    assert (probes.marks("survivor"), probes.writes(), stored(job_id).state) == ([], [], "failed")
    attempts = app.monitor.jobs.attempts(stored(job_id))
    assert [(one.outcome, one.error) for one in attempts] == [("timed out", "The job timed out after 0.7 s.")] * 2
    assert all(f"pid {mark.pid})" in one.worker for mark, one in zip(probes.marks("job-wrote"), attempts, strict=True))


@sqlite_only
def test_a_timeout_is_recorded_under_once_and_no_other_job_starts(project, probes, stored):
    job_id = probes.Probe("job", "sleep", timeout=0.2, tries=5, fail_on_timeout=True).dispatch()
    probes.Probe("next").dispatch()
    lines = [json.loads(line) for line in project.run("queue:work", "--once", "--json").stdout.splitlines()]
    assert [(line["id"], line["status"], line["attempts"]) for line in lines] == [
        (job_id, "starting", 1),
        (job_id, "failed", 1),
    ]
    assert (lines[1]["exception"], "duration" in lines[1]) == ("JobTimeoutError", False)
    assert (stored(job_id).state, probes.marks("next")) == ("failed", [])


def test_a_neighbours_timeout_repeats_no_job_and_frees_its_locks_at_once(project, probes, stored):
    probes.execute("INSERT INTO writes VALUES ('row')")
    Queue.bulk([probes.Probe("innocent", "wait", "count"), probes.Probe("stuck", "count", "sleep", timeout=1)])
    worker = project.start("queue:work", "--concurrency=2")
    worker.wait_for_output("overran")
    probes.Probe("later", "count").dispatch()
    worker.wait_for_output("DONE")
    (innocent,), (later,) = probes.marks("innocent"), probes.marks("later")
    assert innocent.pid != later.pid
    assert probes.is_alive(innocent.pid)
    probes.open_gate()
    worker.wait_until(lambda: probes.marks("stuck-JobTimeoutError"))
    assert (len(probes.marks("innocent")), probes.writes(), Queue.size()) == (1, ["row++"], 0)
    assert not probes.is_alive(innocent.pid)
    worker.wait_until(lambda: len(worker.children()) == 1)


@sqlite_only
def test_an_outcome_that_has_long_waited_for_a_stuck_jobs_write_lock_is_stored(project, probes):
    Queue.bulk([probes.Probe("innocent", "wait"), probes.Probe("stuck", "write", "sleep", timeout=6)])
    worker = project.start("queue:work", "--concurrency=2")
    worker.wait_until(lambda: probes.marks("stuck-wrote"))
    probes.open_gate()
    worker.wait_until(lambda: Queue.size() == 0)
    assert len(probes.marks("innocent")) == 1


@sqlite_only
def test_a_neighbours_cancellation_repeats_no_job(project, probes, stored):
    probes.Probe("innocent", "wait").dispatch()
    stuck = probes.Probe("stuck", "sleep").dispatch()
    worker = project.start("queue:work", "--stop-when-empty", "--concurrency=2", QUEUE_LEASE=2)
    worker.wait_until(lambda: probes.marks("stuck"))
    Queue.cancel(stuck)
    worker.wait_for_output("was cancelled")
    # The new child finds nothing to do, and ends. What is queued after that is still worked.
    worker.wait_until(lambda: len(worker.children()) == 2)
    worker.wait_until(lambda: len(worker.children()) == 1)
    probes.Probe("later").dispatch()
    probes.open_gate()
    assert worker.wait() == 0
    assert [len(probes.marks(label)) for label in ("innocent", "innocent-end", "later")] == [1, 1, 1]
    assert stored(stuck).state == "cancelled"


@sqlite_only
def test_a_stuck_job_that_has_lost_its_transaction_commits_no_part_of_it(project, probes):
    Queue.bulk([probes.Probe("innocent", "sleep"), probes.Probe("stuck", "write", "wait", "checkpoint", timeout=1)])
    worker = project.start("queue:work", "--concurrency=2")
    worker.wait_for_output("overran")
    probes.execute("INSERT INTO writes VALUES ('other')")
    probes.open_gate()
    worker.wait_for_output("FAIL")
    assert (probes.writes(), probes.marks("stuck-end")) == (["other"], [])


@sqlite_only
def test_neighbours_that_outlast_the_longest_grace_go_back_at_no_cost(project, probes, stored):
    stuck = probes.Probe("stuck", "sleep", timeout=0.2).dispatch()
    long = probes.Probe("long", "sleep_once").dispatch()
    hook = project.write("hooks/sitecustomize.py", "from artisan_py.worker import child\nchild.LONGEST_GRACE = 1")
    path = os.pathsep.join([str(hook.parent), *sys.path])
    result = project.run("queue:work", "--stop-when-empty", "--concurrency=2", PYTHONPATH=path)
    assert (len(probes.marks("long")), stored(stuck).state, stored(long).state) == (2, "failed", "done")
    assert (result.stdout.count("handed back"), result.stderr.count("overran")) == (1, 1)


@sqlite_only
def test_an_async_job_is_cancelled_at_its_timeout_and_its_process_carries_on(project, probes, stored):
    job_id = probes.AsyncProbe("job", "nap", timeout=0.2).dispatch()
    probes.AsyncProbe("neighbour", "wait").dispatch()
    worker = project.start("queue:work", "--stop-when-empty", "--concurrency=2")
    worker.wait_for_output("FAIL")
    probes.open_gate()
    assert worker.wait() == 0
    assert "await asyncio.sleep(self.seconds)" in stored(job_id).traceback
    assert [mark.pid for mark in probes.marks("neighbour-end")] == [probes.marks("job")[0].pid]


@sqlite_only
def test_an_async_job_that_cancelling_cannot_stop_is_killed(project, probes, stored):
    steps = ("sleep", "sleep_in_a_thread", "ignore_cancellation")
    ids = [probes.AsyncProbe(step, step, timeout=0.1).dispatch() for step in steps]
    project.run("queue:work", "--stop-when-empty", "--processes=3")
    for step, job_id in zip(steps, ids, strict=True):
        assert stored(job_id).error.startswith("JobTimeoutError")
        assert probes.marks(f"{step}-JobTimeoutError")[0].pid != probes.marks(step)[0].pid
    assert all("time.sleep(self.seconds)" in stored(job_id).traceback for job_id in ids[:2])


def test_without_a_supervisor_an_overrun_fails_when_it_returns_and_writes_nothing(probes, stored, work):
    late = probes.Probe("late", "write", "sleep", seconds=0.1).dispatch()
    unlimited = probes.Probe("unlimited", "write", "sleep", seconds=0.1, timeout=0).dispatch()
    work("--timeout=0.05")
    assert (stored(late).state, stored(unlimited).state, probes.writes()) == ("failed", "done", ["unlimited"])


@sqlite_only
def test_an_async_job_is_not_retried_while_its_thread_runs_on(app, work):
    seen = []

    def slow():
        seen.append("in")
        time.sleep(0.3)
        seen.append("out")

    class Threaded(Job):
        timeout, tries = 0.1, 2

        async def handle(self):
            await asyncio.to_thread(slow)

    Threaded.dispatch()
    assert statuses(work()) == ["RUNNING", "RETRY", "RUNNING", "FAIL"]
    assert seen == ["in", "out", "in", "out"]


def test_cancel_stops_a_running_job_for_good(app, project, probes, stored):
    worker = project.start("queue:work", QUEUE_LEASE=2)
    for job in (probes.AsyncProbe("task", "nap", tries=3), probes.Probe("thread", "sleep", tries=3)):
        job_id = job.dispatch()
        worker.wait_until(lambda job=job: probes.marks(job.label))
        assert Queue.cancel(job_id)
        worker.wait_until(lambda job_id=job_id: stored(job_id).state == "cancelled")
        attempts = app.monitor.jobs.attempts(stored(job_id))
        assert (stored(job_id).attempts, [one.outcome for one in attempts]) == (1, ["cancelled"])
    worker.wait_for_output("CANCELLED", 2)
    (task,), (thread,) = probes.marks("task"), probes.marks("thread")
    assert task.pid == thread.pid
    assert not probes.is_alive(thread.pid)
    assert statuses(worker.stdout) == ["RUNNING", "CANCELLED"] * 2


@sqlite_only
def test_a_cleared_job_that_holds_a_key_is_stopped(project, probes):
    probes.Probe("job", "sleep", key="k").dispatch()
    worker = project.start("queue:work", QUEUE_LEASE=2)
    child = worker.wait_until(lambda: probes.marks("job"))[0].pid
    Queue.clear()
    worker.wait_until(lambda: not probes.is_alive(child))


@sqlite_only
def test_a_job_with_a_key_that_was_seen_between_two_runs_is_not_taken_for_a_cleared_one(boot, work, monkeypatch):
    boot(queue_lease=0.1)
    sweeps = []
    monkeypatch.setattr(WorkerStore, "running", lambda *_: sweeps.append(1) or [])

    class Keyed(Job):
        def middleware(self):
            return [WithoutOverlapping("k")]

        def handle(self):
            sweeps.clear()
            wait_until(lambda: len(sweeps) >= 3)

    Keyed.dispatch()
    assert statuses(work()) == ["RUNNING", "DONE"]


@sqlite_only
@pytest.mark.parametrize("through_a_sync_job", [False, True])
def test_a_job_that_holds_the_write_lock_for_long_is_named(probes, work, caplog, monkeypatch, through_a_sync_job):
    monkeypatch.setattr(lock_watch, "_TOO_LONG", 0.1)
    monkeypatch.setattr(lock_watch, "_INTERVAL", 0.05)

    class Write(Job):
        def handle(self):
            probes.Probe("hog").write()
            wait_until(lambda: "write lock" in caplog.text)

    class Hog(Job):
        def handle(self):
            Write().dispatch_sync() if through_a_sync_job else Write().handle()

    job_id = Hog.dispatch()
    work()
    (message,) = (message for message in caplog.messages if "has held" in message)
    assert message.startswith(f"Hog (job {job_id}) has held SQLite's write lock for over 0.1 s")


@sqlite_only
def test_a_stuck_job_that_has_lost_the_write_lock_is_not_named_as_its_holder(project, probes):
    stuck = probes.Probe("stuck", "write", "sleep", timeout=0.5)
    Queue.bulk([probes.Probe("innocent", "sleep", seconds=3.5), stuck])
    worker = project.start("queue:work", "--concurrency=2")
    worker.wait_for_output("DONE")
    assert probes.marks("stuck-wrote")
    assert "write lock" not in worker.stderr


@sqlite_only
def test_an_async_job_that_blocks_the_event_loop_is_the_only_one_to_time_out(project, probes, stored):
    probes.AsyncProbe("neighbour", "nap", seconds=0.2, timeout=1).dispatch()
    brief = probes.AsyncProbe("brief", "sleep", seconds=1.2, timeout=5).dispatch()
    project.run("queue:work", "--stop-when-empty", "--concurrency=2")
    assert (len(probes.marks("neighbour-end")), stored(brief).state) == (1, "done")

    neighbour = probes.AsyncProbe("neighbour", "nap", seconds=0.2, timeout=1).dispatch()
    endless = probes.AsyncProbe("endless", "sleep", timeout=1).dispatch()
    project.run("queue:work", "--stop-when-empty", "--concurrency=2")
    assert (stored(neighbour).state, stored(endless).state) == ("done", "failed")
