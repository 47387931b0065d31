"""A batch neither finishes early nor goes on once it is cancelled."""

import pytest
from sqlalchemy import text

from artisan_py import DB, Bus, Queue
from tests.queue.flows.jobs import Step, actions, broken, counts, failed_jobs, seen, steps, write_note


def test_retrying_one_member_of_a_cancelled_batch_lets_no_other_run(app, work):
    def cancel_and_retry(job):
        batch.cancel()
        broken.clear()
        failed_jobs().retry()
        batch.add([Step("added")])

    broken.add("a")
    actions["x"] = cancel_and_retry
    batch = Bus.batch([steps("ab"), steps("xy")]).allow_failures().dispatch()
    work()
    assert (seen, counts(batch)) == (["x", "a", "b"], (5, 0, 0))


def test_a_second_cancellation_stops_a_member_that_was_retried(app, work):
    broken.add("a")
    batch = Bus.batch([steps("ab")]).dispatch()
    work()
    broken.clear()
    failed_jobs().retry()
    batch.cancel()
    work()
    assert (seen, counts(batch)) == ([], (2, 0, 0))


def test_clearing_one_member_halts_the_others(app, work):
    cleared = Step("cleared")
    cleared.queue = "other"
    batch = Bus.batch([cleared, Step("b")]).finally_(Step("finally")).dispatch()
    Queue.clear("other")
    batch.add([Step("added")])
    work()
    assert (seen, counts(batch)) == (["finally"], (3, 0, 0))


@pytest.mark.only("postgres")
def test_then_waits_for_jobs_that_a_member_added_under_an_old_snapshot(tables, work):
    def load(job):
        DB.session().execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
        DB.session().execute(text("SELECT 1"))
        job.batch().add(steps("ab"))
        write_note("loaded")

    actions["loader"] = load
    then = Step("then")
    then.queue = "first"
    Bus.batch([Step("loader")]).then(then).dispatch()
    work("--queue=first,default")
    assert seen == ["loader", "a", "b", "then"]
