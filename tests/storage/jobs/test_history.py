import os
from dataclasses import dataclass

import pytest
from pydantic import SecretBytes, SecretStr
from sqlalchemy import func, select

from artisan_py import Bus, ConfigurationError, Job, PayloadError, Queue, ShouldBeEncrypted, Skip
from artisan_py.monitor import Filter
from artisan_py.queue.encryption import generate_key
from artisan_py.storage import time_travel
from artisan_py.storage.jobs import history, history_pruning

HOUR = 3600


@dataclass
class Echo(Job):
    value: object = None
    more: object = None

    def handle(self):
        return self.value


@dataclass
class Quiet(Job):
    value: object = None
    more: object = None

    def handle(self):
        pass


class Private(Echo):
    keep_history = False


class Sealed(Echo, ShouldBeEncrypted):
    pass


class Kept(Echo):
    keep_result = 100 * HOUR


@dataclass
class Flaky(Job):
    good_from: int = 3
    tries: int = 5

    def handle(self):
        self.progress(self.attempts(), 9, "trying")
        if self.attempts() < self.good_from:
            raise ValueError(f"try {self.attempts()}")


class Needless(Quiet):
    def middleware(self):
        return [Skip.when(True)]


@pytest.fixture
def attempts(app):
    return lambda job_id: app.monitor.jobs.attempts(app.monitor.jobs.find(job_id))


def rows(app, table):
    return app.database.read(lambda connection: connection.execute(select(getattr(app.database.tables, table))).all())


@pytest.mark.parametrize("concurrency", [1, 8])
def test_a_job_that_is_done_leaves_its_record(app, work, attempts, concurrency):
    ids = [Quiet(number).dispatch(queue="mail") for number in range(8)]
    work(f"--concurrency={concurrency} --name=ann")
    for number, job_id in enumerate(ids):
        job = app.monitor.jobs.find(job_id)
        assert (job.state, job.queue, job.attempts, job.payload) == (
            "done",
            "mail",
            1,
            f'{{"value":{number},"more":null}}',
        )
        assert job.created_at <= job.started_at <= job.ended_at <= job.now
        assert job.worker.startswith("ann (")
        assert job.worker.endswith(f"pid {os.getpid()})")
        assert [(one.outcome, one.worker) for one in attempts(job_id)] == [("done", job.worker)]
        assert Queue.find(job_id).finished


def test_each_attempt_is_kept_with_its_error_and_the_last_progress_stays(app, work, attempts):
    job_id = Flaky().dispatch()
    work()
    found = attempts(job_id)
    assert [(one.outcome, one.error) for one in found] == [
        ("retried", "ValueError: try 1"),
        ("retried", "ValueError: try 2"),
        ("done", None),
    ]
    assert "in handle" in found[0].traceback
    assert all(one.worker and one.started_at <= one.ended_at for one in found)
    status = Queue.find(job_id)
    assert (status.state, status.attempts, status.progress, status.error) == ("done", 3, (3, 9, "trying"), None)
    assert not rows(app, "job_statuses")


def test_a_retry_keeps_the_earlier_attempts_and_forgetting_the_job_drops_them(app, work, artisan, attempts):
    job_id = Flaky(good_from=9, tries=2).dispatch()
    work()
    artisan("queue:retry all")
    assert [one.outcome for one in attempts(job_id)] == ["retried", "failed"]
    work()
    assert [one.outcome for one in attempts(job_id)] == ["retried", "failed"] * 2
    artisan(f"queue:forget {job_id}")
    assert not rows(app, "job_attempts")


def test_a_job_keeps_only_its_latest_attempts(app, work, attempts, monkeypatch):
    monkeypatch.setattr(history, "MOST_ATTEMPTS", 2)
    job_id = Flaky(good_from=5).dispatch()
    work()
    assert [one.error for one in attempts(job_id)] == ["ValueError: try 3", "ValueError: try 4", None]


def test_skipped_and_cleared_jobs_are_recorded_without_an_attempt(app, work, attempts):
    skipped, cleared = Needless().dispatch(), Quiet("x").dispatch(delay=HOUR)
    work()
    Queue.clear()
    assert [(Queue.find(one).state, Queue.find(one).attempts) for one in (skipped, cleared)] == [
        ("skipped", 0),
        ("cleared", 0),
    ]
    assert attempts(skipped) == attempts(cleared) == []
    assert app.monitor.jobs.find(cleared).payload == '{"value":"x","more":null}'


def test_a_skipped_member_has_one_record_after_its_batch_is_retried(app, work):
    batch = Bus.batch([Quiet()]).dispatch()
    batch.cancel()
    work()
    assert [row.state for row in rows(app, "job_history")] == ["skipped"]
    app.monitor.control.retry_batch(batch.id)
    assert not rows(app, "job_history")
    work()
    assert [row.state for row in rows(app, "job_history")] == ["done"]


def test_a_cancelled_job_is_no_failure_and_is_retried_only_by_its_id(app, work, artisan, attempts):
    job_id = Flaky(good_from=2).dispatch()
    work("--max-jobs=1")
    Queue.cancel(job_id)
    assert (Queue.find(job_id).state, Queue.find(job_id).attempts) == ("cancelled", 1)
    assert [one.error for one in attempts(job_id)] == ["ValueError: try 1"]
    assert artisan("queue:failed --json") == app.monitor.jobs.failures() == []
    for line in ("retry all", "retry --queue=default", "retry --class=Flaky", "retry --range=1-99", "flush --force"):
        artisan(f"queue:{line}")
        assert [job.id for job in app.monitor.jobs.stream(Filter("cancelled"))] == [job_id]
    artisan(f"queue:retry {job_id}")
    work()
    assert [one.outcome for one in attempts(job_id)] == ["retried", "retried", "done"]


@pytest.mark.parametrize("end", ["work", "clear"])
@pytest.mark.parametrize("padding", [0, 5000, 50_000, 300_000])
def test_no_secret_stays_in_a_record(boot, work, end, padding):
    app = boot(app_key=generate_key())
    Queue.bulk([Quiet(SecretStr("hunter2"), "x" * padding), Private("hunter2"), Sealed("hunter2"), Quiet()])
    work("--concurrency=4") if end == "work" else Queue.clear()
    records = rows(app, "job_history")
    assert len(records) == 4
    assert "hunter2" not in str(records)
    assert [row.arguments for row in records if not row.name.endswith("Quiet")] == [None, None]


@pytest.mark.parametrize("secret", [SecretStr("hunter2"), {"keys": [SecretBytes(b"hunter2")]}])
def test_a_secret_result_is_kept_only_encrypted_or_on_request(boot, work, secret):
    app = boot(app_key=generate_key())
    plain, sealed, kept = (kind(secret).dispatch() for kind in (Echo, Sealed, Kept))
    harmless = Echo({"has_secret_value": True}).dispatch()
    work()
    stored = str(rows(app, "job_history"))
    assert "hunter2" not in stored
    assert "aHVudGVyMg" not in stored
    assert Queue.result(sealed) == Queue.result(kept) == secret
    assert Queue.result(harmless) == {"has_secret_value": True}
    with pytest.raises(PayloadError, match="is done, but its result was not kept: it holds a secret"):
        Queue.result(plain)


def test_long_arguments_are_abridged_so_that_the_later_ones_stay(app, work):
    job_id = Quiet(["word " * 500] * 50, "order 4711").dispatch()
    work()
    assert len(app.monitor.jobs.find(job_id).payload) <= history.KEPT_CHARACTERS
    [job] = app.monitor.jobs.stream(Filter("done", text="4711"))
    assert job.arguments.startswith('value=["word word ')


def test_records_go_when_their_hours_are_up_with_all_that_belongs_to_them(boot, work):
    app = boot(queue_history=2)
    old, kept, failed = Flaky().dispatch(), Kept("long").dispatch(), Flaky(9, 1).dispatch()
    cancelled = Bus.chain([Quiet(), Quiet()]).dispatch(delay=HOUR)
    Queue.cancel(cancelled)
    work()
    time_travel.advance(app.database, 1.5 * HOUR)
    new = Quiet().dispatch()
    work()
    assert all(map(Queue.find, (old, cancelled)))
    time_travel.advance(app.database, HOUR)
    work()
    assert [row.id for row in rows(app, "job_history")] == [new]
    assert Queue.find(old) is Queue.find(cancelled) is None
    assert (Queue.find(kept).result, Queue.find(failed).state) == ("long", "failed")
    assert [row.job_id for row in rows(app, "job_attempts")] == [failed]
    assert not rows(app, "job_links")


def test_history_levels_off_at_its_limit_in_small_steps(boot, work, monkeypatch):
    monkeypatch.setattr(history_pruning, "STEP", 7)
    app, sizes = boot(queue_history_limit=10), []
    count = select(func.count()).select_from(app.database.tables.job_history)
    Queue.bulk(Quiet(number) for number in range(30))
    Queue.clear()
    history_pruning.prune_history(app.queue.store, lambda _: sizes.append(app.database.read(lambda c: c.scalar(count))))
    assert sizes == [23, 16, 10]


def test_without_history_nothing_is_kept(boot, work):
    app = boot(queue_history=0)
    ids = [Echo(1).dispatch(), Flaky().dispatch(), Needless().dispatch()]
    kept = Kept(2).dispatch()
    work()
    assert [*map(Queue.find, ids)] == [None] * 3
    assert Queue.find(kept).result == 2
    assert not rows(app, "job_history")
    assert not rows(app, "job_attempts")


def test_turning_history_off_deletes_what_it_had_kept(boot, work):
    boot()
    Queue.bulk([Flaky(), Flaky(9, 1)])
    work()
    app = boot(queue_history="0")
    work()
    assert rows(app, "job_history") == rows(app, "job_attempts") == []
    assert len(rows(app, "failed_jobs")) == 1


@pytest.mark.parametrize("value", ["-1", "48h", "nan", "off"])
@pytest.mark.only("sqlite")
def test_hours_that_are_no_number_are_refused(boot, value):
    with pytest.raises(ConfigurationError, match="a number of hours, or 0"):
        boot(queue_history=value)


@pytest.mark.usefixtures("app")
def test_a_cancelled_job_can_be_named_beside_all_the_failed_ones(work, artisan):
    ids = [Flaky(9, 1).dispatch(), Quiet().dispatch(), Quiet().dispatch()]
    assert all(map(Queue.cancel, ids[1:]))
    work()
    artisan(f"queue:retry all {ids[1]}")
    assert [Queue.find(one).state for one in ids] == ["ready", "ready", "cancelled"]
