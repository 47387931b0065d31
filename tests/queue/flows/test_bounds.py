"""No statement changes more than a chunk of rows, however large the chain or batch."""

import itertools

import pytest
from sqlalchemy import event, text

from artisan_py import Bus, Queue
from artisan_py.storage import chunks
from tests.queue.flows.jobs import (
    KeyedStep,
    Step,
    actions,
    broken,
    ends,
    failed_jobs,
    left_after_pruning,
    rows,
    seen,
    steps,
)
from tests.support.waiting import wait_until

CHUNK = 4
MANY = [str(number) for number in range(5 * CHUNK + 1)]
COUNTING = """
    CREATE TABLE changes (rows bigint);
    CREATE FUNCTION count_changes() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN INSERT INTO changes SELECT count(*) FROM changed; RETURN NULL; END';
"""


@pytest.fixture
def watch(app, dialect, sql, monkeypatch):
    """`watch()` starts counting, and gives a function that answers with the most rows that one statement changed."""
    monkeypatch.setattr(chunks, "ROWS", CHUNK)

    def on_postgres():
        sql(text(COUNTING))
        for table, action in itertools.product(("jobs", "job_links", "skipped_jobs"), ("INSERT", "UPDATE", "DELETE")):
            trigger = f"AFTER {action} ON {table} REFERENCING {'OLD' if action == 'DELETE' else 'NEW'} TABLE AS changed"
            sql(text(f"CREATE TRIGGER on_{action} {trigger} EXECUTE FUNCTION count_changes()"))
        return lambda: sql(text("SELECT max(rows) FROM changes"))[0][0]

    def on_sqlite():
        totals = []

        def trace(connection, _):
            totals.append(own := [])
            connection.set_trace_callback(lambda _: own.append(connection.total_changes))

        app.database.engine.dispose()
        event.listen(app.database.engine, "connect", trace)
        return lambda: max(after - before for own in totals for before, after in itertools.pairwise(own))

    return on_postgres if dialect == "postgres" else on_sqlite


@pytest.mark.parametrize("by", ["hand", "a failure"])
def test_cancelling_retrying_and_pruning_a_batch(watch, work, by):
    broken.update(["first"] if by == "a failure" else [])
    batch = Bus.batch([Step("first")]).finally_(Step("finally")).dispatch()
    batch.add([steps([text, "link"]) for text in MANY], delay=600).add([steps(MANY)])
    most = watch()
    if by == "hand":
        batch.cancel()
    work()
    total = 1 + 3 * len(MANY)
    assert (seen, sum(ends(batch)), rows("jobs")) == (["finally"], total, 0)
    failed_jobs().retry_batch(batch.id)
    assert batch.fresh().pending_jobs == total
    batch.cancel()
    work()
    assert (left_after_pruning(), most()) == (0, CHUNK)


def test_members_that_wait_for_a_key_leave_a_batch_that_a_failure_cancelled(app, work, monkeypatch):
    def hold_the_key(job):
        wait_until(lambda: Queue.find(job.job_id + len(MANY)).state == "waiting")
        batch.add(Step("broken"), detached=True)
        wait_until(lambda: "finally" in seen, timeout=20)

    monkeypatch.setattr(chunks, "ROWS", CHUNK)
    broken.add("broken")
    actions["holder"] = hold_the_key
    KeyedStep.dispatch("holder")
    batch = Bus.batch(map(KeyedStep, MANY)).finally_(Step("finally")).dispatch()
    work("--concurrency=2")
    assert (seen, ends(batch)) == (["finally", "holder"], (0, 1, len(MANY)))


def test_a_batch_that_is_pruned_before_all_its_members_are_marked_runs_none(watch, work):
    broken.add("first")
    Bus.batch(steps(["first", *MANY])).dispatch()
    work("--once")
    most = watch()
    assert failed_jobs().prune_batches(600, cancelled=0) == 1
    work()
    assert (seen, rows("skipped_jobs"), most()) == ([], 0, CHUNK)


@pytest.mark.parametrize("how", ["clear", "forget"])
def test_ending_long_chains_and_short_ones(watch, work, how):
    broken.add("first")
    for length in (len(MANY), 3, 3):
        Bus.chain(steps(["first", *MANY[:length]])).dispatch()
    most = watch()
    if how == "forget":
        work()
    assert (Queue.clear() if how == "clear" else failed_jobs().forget()) == 3
    assert (rows("job_links"), most()) == (0, CHUNK)


def test_reaching_a_large_batch_in_a_chain(watch, work):
    batch = Bus.batch(steps([text, "link"]) for text in MANY).before(Step("before"))
    Bus.chain([Step("first"), batch, Step("last")]).dispatch()
    most = watch()
    work()
    assert (seen, rows("job_links")) == (["first", "before", *MANY, *["link"] * len(MANY), "last"], 0)
    assert most() == CHUNK


def test_taking_over_many_additions(watch, work):
    batch = Bus.batch([]).dispatch()
    for job in steps(MANY):
        batch.add(job)
    most = watch()
    work()
    assert (ends(batch), batch.fresh().finished, most()) == ((len(MANY), 0, 0), True, CHUNK)


@pytest.mark.only("sqlite")
def test_a_batch_that_runs_synchronously_skips_all_its_chunks(sync, monkeypatch):
    monkeypatch.setattr(chunks, "ROWS", CHUNK)
    broken.add("first")
    with pytest.raises(ValueError, match="first"):
        Bus.batch(steps(["first", *MANY])).finally_(Step("finally")).dispatch()
    assert (seen, ends(Bus.batches()[0])) == (["finally"], (0, 1, len(MANY)))
