"""A cancelled batch keeps its skipped members, and `queue:retry-batch` runs them."""

import pytest

from artisan_py import Bus, Queue
from artisan_py.storage import chunks, time_travel
from tests.queue.flows.jobs import (
    KeyedStep,
    Step,
    UniqueStep,
    actions,
    broken,
    counts,
    ends,
    failed_jobs,
    left_after_pruning,
    rows,
    seen,
    steps,
    with_callbacks,
)


def mend():
    seen.clear()
    broken.clear()


def test_a_mended_batch_runs_its_skipped_members_and_succeeds(app, work, artisan):
    broken.add("b")
    batch = with_callbacks(Bus.batch([Step("a"), steps("bc"), KeyedStep("d"), steps("efg")])).dispatch()
    work()
    assert (seen, ends(batch)) == (["a", "catch", "finally"], (1, 1, 5))
    mend()
    output = artisan(f"queue:retry-batch {batch.id}")
    assert "1 failed job" in output and "4 skipped job" in output and "no longer cancelled" in output
    assert (counts(batch), batch.fresh().cancelled, batch.fresh().finished) == ((7, 6, 0), False, False)
    work()
    assert (seen, ends(batch), batch.fresh().cancelled) == ([*"bdecfg", "then"], (7, 0, 0), False)
    assert rows("skipped_jobs") == rows("job_links") == rows("job_keys") == 0


def test_a_member_that_is_not_mended_cancels_the_batch_again_and_nothing_is_lost(app, work):
    broken.add("a")
    batch = with_callbacks(Bus.batch([Step("a"), steps("bc")])).dispatch()
    for _ in range(2):
        work()
        assert (seen, ends(batch), batch.fresh().cancelled) == (["catch", "finally"], (0, 1, 2), True)
        failed_jobs().retry_batch(batch.id)
    mend()
    work()
    assert seen == [*"abc", "then"]


def test_retrying_one_member_leaves_the_skipped_ones_for_later(app, work):
    broken.add("a")
    batch = with_callbacks(Bus.batch([steps("ab"), Step("c")])).dispatch()
    work()
    mend()
    failed_jobs().retry()
    work()
    assert (seen, ends(batch)) == (["a", "b"], (2, 0, 1))
    failed_jobs().retry_batch(batch.id)
    work()
    assert seen == [*"abc", "then"]


def test_members_that_are_marked_but_still_queued_run_once(app, work):
    batch = with_callbacks(Bus.batch([KeyedStep("a"), steps("bc")])).dispatch().cancel()
    failed_jobs().retry_batch(batch.id)
    work("--concurrency=2")
    assert (sorted(seen), ends(batch)) == ([*"abc", "finally", "then"], (3, 0, 0))


def test_what_was_added_after_the_cancellation_is_kept_too(app, work):
    actions["loader"] = lambda job: job.batch().cancel().add([Step("added")], delay=600)
    batch = with_callbacks(Bus.batch([Step("loader")])).dispatch()
    work()
    assert (seen, ends(batch)) == (["loader", "finally"], (1, 0, 1))
    failed_jobs().retry_batch(batch.id)
    time_travel.advance(app.database, 600)
    work()
    assert seen[2:] == ["added", "then"]


def test_a_skipped_member_keeps_its_id_and_its_due_time(app, work):
    batch = Bus.batch(steps("a")).dispatch(delay=600).cancel()
    job_id = Step.dispatch("other") - 1
    work()
    time_travel.advance(app.database, 300)
    failed_jobs().retry_batch(batch.id)
    work()
    assert (seen, Queue.find(job_id).state) == (["other"], "delayed")
    time_travel.advance(app.database, 300)
    work()
    assert seen == ["other", "a"]


def test_a_skipped_member_whose_twin_is_queued_by_now_is_left_out(app, work, monkeypatch):
    monkeypatch.setattr(chunks, "ROWS", 1)
    batch = with_callbacks(Bus.batch([UniqueStep("u"), [UniqueStep("v"), Step("a")]])).dispatch().cancel()
    work()
    Queue.bulk([UniqueStep("u"), UniqueStep("v")], "elsewhere")
    assert failed_jobs().retry_batch(batch.id).skipped == 1
    work("--queue=default")
    assert (seen[:3], ends(batch)) == (["finally", "a", "then"], (1, 0, 2))


def test_a_retry_that_is_cut_short_is_finished_by_the_workers(app, work, monkeypatch):
    monkeypatch.setattr(chunks, "ROWS", 2)
    batch, store = with_callbacks(Bus.batch(steps("abcde"))).dispatch().cancel(), app.queue.store
    work()
    app.database.write(lambda connection: store.batches.reopen(connection, batch.id))
    assert store.change(lambda transitions: store.batches.requeue_some(transitions, batch.id)) == 2
    work()
    assert (seen[0], sorted(seen[1:-1]), seen[-1]) == ("finally", [*"abcde"], "then")


def test_a_batch_that_lost_a_member_to_a_clear_never_succeeds(app, work):
    batch = with_callbacks(Bus.batch([Step("a")])).dispatch().add([Step("b")], delay=600)
    cleared = Step("cleared")
    cleared.queue = "other"
    batch.add(cleared)
    Queue.clear("other")
    work()
    failed_jobs().retry_batch(batch.id)
    time_travel.advance(app.database, 600)
    work()
    assert (seen, ends(batch), batch.fresh().cancelled) == (["finally", "a", "b"], (2, 0, 1), True)


@pytest.mark.parametrize("worked", [True, False])
def test_pruning_drops_the_skipped_members_with_their_links(app, work, artisan, worked):
    Bus.batch([Step("a"), Bus.chain(steps("bc")).catch(Step("catch"))]).dispatch().cancel()
    if worked:
        work()
        assert (rows("skipped_jobs"), rows("job_links")) == (2, 2)
    artisan("queue:prune-batches --cancelled=0")
    work()
    assert (seen, left_after_pruning()) == ([], 0)


def test_links_added_at_both_ends_of_a_last_link_are_counted(app, work):
    def extend(job):
        job.append_to_chain(Step("d"))
        job.prepend_to_chain(Step("c"))
        job.prepend_to_chain(Step("b"))

    actions["a"] = extend
    broken.add("b")
    batch = Bus.batch([Step("a")]).dispatch()
    work()
    assert (counts(batch), ends(batch)) == ((4, 0, 1), (1, 1, 2))
