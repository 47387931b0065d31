"""Nothing repeats without bound, and no statement grows with the queue or with its payloads."""

from dataclasses import dataclass

import pytest
from sqlalchemy import insert, update

from artisan_py import DispatchError, Event, Job, JobReleasedAfterException, Queue, WithoutOverlapping
from artisan_py.model.outcome import Outcome, Result, Settlement
from artisan_py.storage import time_travel
from artisan_py.storage.backends.statements import Prepared
from artisan_py.storage.jobs.claim import Claims
from artisan_py.storage.keys import expiry, lines
from artisan_py.storage.workers.register import WorkerStore
from artisan_py.worker import loop

sqlite_only = pytest.mark.only("sqlite")
MEGABYTE = 2**20
seen = []


@dataclass
class Carries(Job):
    load: object

    def handle(self): ...


class Keyed(Carries):
    def middleware(self):
        return [WithoutOverlapping(self.load, expires_after=60)]


class Raises(Job):
    def handle(self):
        raise ConnectionError("The service is down.")


@pytest.fixture(autouse=True)
def forget():
    seen.clear()


@pytest.fixture
def claims(app):
    WorkerStore(app.queue.store).register(1, "test", 1, ["default"], 1000, 20)
    claims = Claims(app.queue.store, 1)
    yield claims
    claims.close()


@pytest.fixture
def sizes(monkeypatch):
    """Of the values of each statement."""
    sizes, ask = [], Prepared.ask

    def measuring(self, connection, *values):
        sizes.append(sum(len(value) for value in values if isinstance(value, str)))
        return ask(self, connection, *values)

    monkeypatch.setattr(Prepared, "ask", measuring)
    return sizes


def test_a_claim_is_bounded_in_bytes_and_keeps_the_order(claims):
    ids = [
        Carries.dispatch(
            "x" * 3 * MEGABYTE,
        )
        for _ in range(4)
    ] + [Carries("small").dispatch(queue="low")]
    turns = [[claim.id for claim in claims.turn([], ["default", "low"], 100).claims] for _ in range(3)]
    assert turns == [ids[:3], ids[3:], []]


def test_a_child_runs_only_as_many_large_jobs_as_it_may_carry(app, work, monkeypatch, committed):
    class Counts(Carries):
        def handle(self):
            seen.extend(committed("SELECT count(*) FROM jobs WHERE state = 0"))

    monkeypatch.setattr(loop, "MOST_CARRIED", 4 * MEGABYTE)
    Queue.bulk([Counts("x" * 4 * MEGABYTE)] * 6)
    work("--concurrency=100")
    assert (len(seen), max(seen)) == (6, 2)


@sqlite_only
def test_a_job_that_kills_its_child_as_it_is_claimed_is_counted(project, probes, stored):
    project.write(
        "app/providers/too_large.py",
        """
        import os
        from artisan_py.storage.jobs.claim import Claims

        def turn(*arguments, real=Claims.turn):
            return os.kill(os.getpid(), 9) if (result := real(*arguments)).claims else result

        Claims.turn = turn
        """,
    )
    job_id = probes.Probe("job").dispatch()
    project.run("queue:work", "--stop-when-empty")
    assert stored(job_id).error.startswith("JobCrashedError")


def test_a_bulk_is_bounded_in_bytes(app, sizes):
    assert Queue.bulk(Carries("x" * 100_000) for _ in range(100)) == Queue.size() == 100
    assert MEGABYTE / 2 < max(sizes) < 2 * MEGABYTE


def test_outcomes_are_stored_in_statements_that_are_bounded_in_bytes(claims, sizes, stored):
    Queue.bulk(map(Carries, range(10)))
    done = [
        Settlement(one, Outcome.DONE, result=Result("x" * MEGABYTE, "{}", 60))
        for one in claims.turn([], ["default"], 10).claims
    ]
    assert len(claims.turn(done, [], 0).settled) == 10
    assert MEGABYTE < max(sizes) <= 4 * MEGABYTE
    assert {len(stored(one.claim.id).result) for one in done} == {MEGABYTE}


def test_a_long_line_is_parked_a_stretch_at_a_time(claims, committed):
    Queue.bulk([Keyed("key")] * (lines.MOST_PARKED + 100))
    parked = []
    for _ in range(2):
        claims.turn([], ["default"], 2)
        parked += committed("SELECT count(*) FROM jobs WHERE state = 2")
    assert parked == [lines.MOST_PARKED + 1, lines.MOST_PARKED + 99]


def test_holds_expire_a_few_at_a_time(app, claims, committed, monkeypatch):
    monkeypatch.setattr(expiry, "MOST_EXPIRED", 4)
    Queue.bulk(map(Keyed, range(10)))
    claims.turn([], ["default"], 10)
    time_travel.advance(app.database, 100)
    assert expiry._expire_some(app.queue.store) == 4
    assert committed("SELECT count(*) FROM job_keys WHERE held = 1") == [6]
    expiry.expire_holds(app.queue.store)
    assert committed("SELECT count(*) FROM job_keys WHERE held = 1") == [0]


def test_results_are_pruned_a_few_at_a_time(app, sql, committed, monkeypatch):
    sql(insert(app.database.tables.job_statuses), [{"job_id": at, "expires_at": 1} for at in range(1, 1202)])
    write = app.database.write
    monkeypatch.setattr(app.database, "write", lambda operation: seen.append(write(operation).rowcount))
    app.queue.operations.prune_statuses()
    assert (seen, committed("SELECT job_id FROM job_statuses")) == ([500, 500, 201], [])


@sqlite_only
@pytest.mark.parametrize(
    ("options", "slows_down"),
    [({"tries": 0}, True), ({"retry_until": lambda _: 3600}, True), ({"tries": 0, "backoff": 0}, False)],
)
def test_endless_retries_without_a_back_off_slow_down(app, work, sql, options, slows_down):
    Event.listen(JobReleasedAfterException, lambda event: seen.append(event.delay))
    type("Raises", (Raises,), options).dispatch()
    for _ in range(14):
        sql(update(app.database.tables.jobs).values(available_at=0))
        work("--once")
    longest = [0] * 5 + [1, 2, 4, 8, 16, 32, 60, 60, 60] if slows_down else [0] * 14
    assert all(most / 2 <= delay <= most for delay, most in zip(seen, longest, strict=True))


@sqlite_only
def test_a_result_that_cannot_be_stored_does_not_repeat_its_job(probes, work, artisan, caplog):
    class Returns(Job):
        keep_result, tries = 60, 3

        def handle(self):
            probes.Probe("job").write()
            return lambda: None

    job_id = Returns.dispatch()
    work()
    status = Queue.find(job_id)
    assert (len(probes.marks("job-wrote")), probes.writes(), status.state, status.result) == (1, ["job"], "done", None)
    assert status.error.startswith("PayloadError")
    assert artisan(f"queue:show {job_id} --json")["error"] == status.error
    assert "its result cannot be kept" in caplog.text


def test_a_jobs_id_may_come_as_text(app):
    job_id = Carries.dispatch(1)
    assert Queue.find(str(job_id)).id == Queue.find(f" {job_id}\n").id == job_id
    assert Queue.find("9" * 30) is None
    for wrong in ("seven", "", None, 1.5):
        for call in (Queue.find, Queue.cancel):
            with pytest.raises(DispatchError, match="whole number"):
                call(wrong)
    assert Queue.cancel(str(job_id))


DIES_IN_FAILED = """
    import os
    from artisan_py import Job
    from app.jobs.probes import mark, marks

    class Fails(Job):
        def __init__(self, deaths):
            self.deaths = deaths

        def handle(self):
            mark("job")
            raise ValueError("broken")

        def failed(self, error):
            mark("hook")
            if len(marks("hook")) <= self.deaths:
                os._exit(1)
            mark(f"{self.job_id} {type(error).__name__} {error}")
"""


@pytest.mark.parametrize(("deaths", "calls"), [(0, 1), (1, 2)])
def test_a_failed_hook_runs_again_if_its_worker_died_in_it(project, probes, stored, deaths, calls):
    project.write("app/jobs/fails.py", DIES_IN_FAILED)
    job_id = int(project.python(f"from app.jobs.fails import Fails; print(Fails.dispatch({deaths}))").stdout)
    project.run("queue:work", "--stop-when-empty")
    assert (len(probes.marks("job")), len(probes.marks("hook")), Queue.size()) == (1, calls, 0)
    assert probes.marks(f"{job_id} {'JobFailedError ValueError:' if deaths else 'ValueError'} broken")
    assert stored(job_id).error == "ValueError: broken"


@sqlite_only
def test_a_failed_hook_that_always_kills_its_worker_is_given_up(project, probes, committed):
    project.write("app/jobs/fails.py", DIES_IN_FAILED)
    project.python("from app.jobs.fails import Fails; Fails.dispatch(99)")
    project.run("queue:work", "--stop-when-empty")
    assert (len(probes.marks("hook")), Queue.size()) == (4, 0)
    assert committed("SELECT exception FROM failed_jobs ORDER BY id") == ["ValueError", "JobCrashedError"]
