"""A worker that meets a job of newer code leaves it for a worker that knows it."""

import json
from dataclasses import dataclass

import pytest
from sqlalchemy import update
from starlette.testclient import TestClient

from artisan_py import Bus, Event, Job, JobFailed, Queue, ShouldBeUnique, WithoutOverlapping
from artisan_py.dashboard.application import Source
from artisan_py.dashboard.site import build
from artisan_py.errors import UnknownCodeError
from artisan_py.model.outcome import Verdict
from artisan_py.storage import time_travel

sqlite_only = pytest.mark.only("sqlite")
ran = []


@dataclass
class Say(Job):
    text: object

    def handle(self):
        ran.append(self.text)


class Keyed(Say):
    def middleware(self):
        return [WithoutOverlapping("key").shared()]


class Unique(Say, ShouldBeUnique): ...


@pytest.fixture(autouse=True)
def forget_runs():
    ran.clear()


@pytest.fixture
def from_newer_code(app, sql, stored):
    """Change a job's row. Returns the function that makes it known again, as a deploy would."""
    jobs = app.database.tables.jobs

    def change(job_id, **values):
        values = values or {"name": "app.jobs.new:Purge"}
        before = {name: getattr(stored(job_id), name, None) for name in values}
        sql(update(jobs).where(jobs.c.id == job_id).values(values))
        return lambda: sql(update(jobs).where(jobs.c.id == job_id).values(before))

    return change


NEWER = {
    "module": ({"name": "app.jobs.new:Purge"}, "app.jobs.new:Purge"),
    "module that cannot be imported": ({"name": "app.half:Purge"}, "ImportError"),
    "class": ({"name": f"{__name__}:Purge"}, "no such class"),
    "function that is no job": ({"name": "os:system"}, "no such class"),
    "field": ({"payload": '{"text": 1, "dry_run": true}'}, "dry_run"),
    "listener's method": ({"options": '{"method": "on_paid"}'}, "on_paid"),
    "value of a named event": ({"options": '{"method": "handle"}', "payload": "[1, true]"}, "takes fewer"),
    "option": ({"options": '{"colour": "red"}'}, "colour"),
    "verdict": ({"verdict": Verdict("postpone", "later").dump()}, "postpone"),
}


@sqlite_only
@pytest.mark.parametrize("what", NEWER)
def test_a_job_of_newer_code_waits_at_no_cost_for_a_worker_that_knows_it(project, work, stored, from_newer_code, what):
    project.write("app/half.py", "from json import what_a_newer_neighbour_has")
    values, named = NEWER[what]
    deploy = from_newer_code(job_id := Say.dispatch(1), **values)
    Say.dispatch(2)
    assert work().count("waits for a newer worker") == 1
    job = stored(job_id)
    assert (ran, job.attempts, job.exceptions) == ([2], 0, 0)
    assert job.available_at - job.refused_at == pytest.approx(1, abs=0.01)
    assert named in job.error
    deploy()
    work()
    assert (ran, Queue.size()) == ([2, 1], 0)


def test_an_unknown_job_is_offered_ever_less_often_and_fails_after_ten_minutes(app, work, stored, from_newer_code):
    failures = []
    Event.listen(JobFailed, lambda event: failures.append(type(event.exception)))
    from_newer_code(job_id := Say.dispatch(1))
    time_travel.advance(app.database, 5000)
    work()
    for seconds, pause in [(40, 10), (500, 15)]:
        time_travel.advance(app.database, seconds)
        work()
        assert pause - 0.1 < stored(job_id).available_at - stored(job_id).started_at < pause + 4
    time_travel.advance(app.database, 60)
    work()
    job = stored(job_id)
    assert (job.state, job.attempts, failures) == ("failed", 0, [UnknownCodeError])
    assert job.error.startswith("UnknownCodeError: No worker that knows this job took it in 10 minutes. The class app.")


@pytest.mark.parametrize("concurrency", [1, 4])
def test_an_unknown_job_keeps_its_place_for_its_key(app, work, from_newer_code, concurrency):
    ids = [Keyed.dispatch(number) for number in range(5)]
    deploy = from_newer_code(ids[1])
    for _ in range(2):
        work(f"--concurrency={concurrency}")
        Keyed.dispatch("later")
    assert ran == [0]
    deploy()
    work(f"--concurrency={concurrency}")
    assert ran == [0, 1, 2, 3, 4, "later", "later"]


def test_an_unknown_job_holds_up_its_batch_and_chain_and_fails_neither(app, work, committed, from_newer_code):
    Bus.batch([[Say(0), Say("link")], *map(Say, range(1, 21))]).then(Say("then")).dispatch()
    deploy = from_newer_code(committed("SELECT min(id) FROM jobs")[0])
    work()
    assert ran == list(range(1, 21))
    deploy()
    work()
    assert ran[20:] == [0, "link", "then"]


@sqlite_only
def test_an_unknown_job_stays_unique_and_can_be_cancelled(app, work, from_newer_code):
    from_newer_code(job_id := Unique.dispatch(1))
    work()
    assert Unique.dispatch(1) is None
    assert Queue.cancel(job_id)
    assert Queue.find(job_id).state == "cancelled"


@sqlite_only
def test_the_timeout_of_an_unknown_job_is_judged_by_a_worker_that_knows_it(app, work, stored, from_newer_code):
    job_id = Say.dispatch(1)
    from_newer_code(job_id, verdict=Verdict("timeout", "Too slow.").dump())
    deploy = from_newer_code(job_id)
    work()
    deploy()
    work()
    assert (ran, stored(job_id).error) == ([], "JobTimeoutError: Too slow.")


@sqlite_only
def test_what_no_deploy_can_mend_fails_at_once(app, work, stored, from_newer_code):
    class Raises(Job):
        def handle(self):
            raise UnknownCodeError("of a cached value")

    from_newer_code(local := Say.dispatch(1), name="__main__:Local@0123456789ab")
    own = Raises.dispatch()
    work()
    assert "lived only in the process that dispatched it" in stored(local).error
    assert [stored(job_id).state for job_id in (local, own)] == ["failed", "failed"]


@sqlite_only
def test_a_job_says_that_it_waits_for_a_newer_worker(app, work, artisan, from_newer_code, caplog):
    for _ in range(3):
        from_newer_code(job_id := Say.dispatch(1))
    work()
    assert len([message for message in caplog.messages if "waits for a newer worker" in message]) == 1
    assert "waits for a newer worker" in " ".join(artisan(f"queue:show {job_id}").split())
    with TestClient(build(Source()), "http://localhost", client=("127.0.0.1", 1)) as browser:
        assert "It waits for a newer worker" in browser.get(f"/jobs/{job_id}").text
    reason = app.monitor.explain(app.monitor.jobs.find(job_id), [])[0].text
    assert reason.startswith("It waits for a newer worker, and fails if none has taken it by")
    assert "app.jobs.new:Purge" in reason


PURGE = """
    from artisan_py import job
    from app.jobs.probes import mark

    @job
    def purge(folder{more}):
        mark("dry" if locals().get("dry_run") else "real")
"""


def test_a_rolling_deploy_runs_no_job_with_an_argument_left_out(project, probes):
    project.write("app/jobs/purge.py", PURGE.format(more=""))
    project.python("from app.jobs.purge import purge; purge.dispatch(1)")
    old = project.start("queue:work", "--json")
    old.wait_for_output("success")
    project.write("app/jobs/purge.py", PURGE.format(more=", dry_run=False"))
    project.python("from app.jobs.purge import purge; purge.dispatch(1, dry_run=True)")
    old.wait_for_output('"released"')
    project.start("queue:work").wait_until(lambda: Queue.size() == 0)
    assert (len(probes.marks("real")), len(probes.marks("dry"))) == (1, 1)
    assert "failed" not in {json.loads(line)["status"] for line in old.stdout.splitlines()}
