"""A task is itself, whatever is added or removed beside it."""

import threading
from dataclasses import dataclass
from functools import partial

import pytest

from artisan_py import ConfigurationError, Job, Queue, Schedule
from artisan_py.testing import isolated_queue

purged = []
NOON = "2030-01-01T12:00:05Z"


@pytest.fixture(autouse=True)
def forget():
    purged.clear()


def purge(what):
    purged.append(what)


@dataclass
class Purge(Job):
    what: str

    def handle(self):
        purge(self.what)


class Purger:
    def __init__(self, what):
        self.what, self.lock = what, threading.Lock()

    def __call__(self):
        purge(self.what)

    def run(self):
        purge(self.what)


def closure(what):
    def run():
        purge(what)

    return run


LAMBDAS = {"drafts": lambda: purge("drafts"), "archive": lambda: purge("archive")}
FUNCTIONS = {
    "partial": lambda what: partial(purge, what),
    "keyword": lambda what: partial(purge, what=what),
    "lambda": LAMBDAS.get,
    "default": lambda what: lambda what=what: purge(what),
    "closure": closure,
    "method": lambda what: Purger(what).run,
    "object": Purger,
}


@pytest.fixture
def deploy(app):
    def deploy(*definitions):
        app.schedule.tasks.clear()
        for define in definitions:
            define()

    return deploy


def call(kind, what, at="12:00"):
    return lambda: Schedule.call(FUNCTIONS[kind](what)).daily_at(at)


def job(what):
    return lambda: Schedule.job(Purge(what)).daily_at("12:00")


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("kind", FUNCTIONS)
@pytest.mark.parametrize("others_time", ["12:00", "13:00"])
def test_the_job_of_a_dropped_task_does_not_run_its_namesake(deploy, tick, work, kind, others_time):
    deploy(call(kind, "drafts"), call(kind, "archive", others_time))
    tick(NOON)
    deploy(call(kind, "archive", others_time))
    work()
    assert purged == ["archive"] * (others_time == "12:00")
    assert "is not in this worker's schedule" in Queue.find(1).error


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("kind", FUNCTIONS)
def test_a_waiting_job_finds_its_task_beside_a_new_namesake(deploy, tick, work, kind):
    deploy(call(kind, "drafts"))
    tick(NOON)
    deploy(call(kind, "archive"), call(kind, "drafts"))
    work()
    assert purged == ["drafts"]


def test_a_name_outlasts_other_arguments_or_another_timing_but_not_both(deploy, tick, work):
    def named(name, what, at):
        return lambda: call("partial", what, at)().name(name)

    deploy(*(named(name, name, "12:00") for name in "abc"))
    tick(NOON)
    deploy(named("a", "edited", "12:00"), named("b", "b", "13:00"), named("c", "another", "13:00"))
    work()
    assert purged == ["edited", "b"]


@pytest.mark.parametrize("define", [job, partial(call, "partial")])
def test_a_namesake_that_comes_and_goes_neither_repeats_nor_loses_a_tick(deploy, tick, work, define):
    deploy(define("drafts"))
    assert tick(NOON) == ["QUEUED"]
    deploy(define("drafts"), define("archive"))
    assert tick(NOON) == ["QUEUED"]
    work()
    deploy(define("archive"))
    assert tick(NOON) == []
    deploy(define("new"), define("archive"))
    assert tick("2030-01-02T15:00Z") == ["QUEUED"]
    work()
    deploy(define("archive"))
    assert tick("2030-01-02T16:00Z") == []
    assert purged == ["drafts", "archive", "archive"]


@pytest.mark.parametrize("rounds_without_it", [["01-01T13:00"], ["01-01T13:00", "01-01T13:11"]])
def test_a_task_that_is_put_back_fires_at_its_time(deploy, tick, rounds_without_it):
    deploy(job("drafts"))
    assert tick(NOON) == ["QUEUED"]
    deploy()
    for moment in rounds_without_it:
        tick(f"2030-{moment}Z")
    deploy(job("drafts"))
    assert tick("2030-04-01T09:00Z") == []
    assert tick("2030-04-01T12:00Z") == ["QUEUED"]


def test_a_scheduler_without_the_task_does_not_disturb_one_that_has_it(deploy, tick):
    statuses = []
    for minute in range(15):
        for tasks in ([job("drafts")], [], [job("drafts")]):
            deploy(*tasks)
            statuses += tick(f"2030-01-01T12:{minute:02}Z")
    assert statuses == tick("2030-01-02T15:00Z") == ["QUEUED"]


@pytest.mark.only("sqlite")
def test_closures_that_share_a_loops_variable_are_refused(app):
    with pytest.raises(ConfigurationError, match="variable `what`"):
        for what in ("drafts", "archive"):
            Schedule.call(lambda: purge(what))  # noqa: B023


@pytest.mark.only("sqlite")
def test_a_task_is_refused_after_the_boot_and_ends_with_an_isolated_block(boot):
    app = boot()
    with isolated_queue():
        Schedule.job(Purge("drafts"))
        assert len(app.schedule.tasks) == 1
    with pytest.raises(ConfigurationError, match="provider's `boot`"):
        Schedule.job(Purge("drafts"))
    assert app.schedule.tasks == []


PROVIDER = """
    import os, time, threading
    from functools import partial
    from artisan_py import Schedule, ServiceProvider

    class Client:
        def __init__(self):
            self.pid, self.opened = os.getpid(), time.time()

    class Service:
        def __init__(self):
            self.tags, self.client, self.lock = set("abcdef"), Client(), threading.Lock()

        def run(self): ...

    class Scheduling(ServiceProvider):
        def boot(self):
            Schedule.call(Service().run)
            Schedule.call(self.run)
            Schedule.call(partial(Service.run, {"a", "b", "c", frozenset("def")}))
            Schedule.call(lambda: str(self) in {"a", "b", "c", "d"})

        def run(self): ...
"""


@pytest.mark.only("sqlite")
def test_another_process_finds_the_same_tasks_and_says_when_none_is_left(project):
    provider = project.write("app/providers/scheduling.py", PROVIDER)
    project.run("schedule:run", PYTHONHASHSEED=1)
    assert project.run("queue:work", "--max-jobs=4", PYTHONHASHSEED=2).stdout.count("DONE") == 4
    provider.write_text(provider.read_text().replace("self.run)", "self.run).name('last')"))
    project.run("schedule:run")
    provider.write_text("raise ValueError")
    assert "has been paused" in project.run("schedule:pause").stdout
    provider.unlink()
    worker = project.run("queue:work", "--stop-when-empty")
    assert "[last] is not in this worker's schedule" in worker.stdout + worker.stderr
