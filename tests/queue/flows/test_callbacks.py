"""`before`, `progress`, and the jobs given to `allow_failures`."""

import pytest

from artisan_py import Bus, Queue
from tests.queue.flows.jobs import (
    Step,
    UniqueStep,
    actions,
    broken,
    counts,
    ends,
    failed_jobs,
    rows,
    seen,
    steps,
    with_callbacks,
)


@pytest.fixture(params=["database", "sync"])
def either(boot, request):
    return boot(queue_connection=request.param)


def test_before_sees_the_whole_batch_and_is_no_member(either, work):
    actions["before"] = lambda job: seen.append((job.batch().total_jobs, job.batch().progress))
    members = [Bus.chain(steps("a")).catch(Step("inner")), UniqueStep("u"), UniqueStep("u")]
    batch = with_callbacks(Bus.batch(members).before(Step("before"))).dispatch()
    work()
    assert (seen, ends(batch), rows("job_links")) == ([(3, 0), "before", "a", "u", "then", "finally"], (2, 0, 1), 0)


@pytest.mark.parametrize("members", ["", "a"])
def test_members_wait_for_every_before_however_it_ends(app, work, members):
    broken.add("broken")
    slow = Step("slow")
    slow.queue = "slow"
    batch = Bus.batch(steps(members)).before(Step("broken")).before(slow).then(Step("then")).dispatch()
    for _ in range(2):
        work("--queue=default")
        assert (seen, batch.fresh().finished) == ([], False)
        failed_jobs().retry()
    work()
    assert (seen, batch.fresh().has_failures) == (["slow", *members, "then"], False)


def test_a_before_that_cancels_leaves_the_members_for_a_retry(app, work):
    actions["before"] = lambda job: job.batch().cancel()
    batch = with_callbacks(Bus.batch(steps("ab")).before(Step("before"))).dispatch(delay=600)
    work()
    assert (seen, ends(batch)) == (["before", "finally"], (0, 0, 2))
    assert failed_jobs().retry_batch(batch.id).skipped == 2


def test_clearing_the_queue_before_the_members_are_in_it_runs_none(app, work):
    batch = with_callbacks(Bus.batch(steps("ab")).before(Step("before"))).dispatch()
    Queue.clear()
    work()
    assert (seen, batch.fresh().cancelled) == (["finally"], True)


def test_pruning_takes_the_members_that_wait_for_before(app):
    Bus.batch(steps("ab")).before(Step("before")).dispatch()
    assert (failed_jobs().prune_batches(0, unfinished=0), rows("job_links")) == (1, 0)


def test_progress_follows_each_member_and_each_allowed_failure(either, work):
    broken.update("bd")
    actions["failure"] = lambda job: seen.append(job.caught().message)
    pending = Bus.batch([*steps("ab"), steps("cde")]).progress(Step("progress")).allow_failures(Step("failure"))
    batch = pending.catch(Step("catch")).dispatch()
    work()
    assert [seen.count(text) for text in ("progress", "b is broken", "d is broken", "catch")] == [4, 1, 1, 1]
    assert (ends(batch), batch.fresh().cancelled) == ((2, 2, 1), False)


def test_members_that_end_together_each_have_their_callbacks(app, work):
    broken.update("abc")
    Bus.batch(steps("abcdef")).progress(Step("progress")).allow_failures(steps("xy")).dispatch()
    work("--concurrency=6")
    assert [seen.count(text) for text in ("progress", "x", "y")] == [6, 3, 3]


def test_a_failure_that_cancels_and_the_skipped_members_are_no_progress(app, work):
    broken.add("b")
    actions["progress"] = lambda job: seen.append(job.batch().done_jobs)
    batch = Bus.batch(steps("abc")).progress(Step("progress")).dispatch()
    work()
    assert (seen, counts(batch)) == (["a", 1, "progress"], (3, 0, 1))
