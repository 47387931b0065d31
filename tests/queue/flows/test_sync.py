import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from artisan_py import Bus, DispatchError
from tests.queue.flows.jobs import Step, actions, broken, counts, rows, seen, steps, with_callbacks

pytestmark = pytest.mark.only("sqlite")


def test_a_chain_runs_at_once_with_the_links_it_adds(sync):
    actions["a"] = lambda job: (job.append_to_chain(Step("last")), job.prepend_to_chain(Step("next")))
    Bus.chain(steps("ab")).catch(Step("catch")).dispatch()
    assert (seen, rows("jobs")) == (["a", "next", "b", "last"], 0)


def test_a_links_error_reaches_the_caller_after_catch(sync):
    broken.add("b")
    actions["catch"] = lambda job: seen.append(job.caught().message)
    with pytest.raises(ValueError, match="b is broken"):
        Bus.chain(steps("abc")).catch(Step("catch")).dispatch()
    assert seen == ["a", "b is broken", "catch"]


def test_a_batch_runs_at_once_with_the_members_it_adds(sync):
    actions["a"] = lambda job: job.batch().add([Step("d")])
    actions["then"] = lambda job: seen.append(job.batch().progress)
    batch = with_callbacks(Bus.batch([Step("a"), steps("bc")])).dispatch()
    assert (seen, counts(batch), batch.finished) == ([*"abcd", 100, "then", "finally"], (4, 0, 0), True)
    assert (Bus.batches(), rows("job_batches")) == ([batch], 0)


def test_a_members_error_reaches_the_caller_after_the_callbacks(sync):
    broken.add("a")
    with pytest.raises(ValueError, match="a is broken"):
        with_callbacks(Bus.batch(steps("ab"))).dispatch()
    assert seen == ["catch", "finally"]


def test_an_allowed_failure_is_logged(sync, caplog):
    broken.add("a")
    batch = with_callbacks(Bus.batch([steps("ab"), Step("c")]).allow_failures()).dispatch()
    assert (seen, counts(batch), "a is broken" in caplog.text) == (["catch", "c", "finally"], (3, 0, 1), True)


def test_empty_and_cancelled_batches_finish(sync):
    actions["a"] = lambda job: job.batch().cancel()
    assert with_callbacks(Bus.batch([])).dispatch().finished
    assert with_callbacks(Bus.batch(steps("ab"))).dispatch().cancelled
    assert seen == ["then", "finally", "a", "finally"]


def test_a_link_added_outside_a_chain_is_refused_and_not_lost(app):
    actions["a"] = lambda job: job.append_to_chain(Step("b"))
    with pytest.raises(DispatchError, match="no chain to add to"):
        Step("a").dispatch_sync()


def test_threads_that_dispatch_the_first_flows_at_once_share_one_store(sync):
    together = threading.Barrier(8)

    def dispatch(number):
        together.wait()
        return Bus.batch([steps([f"{number}a", f"{number}b"])]).dispatch()

    with ThreadPoolExecutor(8) as threads:
        batches = list(threads.map(dispatch, range(8)))
    assert sorted(seen) == [f"{number}{link}" for number in range(8) for link in "ab"]
    assert [counts(batch) for batch in batches] == [(2, 0, 0)] * 8
