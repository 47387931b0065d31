import asyncio
import base64
import contextvars
from dataclasses import dataclass

import pytest
from sqlalchemy import delete, select

from artisan_py import DB, Bus, Context, DispatchError, Job, PayloadError, Queue, ShouldBeEncrypted, runtime
from artisan_py.monitor import Filter
from tests.queue.flows.jobs import (
    KeyedStep,
    NeedsNote,
    Step,
    UniqueStep,
    actions,
    broken,
    failed_jobs,
    rows,
    seen,
    steps,
    write_note,
)
from tests.support.models import Note, saved, titles


class MailStep(Step):
    queue = "mail"


class Secret(Step, ShouldBeEncrypted):
    tries = 2

    def retry_until(self):
        return 600


def test_links_are_queued_one_at_a_time_and_leave_nothing_behind(app, work):
    first = Bus.chain(steps("abc")).catch(Step("catch")).dispatch()
    Step.dispatch("other")
    assert (Queue.size(), Queue.find(first).state) == (2, "ready")
    work()
    assert (seen, rows("job_links")) == (["a", "other", "b", "c"], 0)


def test_an_empty_chain_queues_nothing(app):
    assert Bus.chain([]).catch(Step("catch")).dispatch() is None
    assert rows("jobs") == rows("job_links") == 0


def test_a_failed_link_stops_the_chain_until_it_is_retried_and_catch_runs_once(app, work):
    broken.add("b")
    actions["catch"] = lambda job: seen.append(job.caught())
    Bus.chain(steps("abc")).catch(Step("catch")).dispatch()
    work()
    [failed] = runtime.application().monitor.jobs.stream(Filter("failed"))
    assert seen == ["a", (failed.id, "Step", "ValueError", "b is broken"), "catch"]
    seen.clear()
    failed_jobs().retry()
    work()
    assert seen == []
    broken.clear()
    failed_jobs().retry()
    work()
    assert (seen, rows("job_links")) == (["b", "c"], 0)


def test_forgetting_a_failed_link_drops_the_rest(app, work):
    broken.add("a")
    Bus.chain(steps("abc")).dispatch()
    work()
    assert rows("job_links") == 2
    failed_jobs().forget()
    assert rows("job_links") == 0


def test_a_cancelled_link_is_caught(app, work):
    actions["catch"] = lambda job: seen.append(job.caught().exception)
    Queue.cancel(Bus.chain(steps("ab")).catch(Step("catch")).dispatch())
    work()
    assert seen == ["JobCancelledError", "catch"]


def test_clearing_the_queue_ends_the_chain(app):
    Bus.chain(steps("abc")).catch(Step("catch")).dispatch()
    assert Queue.clear() == 1
    assert rows("jobs") == rows("job_links") == 0


def test_a_missing_model_ends_the_chain_and_a_deleted_job_does_not(tables, work):
    actions["a"] = Step.delete
    Bus.chain([Step("a"), Step("b"), NeedsNote(saved(Note())), Step("c")]).catch(Step("catch")).dispatch()
    with DB.transaction() as session:
        session.execute(delete(Note))
    work()
    assert (seen, rows("job_links")) == (["a", "b"], 0)


def test_a_running_link_prepends_and_appends(tables, work):
    def extend(job):
        write_note("written")
        for text in "12":
            job.prepend_to_chain(Step(f"before {text}"))
            job.append_to_chain(Step(f"after {text}"))

    actions["a"] = extend
    Bus.chain(steps("ab")).dispatch()
    work()
    assert (seen, titles()) == (["a", "before 2", "before 1", "b", "after 1", "after 2"], ["written"])


def test_a_job_without_a_chain_starts_one_on_its_queue_and_only_its_last_run_counts(app, work):
    def append(job):
        job.append_to_chain(Step("next"))
        if job.attempts() == 1:
            job.release()

    actions["a"] = append
    MailStep.dispatch("a")
    work("--queue=mail")
    assert (seen, Queue.size("*")) == (["a", "a", "next"], 0)


def test_duplicate_links_are_skipped_and_the_chain_goes_on(app, work):
    UniqueStep("u").dispatch(delay=600)
    Bus.chain([UniqueStep("u"), Step("a"), UniqueStep("u"), UniqueStep("u"), Step("b"), UniqueStep("u")]).dispatch()
    assert Bus.chain([UniqueStep("u")]).catch(Step("catch")).dispatch() is None
    work()
    assert (seen, rows("job_links")) == (["a", "b"], 0)


def test_the_chains_queue_is_for_links_without_one_and_its_delay_for_the_first(app, work):
    Bus.chain([Step("a"), Step("b"), MailStep("c")]).dispatch(queue="slow")
    work("--queue=slow")
    assert (seen, Queue.size("mail")) == (["a", "b"], 1)
    assert Queue.find(Bus.chain(steps("de")).dispatch(delay=600)).state == "delayed"


def test_the_chains_delay_is_not_lost_with_a_first_link_that_is_a_duplicate(app):
    UniqueStep.dispatch("u")
    assert Queue.find(Bus.chain([UniqueStep("u"), Step("a")]).dispatch(delay=600)).state == "delayed"


def test_keys_options_context_and_encryption_travel_with_a_link(boot, work):
    app = boot(app_key="base64:" + base64.b64encode(bytes(range(32))).decode())
    tables = app.database.tables

    def dispatch():
        Context.add("request", 7)
        Bus.chain([Step("a"), Secret("hunter2"), KeyedStep("keyed")]).dispatch()

    def fail_once(job):
        retry_until = app.database.read(lambda connection: connection.scalar(select(tables.jobs.c.retry_until)))
        seen.append((Context.get("request"), retry_until is not None))
        assert job.attempts() == 2

    actions.update(hunter2=fail_once, keyed=lambda job: seen.append(rows("job_keys")))
    contextvars.copy_context().run(dispatch)
    assert "hunter2" not in str(app.database.read(lambda c: c.execute(select(tables.job_links)).scalars(2).all()))
    work()
    assert seen == ["a", (7, True), (7, True), "hunter2", 1, "keyed"]


def test_a_chain_is_rolled_back_with_its_caller(tables):
    with pytest.raises(KeyError), DB.transaction():
        Bus.chain(steps("abc")).dispatch()
        raise KeyError
    assert rows("jobs") == rows("job_links") == 0


def test_a_refused_link_leaves_nothing_behind(app):
    with pytest.raises(PayloadError, match="text"):
        Bus.chain([Step("a"), Step(object())]).dispatch()
    assert rows("jobs") == rows("job_links") == 0


def test_async_code_dispatches_a_chain(app, work):
    asyncio.run(Bus.chain(steps("ab")).adispatch())
    work()
    assert seen == ["a", "b"]


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Bus.chain(Step("a")), "takes a list of jobs"),
        (lambda: Bus.chain([Step]).dispatch(), "Step is a class"),
        (lambda: Bus.chain([steps("ab")]).dispatch(), "make it a Bus.batch"),
        (lambda: Bus.batch([[Step("a"), Bus.batch([])]]).dispatch(), "nest no deeper"),
        (lambda: Bus.chain({Job()}), "no order"),
        (lambda: Bus.batch({Job(): "a"}), "not a dict"),
        (lambda: Bus.batch([]).allow_failures(lambda: None), "cannot be a function"),
        (lambda: Bus.batch([]).allow_failures("false"), "takes a job"),
        (lambda: Bus.batch([]).before(Step), "takes a job"),
        (lambda: Bus.batch([]).progress(print), "takes a job"),
        (lambda: Bus.batch([Bus.batch([])]).dispatch(), "A batch holds jobs and chains"),
        (lambda: Bus.batch([]).then(lambda: None), "cannot be a function"),
        (lambda: Bus.batch([]).name("a\x00"), "printable"),
        (lambda: Bus.batch([]).dispatch(queue="a,b"), "cannot be a queue's name"),
    ],
)
def test_mistakes_are_named(app, mistake, message):
    with pytest.raises(DispatchError, match=message):
        mistake()


@pytest.mark.only("sqlite")
def test_a_generator_that_is_used_up_is_not_taken_for_an_empty_chain(app):
    chain = Bus.chain(Step(text) for text in "ab")
    chain.dispatch()
    with pytest.raises(DispatchError, match="used up"):
        chain.dispatch()


def test_a_job_may_have_a_field_called_batch():
    @dataclass
    class Import(Job):
        batch: list
        source: str

    assert Import([1], "file").batch == [1]
