"""What a batch has stored may be corrupt. That fails none of its members."""

import pytest
from sqlalchemy import text

from artisan_py import Bus
from tests.queue.flows.jobs import Step, counts, seen, steps, with_callbacks


@pytest.mark.parametrize("stored", ["{", '{"total": "3"}'])
def test_a_corrupt_addition_is_counted_again(app, work, sql, stored):
    batch = with_callbacks(Bus.batch(steps("a"))).dispatch()
    batch.add([Step("b"), steps("cd")])
    sql(text("UPDATE job_links SET job = :job WHERE chain_id = :id"), {"job": stored, "id": batch.id})
    assert (batch.fresh().total_jobs, batch.fresh().finished) == (1, False)
    work()
    assert (seen, counts(batch)) == ([*"abcd", "then", "finally"], (4, 0, 0))


@pytest.mark.parametrize("stored", ["{", "", "[]", '{"callbacks": {"then": 1}}'])
def test_corrupt_options_fail_in_place_of_the_callbacks(app, work, sql, committed, stored):
    batch = with_callbacks(Bus.batch(steps("ab")).before(Step("before"))).dispatch()
    sql(text("UPDATE job_batches SET options = :options"), {"options": stored})
    work()
    assert (seen, counts(batch), batch.fresh().finished) == (["before", "a", "b"], (2, 0, 0), True)
    assert committed("SELECT payload FROM failed_jobs") == [stored]
