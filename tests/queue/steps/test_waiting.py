import asyncio
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from http import HTTPStatus
from uuid import UUID

import pytest
from pydantic import BaseModel
from sqlalchemy import insert, text
from sqlalchemy.orm import Session

from artisan_py import (
    DB,
    Bus,
    DispatchError,
    Event,
    JobReleased,
    Queue,
    ShouldBeUnique,
    ShouldDispatchAfterCommit,
    ShouldWakeJobs,
    WithoutOverlapping,
)
from artisan_py.orm.caller import tracking
from artisan_py.storage.steps.waking import Waking
from tests.queue.steps.jobs import (
    DAY,
    AsyncScripted,
    Paid,
    PaidInCash,
    Ping,
    Scripted,
    broken,
    do,
    error_of,
    scripted,
    seen,
    start,
    write,
)
from tests.storage.test_plans import Effort
from tests.support.models import Note, titles
from tests.support.waiting import in_another_thread

pytestmark = pytest.mark.usefixtures("tables")


class Unique(Scripted, ShouldBeUnique):
    pass


class Keyed(Scripted):
    def middleware(self):
        return [WithoutOverlapping("key")]


class Hurried(Scripted):
    retry_until = 6000
    backoff = 4000


class LatePaid(Paid, ShouldDispatchAfterCommit):
    pass


class Validated(BaseModel, ShouldWakeJobs):
    order: int

    def wake_id(self):
        return self.order


def waits(steps, job):
    seen.append(steps.wait_for(Paid, 1))


def waits_a_day(steps, job):
    seen.append(steps.wait_for(Paid, 1, timeout=timedelta(days=1)))


@pytest.mark.parametrize("duration", [DAY, timedelta(days=1), "datetime"])
def test_a_sleeping_job_is_counted_and_costs_no_try(work, travel, committed, duration):
    length = datetime.now(UTC) + timedelta(days=1) if duration == "datetime" else duration
    job_id = start(lambda steps, job: (steps.run("a", do, "a"), steps.sleep("nap", length), do("b")))
    assert "suspended at [nap]" in work()
    travel(DAY - 600)
    work()
    assert (seen, Queue.size(), Queue.find(job_id).state) == (["a"], 1, "delayed")
    assert committed("SELECT exceptions FROM jobs WHERE worker_id IS NULL") == [0]
    travel(600)
    work()
    assert (seen, Queue.size()) == (["a", "b"], 0)


@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_no_except_clause_swallows_a_suspension(work, travel, caught):
    def script(steps, job):
        with suppress(caught):
            steps.sleep("nap", 500)
        write("end")

    start(script)
    work()
    assert (titles(), Queue.size()) == ([], 1)
    travel(500)
    work()
    assert titles() == ["end"]


def test_a_suspension_passes_through_a_task_group(work, travel):
    async def script(steps, job):
        async with asyncio.TaskGroup() as group:
            group.create_task(steps.asleep("nap", 500))
            group.create_task(steps.arun("other", do, "other"))
        do("end")

    start(script, AsyncScripted)
    assert "suspended at [nap]" in work()
    travel(500)
    work()
    assert seen == ["other", "end"]


def test_an_event_wakes_every_job_that_waits_for_it_and_no_other(work):
    start(waits)
    start(waits)
    other = start(lambda steps, job: steps.wait_for(Paid, 2))
    work()
    assert Paid(1, 50).dispatch() == []
    work()
    assert (seen, Queue.find(other).attempts) == ([Paid(1, 50)] * 2, 1)


def test_each_wait_gives_the_oldest_event_that_the_job_has_not_had(work):
    def script(steps, job):
        seen.append([steps.wait_for(Paid, 1, name=f"part {part}").amount for part in range(3)])

    Paid(1, 10).dispatch()
    Paid(1, 20).dispatch()
    start(script)
    work()
    assert seen == []
    Paid(1, 30).dispatch()
    work()
    assert seen == [[10, 20, 30]]


def test_an_event_reaches_a_wait_for_its_base_but_only_once(work):
    start(lambda steps, job: seen.extend([steps.wait_for(Paid, 1), steps.wait_for(PaidInCash, 1, timeout=0)]))
    work()
    PaidInCash(1).dispatch()
    work()
    assert seen == [PaidInCash(1), None]


@pytest.mark.parametrize(
    ("given", "awaited"),
    [
        pytest.param("7", 7, id="number"),
        pytest.param(UUID(int=5), str(UUID(int=5)), id="uuid"),
        pytest.param(UUID(int=0xAB), str(UUID(int=0xAB)).upper(), id="upper-case uuid"),
        pytest.param(UUID(int=0xAB).hex.upper(), UUID(int=0xAB), id="uuid without hyphens"),
        pytest.param((Decimal("7.00"), Decimal("1.50"), HTTPStatus.OK), ("7", 1.5, "200"), id="decimals and enum"),
        pytest.param(("eu", 7), ("eu", "7"), id="tuple"),
        pytest.param("a\x00\n" * 200, "a\x00\n" * 200, id="odd text"),
    ],
)
def test_an_id_may_be_spelt_either_way(work, given, awaited):
    start(lambda steps, job: seen.append(steps.wait_for(Paid, awaited)))
    work()
    Paid(given).dispatch()
    work()
    assert seen == [Paid(given)]


def test_an_event_without_a_usable_id_is_refused(app):
    class Nameless(ShouldWakeJobs):
        pass

    with pytest.raises(DispatchError, match=r"Paid\.wake_id must be a number"):
        Paid(None).dispatch()
    with pytest.raises(DispatchError, match="Nameless has ShouldWakeJobs, so it needs a `wake_id` method"):
        Event.dispatch(Nameless())


def test_the_marker_is_refused_on_a_job():
    with pytest.raises(DispatchError, match="ShouldWakeJobs does nothing on Waiter"):
        type("Waiter", (Scripted, ShouldWakeJobs), {})


def test_a_pydantic_model_may_be_the_event(work):
    start(lambda steps, job: seen.append(steps.wait_for(Validated, 1).model_dump()))
    Event.dispatch(Validated(order=1))
    work()
    assert seen == [{"order": 1}]


def test_a_timeout_is_the_steps_result_whatever_comes_later(work, travel):
    def script(steps, job):
        payment = steps.wait_for(Paid, 1, timeout=DAY)
        steps.sleep("nap", 1000)
        seen.append(payment)

    start(script)
    work()
    travel(DAY)
    work()
    Paid(1).dispatch()
    assert "RUNNING" not in work()
    travel(1000)
    work()
    assert seen == [None]


@pytest.mark.parametrize("kind", [Paid, LatePaid])
def test_an_event_that_is_rolled_back_wakes_nobody(work, committed, kind):
    start(waits)
    work()
    with suppress(KeyError), DB.transaction():
        kind(1, 10).dispatch()
        raise KeyError
    with DB.transaction() as session:
        session.add(Note())
        with suppress(KeyError), DB.transaction():
            kind(1, 20).dispatch()
            raise KeyError
    assert "RUNNING" not in work()
    assert committed("SELECT payload FROM wake_events") == []


@pytest.mark.parametrize("kind", [Paid, LatePaid])
def test_an_event_is_stored_in_its_dispatchers_transaction(own_engine, committed, kind):
    with Session(own_engine) as session:
        session.execute(insert(Note))
        kind(1).dispatch()
        assert session.scalar(text("SELECT count(DISTINCT token) FROM wake_events")) == 1
        assert committed("SELECT token FROM wake_events") == []
        session.commit()
    assert committed("SELECT count(DISTINCT token) FROM wake_events") == [1]


def test_a_jobs_event_goes_with_its_outcome_or_its_step(work):
    def pays(steps, job):
        Paid(1, len(broken)).dispatch()
        do("pays")

    def pays_in_a_step(steps, job):
        steps.run("pay", Paid(2).dispatch)
        seen.append(steps.wait_for(Paid, 2))

    broken.add("pays")
    start(waits)
    start(pays)
    work()
    broken.clear()
    start(pays)
    work()
    start(pays_in_a_step)
    work()
    assert seen == ["pays", Paid(1, 0), Paid(2)]


@pytest.mark.parametrize("writes", [False, True])
def test_an_event_from_a_request_follows_that_requests_session(work, own_engine, writes):
    def view():
        tracking.enter_request()
        with Session(own_engine) as session:
            session.get(Note, 1)
            Paid(1).dispatch()
            if writes:
                session.execute(insert(Note))

    start(waits)
    work()
    in_another_thread(view)
    work()
    assert seen == ([] if writes else [Paid(1)])


def test_an_event_that_commits_between_the_look_and_the_suspension_is_not_missed(work):
    def script(steps, job):
        try:
            seen.append(steps.wait_for(Paid, 1))
        finally:
            if not seen:
                in_another_thread(Paid(1).dispatch)

    start(script)
    work()
    assert seen == [Paid(1)]


@pytest.mark.only("postgres")
@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_an_event_whose_transaction_spans_the_suspension_is_not_missed_and_holds_nobody_up(work, own_engine, level):
    job_id = start(waits)
    with Session(own_engine.execution_options(isolation_level=level)) as session:
        Paid(1).dispatch(session=session)
        assert "suspended at" in in_another_thread(work)
        session.commit()
    assert Queue.find(job_id).state == "ready"
    work()
    assert seen == [Paid(1)]


def test_an_event_that_comes_while_the_suspension_is_uncommitted_is_not_missed(app, work, monkeypatch, committed):
    look_back, is_on_its_way, dispatching = Waking.look_back, threading.Event(), []
    monkeypatch.setattr(app.database.backend, "before_waiting", is_on_its_way.set)
    waiting = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"

    def look_back_and_linger(*arguments):
        look_back(*arguments)
        dispatching.append(thread.submit(Paid(1).dispatch))
        while not (is_on_its_way.wait(0.01) or dispatching[0].done()):
            if app.database.backend.spans_hosts and committed(waiting):
                break

    monkeypatch.setattr(Waking, "look_back", look_back_and_linger)
    start(waits)
    with ThreadPoolExecutor(1) as thread:
        work("--max-jobs=1")
        dispatching[0].result()
    work()
    assert seen == [Paid(1)]


def test_no_event_is_missed_among_many_that_race_with_their_waiters(work):
    def script(steps, job):
        paying.append(threads.submit(Paid(job.job_id).dispatch))
        seen.append(steps.wait_for(Paid, job.job_id).order)

    paying, ids = [], [start(script) for _ in range(40)]
    with ThreadPoolExecutor(4) as threads:
        work("--concurrency=4")
        for one in list(paying):
            one.result()
        work()
    assert sorted(seen) == ids


@pytest.mark.only("postgres")
def test_an_event_whose_dispatcher_died_after_the_commit_is_delivered_by_a_worker(work, monkeypatch):
    job_id = start(waits)
    work()
    with monkeypatch.context() as patch:
        patch.setattr(Waking, "deliver", lambda *_: None)
        Paid(1).dispatch()
    assert Queue.find(job_id).state == "delayed"
    work()
    assert seen == [Paid(1)]


def test_events_are_pruned_after_their_time(app, travel, committed):
    Ping(1).dispatch()
    Paid(2).dispatch()
    for seconds, left in ((300, 2), (301, 1), (7 * DAY, 0)):
        travel(seconds)
        app.upkeep()._do_chores()
        assert committed("SELECT count(DISTINCT token) FROM wake_events") == [left]


def test_an_event_outlasts_its_time_only_for_a_job_that_was_waiting(app, work, travel, committed):
    def early(steps, job):
        seen.append(steps.wait_for(Ping, 1))

    def late(steps, job):
        seen.append(steps.wait_for(Ping, 1, timeout=0))

    start(early)
    work()
    Ping(1).dispatch()
    travel(7 * DAY)
    start(late)
    app.upkeep()._do_chores()
    work()
    assert seen == [Ping(1), None]
    app.upkeep()._do_chores()
    assert committed("SELECT token FROM wake_events") == []


def test_a_faked_event_wakes_nobody(work):
    start(waits)
    work()
    with Event.fake():
        Paid(1).dispatch()
        LatePaid(1).dispatch()
    with Queue.fake():
        Paid(1).dispatch()
    assert "RUNNING" not in work()


def test_uniqueness_lasts_through_a_suspension(work):
    start(waits, Unique)
    work()
    assert start(waits, Unique) is None
    Paid(1).dispatch()
    work()
    assert seen == [Paid(1)]
    assert start(waits, Unique) is not None


def test_a_suspended_job_frees_its_key_and_rejoins_the_line_when_woken(work):
    start(lambda steps, job: steps.sleep("long", DAY), Keyed)
    start(waits, Keyed)
    work()

    def passes(steps, job):
        do("passes")

    start(passes, Keyed)
    work()
    Paid(1).dispatch()
    work()
    assert seen == ["passes", Paid(1)]


@pytest.mark.parametrize("is_woken", [False, True])
def test_retry_until_counts_from_the_end_of_each_suspension(work, travel, is_woken):
    def script(steps, job):
        steps.wait_for(Paid, 1, timeout=DAY)
        seen.append("try")
        raise ValueError

    job_id = start(script, Hurried)
    work()
    travel(DAY / 2 if is_woken else DAY)
    if is_woken:
        Paid(1).dispatch()
    work()
    assert Queue.find(job_id).state == "delayed"
    travel(4000)
    work()
    assert (seen, error_of(job_id)) == (["try", "try"], "ValueError: ")


def test_the_retry_until_that_is_shown_is_that_of_the_stretch(app, work, travel):
    def script(steps, job):
        steps.sleep("rest", DAY)
        raise ValueError

    job_id = start(script, Hurried)
    work()
    assert app.monitor.jobs.find(job_id).retry_until is None
    for passing, state in ((DAY, "delayed"), (4000, "failed")):
        travel(passing)
        work()
        job = app.monitor.jobs.find(job_id)
        assert (job.state, job.retry_until - job.created_at) == (state, pytest.approx(DAY + 6000, abs=100))


def test_a_wait_with_no_timeout_is_a_release_without_end(app, work):
    Event.listen(JobReleased, lambda event: seen.append(event.delay))
    start(waits)
    start(waits_a_day)
    work()
    assert sorted(seen) == [pytest.approx(DAY, abs=100), math.inf]


def test_a_chain_waits_for_its_suspended_link(work):
    Bus.chain([scripted(waits), scripted(lambda steps, job: do("next"))]).dispatch()
    work()
    Paid(1).dispatch()
    work()
    assert seen == [Paid(1), "next"]


def test_cancelling_a_batch_ends_its_suspended_members_and_a_retry_resumes_them(work, artisan):
    batch = Bus.batch([scripted(waits), scripted(waits_a_day)]).dispatch()
    work()
    batch.cancel()
    work()
    assert (Queue.size(), batch.fresh().pending_jobs, seen) == (0, 0, [])
    Paid(1).dispatch()
    artisan(f"queue:retry-batch {batch.id}")
    work()
    assert seen == [Paid(1)] * 2


def test_a_suspended_job_can_be_cancelled(work):
    job_id = start(waits)
    work()
    assert Queue.cancel(job_id)
    Paid(1).dispatch()
    work()
    assert (seen, Queue.find(job_id).state) == ([], "cancelled")


def test_waking_one_job_and_idling_read_none_of_the_other_suspended_jobs(app, work, sql):
    others, job_id = 3000, start(waits)
    work()
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 1000 UNION ALL SELECT i + 1 FROM n WHERE i < {1000 + others})"
    copied = "state, available_at, queue, name, payload, options, created_at, waiting_for"
    sql(text(f"INSERT INTO jobs (id, {copied}) {numbers} SELECT i, {copied} FROM jobs, n"))
    copied = "position, name, kind, started_at"
    sql(text(f"INSERT INTO job_steps (job_id, wake_key, {copied}) {numbers} SELECT i, i, {copied} FROM job_steps, n"))
    app.database.engine.dispose()  # Ending the other connections publishes what they have read.
    vars(app.database).pop("_spare")
    effort = app.database.read(Effort)
    before = effort()
    app.queue.store.steps.waking.deliver_leftovers()
    app.queue.store.steps.waking.prune()
    Paid(1).dispatch()
    assert 0 < effort() - before < others / 10
    assert Queue.find(job_id).state == "ready"
