import asyncio

import pytest
from sqlalchemy import delete

from artisan_py import DB, Artisan, Bus, DispatchError, Job, Queue, Skip
from tests.queue.flows.jobs import (
    KeyedStep,
    NeedsNote,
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
    write_note,
)
from tests.support.models import Note, saved
from tests.support.waiting import wait_until


class Dropped(Step):
    def middleware(self):
        return [Skip.when(True)]


class Late(Step):
    delay = 600


class AddsLater(Job):
    async def handle(self):
        await (await self.abatch()).aadd([Step("added")])


def test_members_and_callbacks_see_their_batch(app, work):
    for text in ("b", "then"):
        actions[text] = lambda job: seen.append((job.batch().name, job.batch().progress, job.batch().finished))
    batch = with_callbacks(Bus.batch(steps("abc")).name("Import")).dispatch()
    assert (batch.total_jobs, batch.processed_jobs, batch.finished) == (3, 0, False)
    work()
    assert seen == ["a", ("Import", 33, False), "b", "c", ("Import", 100, True), "then", "finally"]
    assert (counts(batch), rows("job_links")) == ((3, 0, 0), 0)
    assert Bus.find_batch(batch.id).finished
    assert Bus.find_batch("unknown\x00") is None


def test_an_empty_batch_finishes_at_once(app, work):
    assert with_callbacks(Bus.batch([[]])).dispatch().finished
    work()
    assert seen == ["then", "finally"]


def test_the_first_failure_cancels_the_batch(app, work):
    broken.add("b")
    actions["catch"] = lambda job: seen.append((job.caught().message, job.batch().cancelled))
    batch = with_callbacks(Bus.batch([*steps("abc"), Late("late"), steps("de")])).dispatch()
    work()
    assert sorted(seen, key=str) == [("b is broken", True), "a", "catch", "finally"]
    assert (counts(batch), ends(batch), rows("jobs")) == ((6, 0, 1), (1, 1, 4), 0)
    assert left_after_pruning() == 0


def test_allowed_failures_are_caught_once_and_then_waits_for_their_retry(app, work):
    broken.update("ab")
    batch = with_callbacks(Bus.batch(steps("abc")).allow_failures()).dispatch()
    work()
    assert (seen, counts(batch), batch.fresh().finished) == (["c", "catch", "finally"], (3, 0, 2), True)
    seen.clear()
    broken.clear()
    Step("outsider").dispatch(queue="elsewhere")
    Queue.cancel(Step.dispatch("cancelled outsider"))
    assert Artisan.call(f"queue:retry-batch {batch.id}") == 0
    assert (counts(batch), batch.fresh().finished) == ((3, 2, 0), False)
    work("--queue=default")
    assert (seen, counts(batch), batch.fresh().finished) == (["a", "b", "then"], (3, 0, 0), True)


def test_a_member_of_a_cancelled_batch_runs_when_it_is_retried(app, work):
    broken.add("a")
    batch = with_callbacks(Bus.batch([steps("ab"), Step("c")])).dispatch()
    work()
    seen.clear()
    broken.clear()
    failed_jobs().retry()
    work()
    assert (seen, counts(batch), batch.fresh().cancelled) == (["a", "b"], (3, 0, 0), True)


def test_a_chain_that_fails_inside_a_batch_lets_it_finish_and_can_be_resumed(app, work):
    broken.add("b")
    chain = Bus.chain(steps("abcd")).catch(Step("chain's catch"))
    batch = with_callbacks(Bus.batch([chain, steps("x")]).allow_failures()).dispatch()
    work()
    assert (seen, counts(batch)) == (["a", "x", "chain's catch", "catch", "finally"], (5, 0, 1))
    seen.clear()
    broken.clear()
    failed_jobs().retry()
    assert counts(batch) == (5, 3, 0)
    work()
    assert (seen, counts(batch), rows("job_links")) == (["b", "c", "d", "then"], (5, 0, 0), 0)


def test_a_forgotten_member_still_counts_as_failed(app, work):
    broken.add("a")
    batch = with_callbacks(Bus.batch([steps("ab"), Step("c")]).allow_failures()).dispatch()
    work("--once")
    failed_jobs().forget()
    work()
    assert (seen, counts(batch), rows("job_links")) == (["c", "catch", "finally"], (3, 0, 1), 0)


def test_dropped_members_count_as_processed(tables, work):
    UniqueStep("queued").dispatch(delay=600)
    twins = [UniqueStep("queued"), UniqueStep("u"), UniqueStep("u"), [Step("a"), UniqueStep("queued"), Step("b")]]
    batch = with_callbacks(Bus.batch([Dropped("dropped"), [NeedsNote(saved(Note())), Step("c")], *twins])).dispatch()
    assert counts(batch) == (9, 7, 0)
    with DB.transaction() as session:
        session.execute(delete(Note))
    work()
    assert (seen, counts(batch), ends(batch)) == (["u", "a", "b", "then", "finally"], (9, 0, 0), (3, 0, 6))


def test_a_cleared_batch_ends_as_cancelled(app, work):
    batch = with_callbacks(Bus.batch([Step("a"), steps("bc")])).dispatch()
    assert Queue.clear() == 2
    work()
    assert (seen, counts(batch), batch.fresh().cancelled, rows("job_links")) == (["finally"], (3, 0, 0), True, 0)


def test_a_cancelled_member_is_no_failure_but_then_waits_for_its_retry(app, work):
    batch = with_callbacks(Bus.batch(steps("ab")).allow_failures()).dispatch()
    Queue.cancel(member := Step.dispatch("after") - 1)
    work()
    assert (seen, counts(batch)) == (["a", "after", "catch", "finally"], (2, 0, 0))
    found = batch.fresh()
    assert (found.cancelled_jobs, found.skipped_jobs, found.has_failures, found.finished) == (1, 0, False, True)
    failed_jobs().retry([member])
    work()
    assert (seen[4:], counts(batch), batch.fresh().cancelled_jobs) == (["b", "then"], (2, 0, 0), 0)


def test_cancelled_members_neither_run_nor_wait_for_their_delay_or_key(app, work):
    def cancel_while_holding_the_key(job):
        wait_until(lambda: Queue.find(job.job_id + 1).state == "waiting")
        assert batch.cancel().cancelled
        wait_until(lambda: "finally" in seen, timeout=10)

    actions["holder"] = cancel_while_holding_the_key
    KeyedStep.dispatch("holder")
    batch = with_callbacks(Bus.batch([KeyedStep("a"), Late("b"), [KeyedStep("c"), Step("d")]])).dispatch()
    work("--concurrency=2")
    assert (seen, counts(batch)) == (["finally", "holder"], (4, 0, 0))
    assert rows("jobs") == rows("job_keys") == left_after_pruning() == 0


def test_a_member_that_cancels_stops_its_own_chain_and_what_it_has_added(tables, work):
    def cancel(job):
        write_note("written")
        job.batch().add([Step("added")]).cancel().add([Step("added later")])

    actions["a"] = cancel
    batch = with_callbacks(Bus.batch([steps("ab"), Step("c")])).dispatch()
    work()
    assert (seen, counts(batch)) == (["a", "finally"], (5, 0, 0))


def test_a_member_that_was_running_does_not_come_back_into_a_cancelled_batch(app, work):
    actions["a"] = lambda job: (job.batch().cancel(), job.release(600))
    batch = with_callbacks(Bus.batch(steps("a"))).dispatch()
    work()
    assert (seen, counts(batch)) == (["a", "finally"], (1, 0, 0))


def test_a_cancelled_member_does_not_stand_in_for_its_twin(app, work):
    Bus.batch([UniqueStep("u")]).dispatch().cancel()
    assert UniqueStep.dispatch("u") is not None
    work()
    assert seen == ["u"]


def test_members_add_jobs_and_links_on_the_batchs_queue(app, work):
    actions["a"] = lambda job: seen.append(job.batch().add([Step("b"), steps("cd")]).total_jobs)
    actions["b"] = lambda job: job.append_to_chain(Step("e"))
    batch = with_callbacks(Bus.batch([Step("a"), AddsLater()])).dispatch(queue="imports")
    work("--queue=imports")
    assert seen == [5, "a", "b", "c", "added", "e", "d", "then", "finally"]
    assert (counts(batch), rows("job_links")) == ((7, 0, 0), 0)


def test_what_a_member_adds_is_rolled_back_with_its_writes(tables, work):
    broken.add("a")
    actions["a"] = lambda job: (write_note("written"), job.batch().add([Step("b")]))
    batch = Bus.batch(steps("a")).allow_failures().dispatch()
    work()
    assert (seen, counts(batch)) == ([], (1, 0, 1))


def test_adding_to_a_finished_batch_repeats_no_callback(app, work):
    batch = with_callbacks(Bus.batch([])).dispatch()
    assert not batch.add([Step("a")]).finished
    assert Artisan.call("queue:prune-batches --hours=0") == 0
    work()
    assert (seen, counts(batch), batch.fresh().finished) == (["then", "finally", "a"], (1, 0, 0), True)


def test_a_batch_can_be_used_inside_the_transaction_that_dispatched_it(tables, work):
    with DB.transaction():
        batch = with_callbacks(Bus.batch(steps("a"))).dispatch().add([Step("b")]).cancel()
        assert (Bus.find_batch(batch.id).total_jobs, batch.cancelled) == (2, True)
    with pytest.raises(KeyError), DB.transaction():
        lost = Bus.batch(steps("c")).dispatch()
        raise KeyError
    work()
    assert (seen, lost.fresh()) == (["finally"], None)
    with pytest.raises(DispatchError, match="rolled back"):
        lost.add([Step("d")])


def test_a_large_batch_comes_from_a_generator(app):
    batch = asyncio.run(Bus.batch(Step(str(number)) for number in range(2500)).adispatch(delay=600))
    assert (batch.total_jobs, Queue.size()) == (2500, 2500)


def test_batches_are_listed_a_page_at_a_time(app):
    ids = {Bus.batch(steps("a")).dispatch().add(steps("b")).add(steps("c")).id for _ in range(5)}
    first = Bus.batches(3)
    listed = first + Bus.batches(3, before=first[-1].id)
    assert ({batch.id for batch in listed}, [batch.total_jobs for batch in listed]) == (ids, [3] * 5)
    assert listed == sorted(listed, key=lambda batch: batch.created_at, reverse=True)


def test_pruning_takes_only_the_kinds_of_batch_it_is_asked_for(app, work):
    finished, unfinished = Bus.batch([]).dispatch(), Bus.batch(steps("a")).dispatch().add(steps("b"))
    cancelled = Bus.batch(steps("c")).dispatch().cancel()
    for flags, left in [
        ("--unfinished=1 --cancelled=1", [finished, unfinished, cancelled]),
        ("--hours=0", [unfinished, cancelled]),
        ("--cancelled=0", [unfinished]),
        ("--unfinished=0", []),
    ]:
        assert Artisan.call(f"queue:prune-batches {flags}") == 0
        assert {batch.id for batch in Bus.batches()} == {batch.id for batch in left}
    assert rows("job_links") == 0
    work()
    assert seen == ["a", "b"]


@pytest.mark.only("sqlite")
def test_retrying_an_unknown_batch_is_an_error(project):
    result = project.run("queue:retry-batch", "nope", check=False)
    assert (result.returncode, "[nope]" in result.stderr) == (1, True)


@pytest.mark.only("sqlite")
def test_a_fake_swallows_a_batch_and_what_is_added_to_it(app):
    with Bus.fake() as fake:
        batch = Bus.batch([steps("ab")]).name("Import").then(Step("then")).dispatch().add([Step("c")])
    [pending] = fake.batched()
    assert (pending.jobs, pending.then_callbacks) == ([steps("ab"), Step("c")], [Step("then")])
    assert (batch.name, batch.total_jobs, rows("jobs"), rows("job_batches")) == ("Import", 3, 0, 0)
