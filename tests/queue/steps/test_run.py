import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from sqlalchemy import event, select, text
from sqlalchemy.ext.asyncio import AsyncSession

from artisan_py import (
    DB,
    INJECTED,
    Dispatchable,
    DispatchError,
    Event,
    Job,
    Queue,
    ShouldBeEncrypted,
    ShouldDispatchAfterCommit,
    ShouldQueue,
    StepError,
    Steps,
    job,
)
from artisan_py.queue.encryption import generate_key
from artisan_py.queue.steps import stretch
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.steps.journal import Journal
from artisan_py.worker.running.slot_run import current_run
from tests.queue.steps.jobs import (
    AsyncScripted,
    Double,
    Paid,
    Scripted,
    broken,
    do,
    error_of,
    scripted,
    seen,
    start,
    write,
)
from tests.support.models import Note, titles
from tests.support.waiting import in_another_thread

pytestmark = pytest.mark.usefixtures("tables")


class TwoTries(Scripted):
    tries = 2


class Secret(Scripted, ShouldBeEncrypted):
    pass


@dataclass
class Shipped(Dispatchable):
    order: int


class Committed(Dispatchable, ShouldDispatchAfterCommit):
    pass


class AskForReview(ShouldQueue):
    def handle(self, event: Shipped, steps: Steps):
        steps.run("thank", do, f"thanks for {event.order}")
        steps.sleep("a while", 600)
        steps.run("ask", do, "review")


@job
def remind(name: str, steps: Steps = INJECTED):
    steps.run("first", do, name)
    steps.sleep("a while", 600)
    return steps.run("second", do, f"{name} again")


def test_a_retry_resumes_after_the_last_finished_step(work, artisan):
    def script(steps, job):
        values = steps.run("values", lambda: do((Decimal("1.5"), datetime(2030, 1, 1, tzinfo=UTC))))
        note = steps.run("note", write, "one")
        steps.run("last", do, "last")
        seen.append((values, note.title, note in DB.session()))

    broken.add("last")
    job_id = start(script)
    work()
    assert error_of(job_id) == "ValueError: last is broken"
    broken.clear()
    artisan(f"queue:retry {job_id}")
    work()
    values = (Decimal("1.5"), datetime(2030, 1, 1, tzinfo=UTC))
    assert seen == [values, "last", (values, "one", True)]
    assert titles() == ["one"]


def test_a_fresh_retry_starts_over(work, artisan):
    def script(steps, job):
        return [steps.run(name, do, name) for name in "ab"]

    broken.add("b")
    job_id = start(script)
    work()
    broken.clear()
    artisan(f"queue:retry {job_id} --fresh")
    work()
    assert seen == ["a", "a", "b"]


def test_steps_are_known_by_name_so_code_may_change_around_them(work, travel):
    names = ["a", "b"]

    def script(steps, job):
        results = [steps.run(name, do, name) for name in names]
        steps.sleep("deploy", 1000)
        seen.append(results)

    start(script)
    work()
    names[:] = ["new", "b"]
    travel(1000)
    work()
    assert seen == ["a", "b", "new", ["new", "b"]]


@pytest.mark.parametrize("writes", [False, True])
def test_a_step_commits_its_writes_and_dispatches_before_the_next_begins(work, committed, writes):
    def first():
        Double(1).dispatch()
        if writes:
            write("one")
            Double(2).dispatch()

    def look():
        queries = ("SELECT title FROM notes", "SELECT count(*) FROM jobs", "SELECT name FROM job_steps")
        seen.append(in_another_thread(lambda: list(map(committed, queries))))

    def script(steps, job):
        steps.run("first", first)
        steps.run("look", look)

    start(script)
    work()
    assert seen == ([[["one"], [3], ["first"]], 1, 2] if writes else [[[], [2], ["first"]], 1])


def test_a_step_that_raises_is_rolled_back_though_caught_and_may_be_tried_again(work):
    def attempt(number):
        Double(number).dispatch()
        write(f"try {number}")
        DB.session().flush()
        Double(10 * number).dispatch()
        do(f"try {number}")

    def script(steps, job):
        for number in (1, 2):
            with suppress(ValueError):
                steps.run("flaky", attempt, number)

    broken.add("try 1")
    start(script)
    work()
    assert (titles(), seen) == (["try 2"], ["try 2", 2, 20])


@pytest.mark.parametrize("writes", [False, True])
def test_a_step_of_a_job_that_is_no_longer_its_workers_leaves_nothing(work, committed, writes):
    def lose_it():
        in_another_thread(Queue.clear)
        Double(1).dispatch()
        if writes:
            write("late")

    start(lambda steps, job: (steps.run("late", lose_it), do("went on")))
    work()
    assert (titles(), seen, committed("SELECT name FROM job_steps")) == ([], [], [])


def test_a_step_whose_commit_got_through_unheard_is_not_repeated(work, monkeypatch):
    def unheard(*arguments):
        monkeypatch.undo()
        JobStore.change(*arguments)
        raise ConnectionError

    def script(steps, job):
        monkeypatch.setattr(JobStore, "change", unheard)
        with suppress(ConnectionError):
            steps.run("once", do, "once")
        seen.append([steps.run("once", do, "twice")])

    start(script)
    work()
    assert seen == ["once", ["once"]]


@pytest.mark.parametrize("writes", [False, True])
def test_what_a_listener_dispatches_after_a_steps_commit_is_not_left_pending(work, writes):
    def step():
        if writes:
            write("one")
        Committed().dispatch()

    Event.listen(Committed, lambda event: Double(1).dispatch())
    start(lambda steps, job: (steps.run("one", step), steps.run("two", do, "two")))
    work()
    assert seen == ["two", 1]


def test_a_new_step_resets_the_counts_of_tries_and_crashes(work, sql, committed):
    def flaky(number):
        if number not in seen:
            raise ValueError(do(number))

    def script(steps, job):
        for number in range(4):
            steps.run(f"step {number}", flaky, number)
        seen.append(committed("SELECT crashes FROM jobs"))

    start(script, TwoTries)
    sql(text("UPDATE jobs SET crashes = 1"))
    work()
    assert seen == [0, 1, 2, 3, [0]]


def test_a_step_that_is_only_replayed_resets_nothing(work):
    broken.add("b")
    job_id = start(lambda steps, job: [steps.run(name, do, name) for name in "ab"], TwoTries)
    work()
    assert (Queue.find(job_id).state, Queue.find(job_id).attempts) == ("failed", 2)


def test_a_job_that_is_cancelled_begins_no_further_step(work):
    def cancel(job_id):
        current_run.get().slot.cancel(job_id)

    job_id = start(lambda steps, job: (steps.run("cancel", cancel, job.job_id), steps.run("next", do, "next")))
    work()
    assert (seen, Queue.find(job_id).state) == ([], "cancelled")


def test_a_worker_for_one_job_does_all_of_its_steps(work):
    start(lambda steps, job: [steps.run(name, do, name) for name in "abc"])
    work("--max-jobs=1")
    assert seen == ["a", "b", "c"]


def test_async_steps_take_turns(work, travel):
    async def slow(name):
        seen.append(f"{name} starts")
        write(name)
        await asyncio.sleep(0.01)
        seen.append(f"{name} ends")
        return name

    async def script(steps, job):
        both = await asyncio.gather(steps.arun("a", slow, "a"), steps.arun("b", slow, "b"))
        await steps.asleep("nap", 500)
        seen.append([*both, await steps.agather("all", [Double(2)]), await steps.await_for(Paid, 1)])

    start(script, AsyncScripted)
    work()
    travel(500)
    Paid(1).dispatch()
    work()
    assert seen == ["a starts", "a ends", "b starts", "b ends", 2, ["a", "b", [4], Paid(1)]]
    assert titles() == ["a", "b"]


def test_a_plain_job_may_run_an_async_function(work):
    start(lambda steps, job: seen.append(steps.run("nap", asyncio.sleep, 0, "woken")))
    work()
    assert seen == ["woken"]


def test_listeners_and_functions_have_steps(work, travel):
    Event.listen(AskForReview)
    Shipped(7).dispatch()
    remind.dispatch("Ada")
    work()
    travel(600)
    work()
    assert seen == ["thanks for 7", "Ada", "review", "Ada again"]


def test_an_encrypted_jobs_steps_show_nothing(boot, work, committed):
    def script(steps, job):
        seen.append([steps.run("card", str, 4711), steps.gather("all", [Double(4711)]), steps.wait_for(Paid, 4711)])

    boot(app_key=generate_key())
    start(script, Secret)
    work()
    stored = committed("SELECT name || coalesce(result, '') || coalesce(awaits, '') FROM job_steps")
    assert len(stored) == 3
    assert not [row for row in stored if any(secret in row for secret in ('"4711', "(4711", "[9422"))]
    Paid(4711).dispatch()
    work()
    assert seen == [4711, ["4711", [9422], Paid(4711)]]


def test_a_step_is_one_commit_and_stored_steps_are_read_once_if_there_are_any(app, work, travel, monkeypatch):
    reads, changes, read, change = [], [], Journal.read, JobStore.change
    monkeypatch.setattr(Journal, "read", lambda *arguments: reads.append(1) or read(*arguments))

    def script(steps, job):
        with monkeypatch.context() as patch:
            patch.setattr(JobStore, "change", lambda *arguments: changes.append(1) or change(*arguments))
            for number in range(10):
                steps.run(f"step {number}", int)
            event.listen(DB.session(), "after_commit", lambda session: changes.append("session"))
            steps.run("write", write, "one")
        steps.sleep("nap", 500)

    start(script)
    work()
    assert (reads, changes) == ([], [1] * 10 + ["session"])
    travel(500)
    work()
    assert (reads, changes.count(1), Queue.size()) == ([1], 10, 0)


def nested(steps, job):
    steps.run("outer", steps.run, "inner", int)


def commits(steps, job):
    steps.run("commits", lambda: (write("one"), DB.session().commit()))


def in_a_block(steps, job):
    with DB.transaction():
        steps.run("inside", write, "one")


def flushed(steps, job):
    DB.session().execute(text("INSERT INTO notes (title, views) VALUES ('one', 0)"))
    steps.sleep("nap", 1)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (lambda steps, job: [steps.run("same", int) for _ in "ab"], "used the name [same] for two steps"),
        (lambda steps, job: [steps.wait_for(Paid, 1, timeout=0) for _ in "ab"], "[Paid(1)] for two steps. Give"),
        (lambda steps, job: steps.run("open", lambda: (write("one"), object())), "[open] is rolled back"),
        (lambda steps, job: (write("one"), steps.run("next", int)), "written outside a step, before the step [next]"),
        (flushed, "written outside a step, before the step [nap]"),
        (lambda steps, job: (Double(1).dispatch(), steps.run("next", int)), "dispatched outside a step"),
        (lambda steps, job: steps.wait_for(Shipped, 1), "ShouldWakeJobs among its bases, and Shipped is none"),
        (lambda steps, job: steps.wait_for(Paid, None), "id of the Paid to wait for must be"),
        (lambda steps, job: steps.run("called", int()), "takes a function and then its arguments"),  # noqa: UP018
        (lambda steps, job: steps.run("a\nb", int), "printable characters"),
        (lambda steps, job: steps.run(7, int), "A step's name is text"),
        (lambda steps, job: steps.run("link", job.append_to_chain, Double(1)), "[link] adds to the chain"),
        (lambda steps, job: [steps.run(f"step {n}", int) for n in range(4)], "[step 3] is one too many"),
        (nested, "[inner] is inside the step [outer]"),
        (commits, "[commits] commits the job's session"),
        (in_a_block, "[inside] commits by itself"),
    ],
)
def test_bad_use_fails_the_job_at_once_and_by_name(work, monkeypatch, script, message):
    monkeypatch.setattr(stretch, "MOST_STEPS", 3)
    job_id = start(script, TwoTries)
    work()
    assert error_of(job_id).startswith("StepError: ")
    assert message in error_of(job_id)
    assert (Queue.find(job_id).attempts, titles(), seen) == (1, [], [])


def test_reads_between_steps_and_writes_after_the_last_are_fine(work):
    def script(steps, job):
        steps.run("one", write, "one")
        count = len(DB.session().scalars(select(Note)).all())
        job.progress(1, 2)
        steps.run("two", write, f"after {count}")
        write("end")

    start(script)
    work()
    assert titles() == ["one", "after 1", "end"]


def test_under_dispatch_sync_run_works_and_a_suspension_is_refused(work, committed):
    def script(steps, job):
        steps.run("one", lambda: (write("one"), Double(1).dispatch()))
        with suppress(ValueError):
            steps.run("two", lambda: (write("two"), Double(2).dispatch(), do("broken")))
        steps.run("three", Double(3).dispatch)
        steps.sleep("nap", 500)

    broken.add("broken")
    with pytest.raises(StepError, match=r"\[nap\] would suspend Scripted, but that runs synchronously"):
        scripted(script).dispatch_sync()
    work()
    assert (titles(), seen, committed("SELECT name FROM job_steps")) == (["one"], [1, 3], [])


@pytest.mark.parametrize("commits", [False, True])
def test_synchronous_steps_share_their_callers_fate(commits):
    def script(steps, job):
        return [steps.run(name, write, name).title for name in "ab"]

    with suppress(KeyError), DB.transaction() as session:
        session.add(Note(title="caller"))
        assert scripted(script).dispatch_sync() == ["a", "b"]
        if not commits:
            raise KeyError
    assert titles() == (["caller", "a", "b"] if commits else [])


def test_a_handle_that_is_called_directly_runs_its_steps_and_cannot_suspend():
    with pytest.raises(StepError, match="isolated_queue"):
        remind("Ada")
    assert seen == ["Ada"]


class OwnSession(AsyncSession):
    pass


class Undemanding(Job):
    async def handle(self, steps: Steps | None = None, session: OwnSession | None = None):
        seen.append((type(steps), type(session)))


def test_steps_and_sessions_are_injected_though_they_have_a_default(work):
    Queue.bulk([Undemanding(), Undemanding()])
    work()
    assert seen == [(Steps, OwnSession)] * 2


@pytest.mark.parametrize("hint", [Steps, Steps | None, "Steps | None"])
def test_a_function_whose_steps_would_not_be_injected_is_refused(hint):
    def export(steps=None): ...

    export.__annotations__["steps"] = hint
    with pytest.raises(DispatchError, match="Write `steps: Steps = INJECTED`"):
        job(export)
