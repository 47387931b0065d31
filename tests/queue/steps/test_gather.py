from dataclasses import dataclass

import pytest

from artisan_py import DB, Bus, Job, JobFailedError, Queue, ShouldBeUnique, Skip, Steps
from artisan_py.storage.steps.gathering import Gathering
from tests.queue.steps.jobs import Double, Elsewhere, Paid, Scripted, broken, do, error_of, scripted, seen, start, write
from tests.support.models import titles
from tests.support.waiting import in_another_thread

pytestmark = pytest.mark.usefixtures("tables")


class ThreeTries(Scripted):
    tries = 3


class UniqueDouble(Double, ShouldBeUnique):
    pass


class Debounced(Double):
    debounce_for = 5


class Skipped(Double):
    def middleware(self):
        return [Skip.when(True)]


@dataclass
class Write(Job):
    title: str

    def handle(self):
        return write(self.title)


class Unstorable(Job):
    def handle(self):
        return do("done") and object()


@dataclass
class Sum(Job):
    depth: int

    def handle(self, steps: Steps):
        return sum(steps.gather("halves", [Sum(self.depth - 1)] * 2)) if self.depth else 1


def gathers(*jobs):
    return lambda steps, job: seen.append(steps.gather("all", jobs))


@pytest.mark.parametrize("history", [0, 48])
def test_results_come_in_order_and_stay_with_the_parent(boot, work, travel, committed, history):
    def script(steps, job):
        results = steps.gather("all", (kind(number) for number, kind in enumerate([Elsewhere, Double, Double])))
        steps.sleep("nap", 500)
        seen.append(results)

    boot(queue_history=history)
    job_id = start(script)
    work("--queue=default")
    assert (seen, Queue.find(job_id).attempts) == ([1, 2], 1)
    work()
    assert committed("SELECT child_id FROM gathered_jobs") == []
    travel(500)
    work()
    assert seen == [1, 2, 0, [0, 2, 4]]


def test_no_jobs_give_no_results(work):
    start(gathers())
    work()
    assert seen == [[]]


def test_a_model_comes_back_in_the_parents_session(work):
    start(lambda steps, job: seen.extend((one.title, one in DB.session()) for one in steps.gather("all", [Write("a")])))
    work()
    assert (seen, titles()) == ([("a", True)], ["a"])


def test_gathered_jobs_may_gather(work):
    start(gathers(Sum(4)))
    work("--concurrency=4")
    assert seen == [[16]]


def test_children_that_end_before_the_suspension_commits_are_not_missed(work, app):
    def script(steps, job):
        try:
            seen.append(steps.gather("all", [Elsewhere(1)]))
        finally:
            if not seen:
                in_another_thread(lambda: work("--queue=elsewhere"))

    start(script)
    work("--queue=default")
    assert seen == [1, [2]]


@pytest.mark.only("postgres")
def test_the_last_two_children_may_end_without_seeing_each_other(work, monkeypatch):
    report = Gathering.report

    def report_and_let_the_other_end(*arguments):
        monkeypatch.undo()
        parents = report(*arguments)
        in_another_thread(lambda: work("--queue=elsewhere"))
        return parents

    start(gathers(Double(1), Elsewhere(2)))
    monkeypatch.setattr(Gathering, "report", report_and_let_the_other_end)
    work("--queue=default")
    assert seen == [1, 2, [2, 4]]


@pytest.mark.parametrize("retried", ["parent", "all", "child first"])
def test_a_failed_child_raises_by_name_and_a_retry_runs_only_that_child_again(work, artisan, retried):
    broken.add(2)
    job_id = start(gathers(Double(1), Double(2), Double(3)))
    work()
    assert error_of(job_id) == (
        "JobFailedError: In the step [all], 1 of 3 jobs did not finish. "
        f"Double (job {job_id + 2}) failed with ValueError: 2 is broken"
    )
    broken.clear()
    if retried == "child first":
        artisan(f"queue:retry {job_id + 2}")
        work()
    artisan("queue:retry all" if retried == "all" else f"queue:retry {job_id}")
    work()
    assert (seen, artisan("queue:failed --json")) == ([1, 3, 2, [2, 4, 6]], [])


def test_each_try_of_the_parent_retries_the_child_and_the_tries_run_out(work):
    child = scripted(lambda steps, job: do("child") and 1 / 0)

    def parent(steps, job):
        steps.gather("all", [child])

    job_id = start(parent, ThreeTries)
    work()
    assert seen == ["child"] * 3
    assert "ZeroDivisionError" in error_of(job_id)


def test_a_failure_that_the_parent_has_caught_stays_the_steps_answer(work, travel):
    def script(steps, job):
        try:
            steps.gather("all", [Double(1)])
        except JobFailedError:
            steps.sleep("cool off", 500)
            steps.run("make up", do, "made up")

    broken.add(1)
    start(script)
    work()
    broken.clear()
    travel(500)
    work()
    assert seen == ["made up"]


@pytest.mark.parametrize("how", ["cancelled", "cleared", "skipped"])
def test_a_child_that_ends_in_any_other_way_raises_too(work, how):
    job_id = start(gathers(Skipped(1) if how == "skipped" else Elsewhere(1)))
    work("--queue=default")
    Queue.cancel(job_id + 1) if how == "cancelled" else Queue.clear("elsewhere")
    work()
    assert f"(job {job_id + 1}) was {how}" in error_of(job_id)
    assert seen == []


def test_a_result_that_cannot_be_stored_fails_the_parent_and_does_not_repeat_the_child(work):
    job_id = start(gathers(Unstorable()), ThreeTries)
    work()
    assert f"The result of Unstorable (job {job_id + 1}) is lost" in error_of(job_id)
    assert seen == ["done"]


@pytest.mark.parametrize(
    ("jobs", "message"),
    [
        (lambda: [Double(1), UniqueDouble(2)], "cannot gather UniqueDouble"),
        (lambda: [Debounced(2)], "cannot gather Debounced"),
        (lambda: [Bus.chain([Double(1)])], "gathers jobs, as in"),
        (lambda: Double(1), "takes a list of jobs"),
    ],
)
def test_what_cannot_be_gathered_is_refused(work, jobs, message):
    job_id = start(lambda steps, job: steps.gather("all", jobs()))
    work()
    assert message in error_of(job_id)
    assert seen == []


def test_cancelling_the_parent_cancels_its_children_and_theirs_and_a_retry_resumes_them(work, artisan):
    def middle(steps, job):
        return steps.run("once", do, "once"), steps.gather("inner", [Elsewhere(2)]), steps.wait_for(Paid, 1)

    job_id = start(gathers(Double(1), scripted(middle)))
    work("--queue=default")
    assert Queue.cancel(job_id)
    assert Queue.size("*") == 0
    assert [Queue.find(job_id + later).state for later in (0, 2, 3)] == ["cancelled"] * 3
    Paid(1).dispatch()
    artisan(f"queue:retry {job_id}")
    work()
    assert seen == [1, "once", 2, [2, ("once", [4], Paid(1))]]


@pytest.mark.parametrize("history", [0, 48])
@pytest.mark.parametrize("how", ["clear", "batch"])
def test_children_do_not_run_for_a_parent_that_is_cleared_or_skipped(boot, work, how, history):
    boot(queue_history=history)
    batch = Bus.batch([scripted(gathers(Elsewhere(1)))]).dispatch()
    work("--queue=default")
    Queue.clear() if how == "clear" else batch.cancel()
    work("--queue=default")
    work()
    assert (seen, Queue.size("*")) == ([], 0)
