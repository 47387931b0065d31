"""A batch as a link of a chain."""

import pytest
from sqlalchemy import text

from artisan_py import DB, Bus, DispatchError, Queue
from tests.queue.flows.jobs import (
    Step,
    UniqueStep,
    actions,
    broken,
    ends,
    failed_jobs,
    left_after_pruning,
    rows,
    seen,
    steps,
    write_note,
)


def around(batch):
    actions["catch"] = lambda job: seen.append((job.caught().exception, job.batch().name))
    return Bus.chain([Step("first"), batch.name("Link"), Step("last")]).catch(Step("catch"))


@pytest.mark.parametrize("connection", ["database", "sync"])
def test_a_batch_may_be_the_first_a_middle_or_the_last_link(boot, work, connection):
    boot(queue_connection=connection)
    actions["a"] = lambda job: job.batch().add([Step("added")])
    first = Bus.batch(Step(text) for text in "ab").then(Step("then"))
    links = [first, Step("c"), Bus.batch([steps("de")]), Bus.batch([]), Bus.batch(steps("fg"))]
    Bus.chain(links).catch(Step("catch")).dispatch()
    work()
    assert seen == ["a", "b", "added", "then", *"cdefg"]
    assert (sorted(batch.done_jobs for batch in Bus.batches()), rows("job_links")) == ([0, 2, 2, 3], 0)


def test_the_batch_exists_only_once_the_chain_has_reached_it(tables, work):
    actions["first"] = lambda job: write_note("settled on the job's own connection")
    around(Bus.batch(steps("ab"))).dispatch()
    assert (Bus.batches(), Queue.size()) == ([], 1)
    work("--once")
    assert ([batch.pending_jobs for batch in Bus.batches()], Queue.size()) == ([2], 2)


def test_a_failure_is_caught_once_and_the_retry_resumes_the_chain(app, work):
    broken.update("ab")
    around(Bus.batch([Bus.chain(steps("ax")).catch(Step("inner")), *steps("bc")])).dispatch()
    work()
    assert seen == ["first", "inner", ("ValueError", "Link"), "catch"]
    seen.clear()
    broken.clear()
    [batch] = Bus.batches()
    failed_jobs().retry_batch(batch.id)
    work()
    batch.add(Step("added"))
    work()
    assert (seen, rows("job_links")) == ([*"abcx", "last", "added"], 0)


def test_with_allowed_failures_the_chain_goes_on_once(app, work):
    broken.add("a")
    around(Bus.batch(steps("ab")).allow_failures()).dispatch()
    work()
    broken.clear()
    failed_jobs().retry()
    work()
    assert seen == ["first", "b", "last", "a"]


@pytest.mark.parametrize("connection", ["database", "sync"])
def test_cancelling_the_batch_stops_the_chain_and_is_caught(boot, work, connection):
    boot(queue_connection=connection)
    actions["a"] = lambda job: job.batch().cancel()
    around(Bus.batch(steps("ab"))).dispatch()
    work()
    assert (seen, ends(Bus.batches()[0])) == (["first", "a", ("JobCancelledError", "Link"), "catch"], (1, 0, 1))
    assert left_after_pruning() == 0


@pytest.mark.parametrize("reached", [True, False])
def test_clearing_ends_the_chain_without_catch(app, work, reached):
    around(Bus.batch(steps("ab"))).dispatch()
    if reached:
        work("--once")
    Queue.clear()
    work()
    assert (seen, rows("job_links")) == (["first"] * reached, 0)


def test_the_chains_queue_and_delay_reach_the_batch(app, work):
    actions["a"] = lambda job: job.batch().add(Step("added"))
    mail = Step("mail")
    mail.queue = "mail"
    Bus.chain([Bus.batch([Step("a"), mail]).catch(Step("catch"))]).dispatch(queue="slow")
    work("--queue=slow")
    assert (seen, Queue.size("mail")) == (["a", "added"], 1)
    for links in ([Bus.batch(steps("b"))], [Bus.batch([]), Step("b")], [Bus.batch([]).before(Step("b"))]):
        assert Queue.find(Bus.chain(links).dispatch(delay=600)).state == "delayed"


def test_a_batch_of_duplicates_and_many_empty_ones_are_passed(app, work):
    UniqueStep("u").dispatch(delay=600)
    Bus.chain([Bus.batch([UniqueStep("u")]), *(Bus.batch([]) for _ in range(350)), Step("last")]).dispatch()
    work()
    assert seen == ["last"]


def test_a_running_link_adds_batches(app, work):
    actions["a"] = lambda job: (
        job.append_to_chain(Bus.batch(steps("fg"))),
        job.prepend_to_chain(Bus.batch([steps("bc")])),
    )
    Bus.chain(steps("ade")).dispatch()
    work()
    assert seen == [*"abcdefg"]


@pytest.mark.only("sqlite")
def test_a_member_cannot_add_a_batch_to_its_chain(sync):
    actions["a"] = lambda job: job.append_to_chain(Bus.batch([]))
    with pytest.raises(DispatchError, match="nest no deeper"):
        Bus.batch(steps("a")).dispatch()


def test_a_corrupt_member_fails_its_batch(app, work, sql):
    around(Bus.batch([Step("corrupt"), Step("b")])).dispatch()
    sql(text("UPDATE job_links SET job = '{' WHERE job LIKE '%corrupt%'"))
    work()
    assert (seen[-1], ends(Bus.batches()[0])) == ("catch", (0, 1, 1))


def test_a_chain_that_begins_with_a_batch_is_rolled_back_whole(tables):
    with pytest.raises(KeyError), DB.transaction():
        Bus.chain([Bus.batch(steps("ab")), Step("c")]).dispatch()
        raise KeyError
    assert rows("jobs") == rows("job_links") == rows("job_batches") == 0


@pytest.mark.only("sqlite")
def test_fakes_know_a_batch_in_a_chain(app):
    with Bus.fake() as bus, Queue.fake() as queue:
        Bus.chain([Bus.batch(iter([Step("a"), None, steps("bc")])).name("n"), Step("d")]).dispatch(queue="slow")
        Bus.chain([Step("e"), Bus.batch(iter(steps("f")))]).dispatch()
        with pytest.raises(DispatchError, match="is a class"):
            Bus.chain([Step("g"), Bus.batch([Step])]).dispatch()
    for batch in (Bus.batch([Step("a"), [Step, Step]]).name("n"), steps("abc"), lambda batch: batch.name == "n"):
        bus.assert_chained([batch, Step("d")])
    for other in (Bus.batch(steps("abc")).name("other"), steps("ab"), Step, lambda batch: batch.name == "other"):
        with pytest.raises(AssertionError, match="expected chain"):
            bus.assert_chained([other, Step("d")])
    bus.assert_chained([Step("e"), Bus.batch(steps("f"))])
    bus.assert_batch_count(1)
    assert (queue.pushed(Step), rows("jobs")) == (steps("abe"), 0)
    queue.assert_pushed_on("slow", Step("b"))
    queue.assert_pushed_with_chain(Step("e"), [steps("f")])
