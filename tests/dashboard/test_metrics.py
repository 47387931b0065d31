import sqlite3
import time
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import insert, select

from artisan_py import Queue
from artisan_py.model.job import Claim
from artisan_py.model.outcome import Outcome, Settlement
from artisan_py.storage.reports import metrics
from artisan_py.worker.metrics.recorder import MetricsRecorder, recording
from tests.support.waiting import wait_until


class Log(list):
    def started(self, claims):
        self.append("started")

    def ended(self, settlement, seconds):
        self.append(settlement.outcome.value)

    def flush(self):
        pass


def ended(outcome=Outcome.DONE, queue="default", waited=2.0):
    blank = Claim(*[None] * len(Claim._fields))
    return Settlement(blank._replace(queue=queue, available_at=10.0, started_at=10.0 + waited), outcome)


def samples(visitor):
    families = text_string_to_metric_families(visitor.get("/metrics").text)
    return {(s.name, *(s.labels[key] for key in sorted(s.labels))): s.value for f in families for s in f.samples}


def test_runs_reach_the_charts_and_prometheus(app, jobs, visitor, work):
    odd = 'a "b" \\ é'
    Queue.bulk([jobs.Note(), jobs.Note(), jobs.Retried()])
    jobs.Broken().dispatch(queue=odd)
    work()
    assert "Throughput 2 done, 2 raised" in visitor.read("/")
    assert "Throughput 0 done, 1 raised" in visitor.read("/", span="day", queue=odd)
    found = samples(visitor)
    assert found["artisan_queue_runs_total", "done", "default"] == 2
    assert found["artisan_queue_runs_total", "retry", "default"] == 1
    assert found["artisan_queue_runs_total", "fail", odd] == 1
    assert found["artisan_queue_run_seconds_total", "done", "default"] > 0
    assert found["artisan_queue_jobs", "default", "delayed"] == found["artisan_queue_jobs", odd, "failed"] == 1


@pytest.mark.only("sqlite")
def test_a_worker_that_goes_idle_writes_its_runs(app, jobs, project):
    jobs.Note().dispatch()
    worker = project.start("queue:work")
    assert worker.wait_until(lambda: metrics.totals(app.database))["default", "DONE"].runs == 1
    assert worker.returncode is None


def test_a_killed_child_loses_no_runs_and_each_killed_run_counts_once_with_its_times(app, jobs, project):
    Queue.bulk([*[jobs.Note()] * 5, jobs.Slow()], "slow")
    Queue.bulk([*[jobs.Note()] * 3, jobs.Crashing()], "crashing é")
    started = time.monotonic()
    project.run("queue:work", "--queue=slow,crashing é", "--stop-when-empty")
    took, totals = time.monotonic() - started, metrics.totals(app.database)
    assert {row: sums.runs for row, sums in totals.items()} == {
        ("slow", "DONE"): 5,
        ("slow", "KILLED"): 1,
        ("crashing é", "DONE"): 3,
        ("crashing é", "KILLED"): 3,
    }
    timed_out = totals["slow", "KILLED"]
    assert 0.5 <= timed_out.run_seconds < took
    assert 0.6 <= totals["crashing é", "KILLED"].run_seconds < took
    assert timed_out.wait_seconds < totals["slow", "DONE"].wait_seconds / 5 + 0.5
    assert metrics.Period.combined(metrics.history(app.database, 60)).errors == 4


def test_several_recorders_add_up_and_none_writes_a_run_twice(app):
    log = Log()
    first, second = MetricsRecorder(app.database), MetricsRecorder(app.database)
    for recorder in (first, second, first):
        recorder.collector(log).ended(ended(), 0.5)
        recorder.write()
        recorder.write()
    second.collector(log).ended(ended(Outcome.RELEASED, waited=100), None)
    second.write()
    assert log == ["DONE", "DONE", "DONE", "RELEASED"]
    assert metrics.totals(app.database) == {("default", "DONE"): (3, 6, 1.5), ("default", "RELEASED"): (1, 100, 0)}
    hour = metrics.Period.combined(metrics.history(app.database, 60))
    assert (hour.runs, hour.mean_wait, hour.mean_run) == (3, 2, 0.5)


def test_a_write_that_fails_loses_nothing(app):
    table, recorder = app.database.tables.queue_metrics, MetricsRecorder(app.database)
    recorder.collector(Log()).ended(ended(), 1)
    app.database.write(table.drop)
    recorder.write()
    app.database.write(table.create)
    recorder.write()
    assert metrics.totals(app.database)["default", "DONE"].runs == 1


@pytest.mark.only("sqlite")
def test_a_locked_database_holds_up_neither_the_loop_nor_its_end(app):
    app.database.require_tables()
    with closing(sqlite3.connect(app.database.url.database)) as other:
        other.execute("BEGIN IMMEDIATE")
        with recording(app.database, interval=0.01) as recorder:
            recorder.collector(Log()).ended(ended(), 1)
        assert not metrics.totals(app.database)
    assert wait_until(lambda: metrics.totals(app.database))["default", "DONE"].runs == 1


def test_old_minutes_are_pruned_and_the_totals_stay(app):
    table, now = app.database.tables.queue_metrics, int(time.time() // 60)
    row = {"queue": "default", "outcome": "DONE", "runs": 5, "wait_seconds": 0, "run_seconds": 0}
    rows = [{"minute": minute, **row} for minute in (0, now - 26 * 60, now - 23 * 60 - 10)]
    app.database.write(lambda connection: connection.execute(insert(table), rows))
    metrics.record(app.database, {("default", "DONE"): metrics.Sums(1, 0, 0)})
    assert now - 26 * 60 not in app.database.read(lambda connection: connection.scalars(select(table.c.minute)).all())
    assert metrics.totals(app.database)["default", "DONE"].runs == 6
    day = metrics.history(app.database, 24, 60)
    assert [period.done for period in day] == [5, *[0] * 22, 1]
