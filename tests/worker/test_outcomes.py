import asyncio
import contextvars
import json
import logging
import sys
from dataclasses import dataclass

import pytest
from sqlalchemy import update

from artisan_py import Event, Exponential, Job, Queue
from artisan_py.queue import lifecycle

sqlite_only = pytest.mark.only("sqlite")


class Scripted(Job):
    """Each attempt takes the next step, and the last is repeated. A step is words such as "release raise"."""

    def __init__(self, *steps, **options):
        self.steps = steps
        vars(self).update(options)

    def handle(self):
        for word in self.steps[min(self.attempts(), len(self.steps)) - 1].split():
            if word == "raise":
                raise RuntimeError("out of paper")
            getattr(self, word)()


def closing_lines(printed):
    words = [line.split()[-1] for line in printed.splitlines() if " Scripted " in line]
    assert words[::2] == ["RUNNING"] * len(words[1::2])
    return " ".join(words[1::2])


@pytest.fixture
def waits(app, work, stored):
    """Work a job to its end, and return how long it was to wait before each retry."""

    def waits(job_id, *flags):
        delays = []
        Event.listen(lifecycle.JobReleasedAfterException, lambda event: delays.append(event.delay))
        while not Queue.find(job_id).finished:
            app.database.write(lambda c: c.execute(update(app.database.tables.jobs).values(available_at=0)))
            work(*flags)
            if (job := stored(job_id)).state == "delayed":
                assert job.available_at - job.started_at == pytest.approx(delays[-1], abs=20)
        return delays

    return waits


def test_every_run_has_one_outcome_and_one_closing_line(app, work):
    cases = [
        (Scripted("raise"), "", "FAIL"),
        (Scripted("raise", tries=3), "", "RETRY RETRY FAIL"),
        (Scripted("raise", "", tries=3), "", "RETRY DONE"),
        (Scripted(*["raise"] * 4, "", tries=0), "", "RETRY RETRY RETRY RETRY DONE"),
        (Scripted("raise"), "--tries=2", "RETRY FAIL"),
        (Scripted("raise", tries=1), "--tries=5", "FAIL"),
        (Scripted("raise", tries=0, max_exceptions=2), "", "RETRY FAIL"),
        (Scripted("release", "release", ""), "", "RELEASED RELEASED DONE"),
        (Scripted("release", "raise", "release", "raise", tries=2), "", "RELEASED RETRY RELEASED FAIL"),
        (Scripted("delete", tries=3), "", "DONE"),
        (Scripted("delete release"), "", "DONE"),
        (Scripted("fail", tries=3), "", "FAIL"),
        (Scripted("release fail", tries=3), "", "FAIL"),
        (Scripted("fail release delete", tries=3), "", "FAIL"),
        (Scripted("fail raise", tries=3), "", "FAIL"),
        (Scripted("release raise"), "", "FAIL"),
    ]
    for job, flag, expected in cases:
        job_id = job.dispatch()
        assert closing_lines(work(flag)) == expected, vars(job)
        assert Queue.size() == 0
        if expected.endswith("FAIL"):
            assert Queue.find(job_id).attempts == len(expected.split())
        else:
            assert Queue.find(job_id).state == expected.split()[-1].lower()


@sqlite_only
@pytest.mark.parametrize(
    ("backoff", "flag", "expected"),
    [
        (100, "--backoff=900", [100, 100, 100]),
        ((100, 200), "", [100, 200, 200]),
        (None, "--backoff=100,300", [100, 300, 300]),
        (0, "--backoff=900", [0, 0, 0]),
        (Exponential(100, max=300, jitter=False), "", [100, 200, 300]),
    ],
)
def test_the_wait_before_a_retry_is_the_back_off(waits, backoff, flag, expected):
    failing = type("Failing", (Scripted,), {"backoff": backoff, "tries": 4})
    assert waits(failing("raise").dispatch(), flag) == expected


@sqlite_only
def test_jitter_takes_up_to_half_off_an_exponential_back_off(waits):
    failing = type("Failing", (Scripted,), {"backoff": Exponential(100, max=100), "tries": 6})
    delays = waits(failing("raise").dispatch())
    assert len(set(delays)) == 5
    assert all(50 <= delay <= 100 for delay in delays)


def test_a_delayed_job_that_raises_waits_its_back_off_and_not_its_delay(waits):
    assert waits(Scripted("raise", tries=2, backoff=100).dispatch(delay=5000)) == [100]


def test_retry_until_outranks_tries_and_ends_the_retries(app, work):
    class Patient(Scripted):
        def retry_until(self):
            return 600

    recovers = Patient("raise", "raise", "", tries=1).dispatch()
    too_slow = Patient("raise", tries=5, backoff=700).dispatch()
    capped = Patient("raise", max_exceptions=2).dispatch()
    work()
    assert (Queue.find(recovers).state, Queue.find(too_slow).attempts, Queue.find(capped).attempts) == ("done", 1, 2)

    expired = Patient("").dispatch()
    app.database.write(lambda connection: connection.execute(update(app.database.tables.jobs).values(retry_until=1)))
    work()
    assert (Queue.find(expired).error.split(":")[0], Queue.find(expired).attempts) == ("JobExpiredError", 0)


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit

    __repr__ = __str__


class Falsy(Exception):
    def __len__(self):
        return 0


class Touchy(Exception):
    def __bool__(self):
        raise ValueError

    def __getattr__(self, name):
        raise ValueError


@dataclass(frozen=True)
class Frozen(Exception):
    code: int


def its_own_cause():
    error = ValueError("again")
    error.__cause__ = error
    return error


HOSTILE = [
    Unprintable,
    Falsy,
    Touchy,
    lambda: Frozen(1),
    its_own_cause,
    lambda: ValueError("nul \0 surrogate \ud800 escape \x1b[2J"),
    lambda: ValueError("x" * 300_000),
    lambda: ExceptionGroup("two", [Unprintable(), KeyError()]),
    lambda: SystemExit(0),
    GeneratorExit,
    asyncio.CancelledError,
    StopIteration,
]


@dataclass
class Hostile(Job):
    number: int
    raises: bool

    def handle(self):
        if self.raises:
            raise HOSTILE[self.number]()
        self.fail(HOSTILE[self.number]())


class AsyncHostile(Hostile):
    async def handle(self):
        super().handle()


@pytest.mark.parametrize("kind", [Hostile, AsyncHostile])
def test_recording_a_failure_never_fails(app, work, kind, monkeypatch):
    # pytest's own handlers would raise what formatting raises.
    monkeypatch.setattr(logging.getLogger("artisan_py"), "propagate", False)
    ids = [kind.dispatch(number, raises) for number in range(len(HOSTILE)) for raises in (True, False)]
    lines = [json.loads(line) for line in work("--json").splitlines() if line.startswith('{"level"')]
    assert [line["id"] for line in lines if line["status"] == "failed"] == ids
    assert {Queue.find(job_id).state for job_id in ids} == {"failed"}
    assert max(len(Queue.find(job_id).error) for job_id in ids) < 5000


@sqlite_only
@pytest.mark.parametrize("trouble", [RuntimeError, SystemExit, asyncio.CancelledError])
def test_a_failed_hook_or_a_listener_that_raises_harms_nothing(app, work, trouble):
    def raise_trouble(*_):
        raise trouble

    Event.listen(lifecycle.JobFailed, raise_trouble)
    job_id = type("Scripted", (Scripted,), {"failed": lambda self, error: raise_trouble()})("raise").dispatch()
    Scripted("").dispatch()
    assert closing_lines(work()) == "FAIL DONE"
    assert Queue.find(job_id).error == "RuntimeError: out of paper"


def test_life_cycle_events_follow_each_stored_outcome(app, work):
    heard = []

    def hear(event):
        status = isinstance(event, lifecycle.JobEvent) and Queue.find(event.job_id)
        heard.append(f"{type(event).__name__} {status.state}" if status else type(event).__name__)

    for event in (
        *set(lifecycle.JobEvent.__subclasses__()) - set(lifecycle.QUEUEING),
        lifecycle.JobQueued,
        lifecycle.WorkerStarting,
        lifecycle.WorkerStopping,
    ):
        Event.listen(event, hear)
    Scripted("release", "raise", "raise", tries=2).dispatch()
    work()
    Scripted("").dispatch()
    work()
    assert heard == [
        *("JobQueued ready", "WorkerStarting"),
        *("JobProcessing running", "JobReleased ready"),
        *("JobProcessing running", "JobExceptionOccurred ready", "JobReleasedAfterException ready"),
        *("JobProcessing running", "JobExceptionOccurred failed", "JobFailed failed", "WorkerStopping"),
        *("JobQueued ready", "WorkerStarting", "JobProcessing running", "JobProcessed done", "WorkerStopping"),
    ]


@sqlite_only
def test_a_timeout_and_the_reason_to_stop_are_announced(probes, work):
    heard = []
    for event in (lifecycle.JobTimedOut, lifecycle.WorkerStopping):
        Event.listen(event, lambda event: heard.append(event))
    job_id = probes.AsyncProbe("job", "nap", timeout=0.01).dispatch()
    work("--name=night", "--max-jobs=1")
    assert (heard[0].job_id, type(heard[0].exception).__name__) == (job_id, "JobTimeoutError")
    assert heard[1:] == [lifecycle.WorkerStopping("night", "max_jobs", 1)]


@sqlite_only
def test_each_exception_is_logged_with_its_traceback(app, work, caplog):
    job_id = Scripted("raise", tries=2).dispatch()
    work()
    assert [(record.name, record.levelname, record.getMessage()) for record in caplog.records] == [
        ("artisan_py.worker", "ERROR", f"Scripted (job {job_id}) raised, and will be retried."),
        ("artisan_py.worker", "ERROR", f"Scripted (job {job_id}) failed."),
    ]
    assert [str(record.exc_info[1]) for record in caplog.records] == ["out of paper"] * 2


@sqlite_only
@pytest.mark.parametrize("concurrency", [1, 2])
def test_each_job_starts_clean(app, work, concurrency):
    tenant, seen = contextvars.ContextVar("tenant", default=None), []

    class Basket(list):
        pass

    class Messy(Job):
        def handle(self):
            basket = app.container.make(Basket)
            seen.append((tenant.get(), list(basket), sys.exception()))
            tenant.set("acme")
            basket.append("apple")
            raise RuntimeError

    class AsyncMessy(Messy):
        async def handle(self):
            super().handle()

    app.container.scoped(Basket, lambda: Basket())
    Queue.bulk([Messy()] * 4 + [AsyncMessy()] * 4)
    work(f"--concurrency={concurrency}")
    assert seen == [(None, [], None)] * 8
