"""Jobs that resume on another path than they left, and steps that give up."""

import pytest

from artisan_py import DB, Event, JobProcessing, Middleware, Queue, ShouldQueue, ThrottlesExceptions
from tests.queue.steps.jobs import (
    AsyncScripted,
    Double,
    Paid,
    Scripted,
    broken,
    do,
    error_of,
    scripted,
    seen,
    start,
    write,
)
from tests.support.models import titles

pytestmark = pytest.mark.usefixtures("tables")


class Audit(Middleware):
    def handle(self, job, next):
        write("audit")
        return next(job)


class Audited(Scripted):
    def middleware(self):
        return [Audit()]


class Throttled(Scripted):
    def middleware(self):
        return [ThrottlesExceptions(3, 600)]


class NoteStart(ShouldQueue):
    def handle(self, event):
        do("started")


@pytest.mark.parametrize("left_behind", ["wait_for", "gather"])
def test_a_wait_that_is_left_behind_does_not_wake_the_job_again_and_again(work, left_behind):
    def script(steps, job):
        do("stretch")
        if seen.count("stretch") == 1:
            steps.wait_for(Paid, 1) if left_behind == "wait_for" else steps.gather("old", [Double(1)])
        return steps.wait_for(Paid, 2).amount

    job_id = start(script)
    work("--max-jobs=1")
    Paid(1).dispatch()
    work("--max-jobs=10")
    assert (seen.count("stretch"), Queue.find(job_id).state) == (2, "delayed")
    Paid(2, 30).dispatch()
    work()
    assert Queue.result(job_id, timeout=0) == 30


def test_a_wait_gets_its_event_after_another_wait_was_put_in_front_of_it(work):
    def script(steps, job):
        do("stretch")
        if len(seen) > 1:
            steps.wait_for(Paid, "new")
        return steps.wait_for(Paid, "old").amount

    job_id = start(script)
    work()
    Paid("old", 30).dispatch()
    work("--max-jobs=10")
    assert len(seen) == 2
    Paid("new").dispatch()
    work()
    assert Queue.result(job_id, timeout=0) == 30


def test_a_failed_gather_is_retried_after_a_step_was_put_in_front_of_it(work, artisan):
    def script(steps, job):
        if not broken:
            steps.run("the fix", do, "fixed")
        return steps.gather("all", [Double(1), Double(2)])

    broken.add(2)
    job_id = start(script)
    work()
    assert "2 is broken" in error_of(job_id)
    broken.clear()
    artisan(f"queue:retry {job_id}")
    work()
    assert (Queue.result(job_id, timeout=0), seen) == ([2, 4], [1, "fixed", 2])


@pytest.mark.parametrize("how", ["release", "fail"])
def test_a_step_that_gives_up_is_not_finished(work, artisan, travel, how):
    def fetch(job):
        write("fetched")
        if broken:
            return job.release(600) if how == "release" else job.fail("No access")
        return "page"

    def script(steps, job):
        steps.run("use", do, steps.run("fetch", fetch, job))

    broken.add("service")
    job_id = start(script)
    work()
    assert (Queue.find(job_id).state, seen, titles()) == ("delayed" if how == "release" else "failed", [], [])
    broken.clear()
    travel(600) if how == "release" else artisan(f"queue:retry {job_id}")
    work()
    assert (Queue.find(job_id).state, seen, titles()) == ("done", ["page"], ["fetched"])


@pytest.mark.parametrize("effect", [lambda: write("outside"), lambda: Double(1).dispatch()], ids=["write", "dispatch"])
def test_a_commit_between_steps_is_refused_before_it_can_repeat(work, effect):
    def script(steps, job):
        steps.run("first", write, "first")
        effect()
        DB.session().commit()
        steps.sleep("second", 600)

    job_id = start(script)
    work()
    assert "outside a step, before the step [second]" in error_of(job_id)


def test_middleware_and_the_code_after_the_last_step_may_write(work):
    def script(steps, job):
        steps.run("first", write, "first")
        DB.session().commit()
        steps.run("second", write, "second")
        write("after")
        DB.session().commit()

    start(script, Audited)
    work()
    scripted(script, Audited).dispatch_sync()
    assert sorted(titles()) == sorted(2 * ["audit", "first", "second", "after"])


def test_a_step_in_the_generator_of_a_gather_is_refused_and_does_not_wait_for_itself(work):
    def script(steps, job):
        steps.gather("all", (Double(steps.run(f"number {n}", do, n)) for n in range(2)))

    job_id = start(script)
    work()
    assert "The step [number 0] is inside the step [all]" in error_of(job_id)


@pytest.mark.parametrize("kind", [Scripted, AsyncScripted])
def test_a_queued_listener_of_a_jobs_start_is_no_dispatch_outside_a_step(work, travel, kind):
    def plain(steps, job):
        steps.sleep("a while", 600)

    async def awaiting(steps, job):
        await steps.asleep("a while", 600)

    Event.listen(JobProcessing, NoteStart)
    job_id = start(plain if kind is Scripted else awaiting, kind)
    work()
    travel(600)
    work()
    assert (Queue.find(job_id).state, seen) == ("done", ["started", "started"])


def test_a_circuit_breaker_does_not_hide_a_mistake_with_steps(work):
    def script(steps, job):
        for _ in range(2):
            steps.run("same", do, "once")

    job_id = start(script, Throttled)
    work()
    assert "has used the name [same] for two steps" in error_of(job_id)
