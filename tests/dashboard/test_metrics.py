import sqlite3
import time
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import select, update

from artisan_py import Queue
from artisan_py.model.histogram import Histogram
from artisan_py.model.job import Claim
from artisan_py.model.outcome import Outcome, Settlement
from artisan_py.storage.reports import metrics
from artisan_py.worker.metrics.recorder import MetricsRecorder, recording
from tests.support.waiting import wait_until


class Log(list):
    def started(self, claim):
        self.append("started")

    def ended(self, settlement, seconds):
        self.append(settlement.outcome.value)

    def flush(self):
        pass


def ended(outcome=Outcome.DONE, queue="default", waited=2.0, name="app:Mail"):
    blank = Claim(*[None] * len(Claim._fields))
    return Settlement(blank._replace(queue=queue, name=name, available_at=10.0, started_at=10.0 + waited), outcome)


NOTE, MAIL = "app.jobs.samples:Note", "app:Mail"


def last_hour(app):
    return app.monitor.queues.activity().all.whole


def samples(visitor):
    families = text_string_to_metric_families(visitor.get("/metrics").text)
    return {(s.name, *(s.labels[key] for key in sorted(s.labels))): s.value for f in families for s in f.samples}


def test_runs_reach_the_charts_and_prometheus(app, jobs, visitor, work):
    odd = 'a "b" \\ é'
    Queue.bulk([jobs.Note(), jobs.Note(), jobs.Retried()])
    jobs.Broken().dispatch(queue=odd)
    work()
    assert "Throughput 2 done, 2 raised" in visitor.read("/")
    assert "Throughput 0 done, 1 raised" in visitor.read("/activity", span="day", queue=odd)
    found = samples(visitor)
    assert found["artisan_queue_runs_total", NOTE, "done", "default"] == 2
    assert found["artisan_queue_runs_total", "app.jobs.samples:Retried", "retry", "default"] == 1
    assert found["artisan_queue_runs_total", "app.jobs.samples:Broken", "fail", odd] == 1
    assert found["artisan_queue_run_seconds_total", NOTE, "done", "default"] > 0
    assert found["artisan_queue_jobs", "default", "delayed"] == found["artisan_queue_jobs", odd, "failed"] == 1


@pytest.mark.only("sqlite")
def test_a_worker_that_goes_idle_writes_its_runs(app, jobs, project):
    jobs.Note().dispatch()
    worker = project.start("queue:work")
    assert worker.wait_until(lambda: metrics.totals(app.database))["default", NOTE, "DONE"].runs == 1
    assert worker.returncode is None


def test_a_killed_child_loses_no_runs_and_each_killed_run_counts_once_with_its_times(app, jobs, project):
    Queue.bulk([*[jobs.Note()] * 5, jobs.Slow()], "slow")
    Queue.bulk([*[jobs.Note()] * 3, jobs.Crashing()], "crashing é")
    started = time.monotonic()
    project.run("queue:work", "--queue=slow,crashing é", "--stop-when-empty")
    took = time.monotonic() - started
    totals = {(queue, outcome): sums for (queue, _, outcome), sums in metrics.totals(app.database).items()}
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
    assert last_hour(app).errors == 4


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
    assert metrics.totals(app.database) == {
        ("default", MAIL, "DONE"): (3, 6, 1.5),
        ("default", MAIL, "RELEASED"): (1, 100, 0),
    }
    hour = last_hour(app)
    assert (hour.runs, hour.waits, hour.run_times) == (3, Histogram.of(2, 3), Histogram.of(0.5, 3))


def test_a_write_that_fails_loses_nothing(app):
    table, recorder = app.database.tables.queue_metrics, MetricsRecorder(app.database)
    recorder.collector(Log()).ended(ended(), 1)
    app.database.write(table.drop)
    recorder.write()
    app.database.write(table.create)
    recorder.write()
    assert metrics.totals(app.database)["default", MAIL, "DONE"].runs == 1


@pytest.mark.only("sqlite")
def test_a_locked_database_holds_up_neither_the_loop_nor_its_end(app):
    app.database.require_tables()
    with closing(sqlite3.connect(app.database.url.database)) as other:
        other.execute("BEGIN IMMEDIATE")
        with recording(app.database, interval=0.01) as recorder:
            recorder.collector(Log()).ended(ended(), 1)
        assert not metrics.totals(app.database)
    assert wait_until(lambda: metrics.totals(app.database))["default", MAIL, "DONE"].runs == 1


@pytest.fixture
def record(app, sql):
    """Count runs as if they had ended so many minutes ago. Go from the oldest to the latest, and end with 0."""
    table = app.database.tables.queue_metrics

    def record(minutes_ago, times, outcome="DONE"):
        recorder = MetricsRecorder(app.database)
        collector = recorder.collector(Log())
        for name, seconds in times.items():
            for each in seconds:
                collector.ended(ended(Outcome(outcome), name=name), each)
        recorder.write()
        is_recent = table.c.minute > time.time() // 60 - 2
        sql(update(table).where(table.c.minutes == 1, is_recent).values(minute=table.c.minute - minutes_ago))

    return record


def test_old_periods_are_pruned_and_the_totals_stay(app, sql, record):
    table = app.database.tables.queue_metrics
    record(0, {MAIL: [1] * 5})
    sql(update(table).where(table.c.minutes > 0).values(minute=table.c.minute - 22 * 60))
    record(0, {MAIL: [1]})
    assert [one.done for one in app.monitor.queues.activity(metrics.DAY).all.periods if one.done] == [5, 1]
    assert sorted(sql(select(table.c.minutes, table.c.runs))) == [(0, 6), (1, 1), (60, 1), (60, 5)]
    sql(update(table).where(table.c.minutes > 0).values(minute=table.c.minute - 4 * 60))
    record(0, {MAIL: [1]})
    assert sorted(sql(select(table.c.minutes, table.c.runs))) == [(0, 7), (1, 1), (60, 1), (60, 1)]


@pytest.mark.parametrize("seconds", [0.0004, 0.02, 0.25, 7, 4000, 200_000])
def test_percentiles_are_right_to_within_a_tenth(seconds):
    times = Histogram()
    for step in range(1, 101):
        times.add(Histogram.of(seconds * step / 100))
    assert times.percentile(50) == pytest.approx(seconds * 0.5, rel=0.1)
    assert times.percentile(95) == pytest.approx(seconds * 0.95, rel=0.1)


def test_a_class_that_became_slower_stands_out_and_its_steady_neighbours_do_not(visitor, record):
    for minutes_ago in (40, 30, 20, 12, 8, 4):
        is_late = minutes_ago < 10
        times = {MAIL: [0.25 if is_late else 0.02] * 10, "app:Resize": [1] * 90 + [9] * 10, "app:Rare": [minutes_ago]}
        record(minutes_ago, times | {"app:Tiny": [0.004 if is_late else 0.001] * 10})
    assert "worse in the last hour Mail : median run time went from 20 ms to 270 ms. Queues" in visitor.read("/")
    page = visitor.read("/activity")
    assert "last hour Mail Median run time went from 20 ms to 270 ms 60 0 0 2.1 s 2.1 s 20 ms 270 ms Resize" in page
    assert "Resize 600 0 0 2.1 s 2.1 s 1.1 s 8.5 s" in page
    assert page.count("went from") == 1
    assert "default 726 0 0 " in page
    assert "Throughput 60 done" in visitor.read("/activity", name=MAIL, span="day")


def test_a_class_that_began_to_raise_stands_out(visitor, record):
    record(9, {MAIL: [1] * 20})
    record(4, {MAIL: [1] * 20}, "FAIL")
    assert "Mail : runs that raise went from 0% to 100%" in visitor.read("/")
    assert "100% 20 20 20 " in visitor.read("/activity")


def test_prometheus_gets_a_bounded_number_of_classes_and_keeps_those_it_has(visitor, record, monkeypatch):
    monkeypatch.setattr(metrics, "MOST_TOTALS", 2)
    record(0, {f"app:Job{number}": [1] for number in range(5)})
    record(0, {"app:Job5": [1], "app:Job1": [1]})
    runs = {key[1]: value for key, value in samples(visitor).items() if key[0] == "artisan_queue_runs_total"}
    assert runs == {"app:Job0": 1, "app:Job1": 2, "other": 4}
    assert "Job5" in visitor.read("/activity")


@pytest.mark.parametrize("seconds", [0, -1, 0.25, 1e9])
def test_a_histogram_is_stored_whole(seconds):
    times = Histogram.of(seconds, 2**32 - 1).add(Histogram.of(3))
    assert Histogram.load(times.dump()) == times
    assert Histogram.load(Histogram().dump()) == Histogram.load("") == Histogram()
