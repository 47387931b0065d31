"""How long steps are kept, and how people see them."""

import signal

import pytest
from pydantic import SecretStr
from sqlalchemy import text

from artisan_py import Bus, Queue
from artisan_py.storage.flows.pruning import prune_batches
from tests.queue.steps.jobs import DAY, Double, Elsewhere, Paid, Scripted, broken, do, scripted, seen, start


class Forgetful(Scripted):
    keep_history = False


def two_steps(steps, job):
    return [steps.run(name, do, name) for name in "ab"]


def waits(steps, job):
    steps.run("a", do, "a")
    steps.wait_for(Paid, 1, name="payment", timeout=9 * DAY)


@pytest.fixture
def stored(committed):
    return lambda: committed("SELECT name FROM job_steps ORDER BY position")


def test_steps_go_with_their_jobs_record(work, travel, stored):
    start(two_steps)
    work()
    work()
    assert stored() == ["a", "b"]
    travel(3 * DAY)
    work()
    assert stored() == []


@pytest.mark.parametrize(("history", "kind"), [(0, Scripted), (48, Forgetful)])
def test_without_history_steps_last_only_while_the_job_can_be_retried(boot, work, artisan, stored, history, kind):
    boot(queue_history=history)
    broken.add("b")
    job_id = start(two_steps, kind)
    work()
    assert stored() == ["a"]
    broken.clear()
    artisan(f"queue:retry {job_id}")
    work()
    assert (seen, stored()) == (["a", "b"], [])


def test_steps_that_hold_a_secret_go_when_the_job_is_done(work, travel, stored):
    def script(steps, job):
        token = steps.run("sign in", SecretStr, "hunter2")
        steps.sleep("rest", DAY)
        seen.append(token.get_secret_value())

    start(script)
    work()
    travel(DAY)
    work()
    assert (seen, stored()) == (["hunter2"], [])


def test_steps_go_with_a_failed_job_that_is_forgotten(app, work, artisan, stored, committed):
    broken.add(1)
    job_id = start(lambda steps, job: steps.gather("all", [Double(1)]))
    work()
    artisan(f"queue:forget {job_id} --force")
    assert (stored(), committed("SELECT child_id FROM gathered_jobs")) == ([], [])


def test_a_skipped_members_steps_last_as_long_as_its_batch(app, work, travel, stored):
    batch = Bus.batch([scripted(waits)]).dispatch()
    work()
    batch.cancel()
    work()
    travel(3 * DAY)
    work()
    assert stored() == ["a", "payment"]
    prune_batches(app.queue.store, 0)
    assert stored() == []


def test_a_stored_result_that_this_code_cannot_read_waits_for_a_newer_worker(work, sql, travel):
    job_id = start(lambda steps, job: (steps.run("event", Paid, 1), steps.sleep("nap", 500)))
    work()
    sql(text("UPDATE job_steps SET result = replace(result, 'amount', 'currency')"))
    travel(500)
    assert "waits for a newer worker" in work()
    assert Queue.find(job_id).state == "delayed"


def test_a_step_that_has_changed_its_kind_is_refused(work, travel):
    job_id = start(lambda steps, job: steps.run("nap", int) if job.attempts() > 1 else steps.sleep("nap", 500))
    work()
    travel(500)
    work()
    assert "[nap] is stored as a `sleep`, but is now a `run`" in Queue.find(job_id).error


def test_a_deploy_hands_a_long_job_back_and_no_step_is_repeated(project, committed):
    project.write(
        "app/jobs/long.py",
        """
        import time
        from artisan_py import INJECTED, Steps, job

        def page(number):
            print(f"page {number};", flush=True)
            time.sleep(0.01)

        @job(timeout=0)
        def long(steps: Steps = INJECTED):
            for number in range(40_000):
                steps.run(f"page {number}", page, number)
        """,
    )
    project.python("from app.jobs.long import long; long.dispatch()")
    output = ""
    for _ in range(2):
        worker = project.start("queue:work")
        worker.wait_for_output("page ", 3)
        worker.signal(signal.SIGTERM)
        assert worker.wait() == 0
        output += worker.stdout
    [finished] = committed("SELECT count(*) FROM job_steps")
    assert [output.count(f"page {number};") for number in range(finished + 1)] == [1] * finished + [0]
    assert (output.count("handed back"), committed("SELECT exceptions + crashes FROM jobs")) == (2, [0])


def test_queue_show_lists_the_steps_and_says_what_the_job_waits_for(app, work, artisan):
    def script(steps, job):
        steps.run("invoice", lambda: {"link": "a\x1b[2J"})
        steps.wait_for(Paid, 2, timeout=0)
        steps.wait_for(Paid, 1, name="payment", timeout=DAY)

    job_id = start(script)
    work()
    shown = artisan(f"queue:show {job_id}")
    for part in ("1. invoice (run) took", '{"link": "a', "It timed out.", "3. payment (wait_for) not finished"):
        assert part in shown
    assert "waits for the event Paid(1), until 20" in shown
    assert "\x1b" not in shown
    Paid(1, 50).dispatch()
    work()
    invoice, _, payment = artisan(f"queue:show {job_id} --json")["steps"]
    assert (invoice["result"], payment["result"]) == ({"link": "a\x1b[2J"}, {"Paid": {"order": 1, "amount": 50}})
    assert invoice["started_at"] <= invoice["finished_at"] <= payment["started_at"] < payment["finished_at"]


@pytest.mark.parametrize(
    ("script", "awaited", "jobs"),
    [
        (lambda steps, job: steps.sleep("it", DAY), "the end of its sleep at 20", ()),
        (lambda steps, job: steps.wait_for(Paid, 1, name="it"), "the event Paid(1).", ()),
        (lambda steps, job: steps.gather("it", [Double(1), Elsewhere(2)]), "1 gathered job.", (3,)),
    ],
)
def test_a_suspended_job_explains_itself(app, work, script, awaited, jobs):
    job_id = start(script)
    work("--queue=default")
    reason = app.monitor.explain(app.monitor.jobs.find(job_id), [])[0]
    assert reason.text.startswith(f"It is suspended at the step [it], and waits for {awaited}")
    assert reason.jobs == jobs


def test_a_wait_with_no_timeout_shows_no_due_time(app, work, artisan):
    job_id = start(lambda steps, job: steps.wait_for(Paid, 1))
    assert "Left 1 suspended job on the [default] queue." in work()
    assert artisan(f"queue:show {job_id} --json")["available_at"] is None
    assert f"No timeout {job_id} " in artisan("queue:jobs")
