"""Life-cycle listeners and `failed` hooks: on every path, after the commit, and under a deadline."""

import asyncio
import json
import threading
from collections import Counter
from dataclasses import dataclass

import pytest

from artisan_py import (
    DB,
    Bus,
    Event,
    Job,
    JobCancelled,
    JobExceptionOccurred,
    JobFailed,
    JobFailedError,
    JobProcessed,
    JobQueued,
    JobReleased,
    Queue,
    ShouldBeUnique,
    ShouldQueue,
    WithoutOverlapping,
)
from tests.support.models import Note, titles
from tests.support.waiting import wait_until

seen = []
hooks = {}


@pytest.fixture(autouse=True)
def forget():
    seen.clear()
    hooks.clear()


def hook(name, *arguments):
    hooks.get(name, lambda *_: None)(*arguments)


@dataclass
class Step(Job):
    text: str = ""

    def handle(self):
        hook(self.text)
        seen.append(self.text)


class Writes(Step):
    def handle(self):
        DB.session().add(Note(title="written"))


class Async(Step):
    async def handle(self): ...


class Fails(Step):
    def handle(self):
        raise ValueError("broken")

    def failed(self, error):
        hook("failed", self)


class Unique(Step, ShouldBeUnique): ...


class Dropped(Step):
    def middleware(self):
        return [WithoutOverlapping("key").shared().dont_release()]


class SentBack(Step):
    def middleware(self):
        return [WithoutOverlapping("key", release_after=60).shared()]


class Watcher(ShouldQueue):
    def handle(self, event):
        seen.append((type(self).__name__, type(event).__name__, event.name))


class OtherWatcher(Watcher): ...


class Alerts(ShouldQueue):
    def handle(self, event):
        seen.append(event.exception)
        raise KeyError("Its own failure must not call it again.")


class Basket: ...


class Shops(Job):
    def handle(self, basket: Basket):
        return basket


@pytest.mark.parametrize("concurrency", [1, 8])
def test_listeners_and_hooks_see_the_committed_outcome(app, tables, work, committed, concurrency):
    def look(what, job_id):
        found = [committed(f"SELECT count(*) FROM {table} WHERE id = {job_id}") for table in ("jobs", "failed_jobs")]
        seen.append((what, *found))

    Event.listen(JobProcessed, lambda event: look("done", event.job_id))
    Event.listen(JobFailed, lambda event: look("failed", event.job_id))
    hooks["failed"] = lambda job: look("hook", job.job_id)
    Queue.bulk([Step(), Writes(), Async(), Fails()])
    work(f"--concurrency={concurrency}")
    seen.remove("")
    assert sorted(seen) == [("done", [0], [0])] * 3 + [("failed", [0], [1]), ("hook", [0], [1])]


def test_a_slow_hook_or_listener_keeps_no_other_job_from_its_commit(app, work, committed):
    def outlast_the_others(*_):
        wait_until(lambda: committed("SELECT count(*) FROM jobs") == [0], 10)
        seen.append("outlasted")

    hooks["failed"] = outlast_the_others
    Event.listen(JobProcessed, lambda event: event.name == "Async" and outlast_the_others())
    Queue.bulk([Fails(), Async(), *[Step()] * 20])
    work("--concurrency=3")
    assert seen == [""] * 20 + ["outlasted"] * 2


def test_jobs_that_are_turned_away_are_announced_after_the_commit(app, work, committed):
    def hear(event):
        seen.append((type(event), event.job_id, committed(f"SELECT state FROM jobs WHERE id = {event.job_id}")))
        threads.append(threading.current_thread())

    threads = []
    Event.listen(JobProcessed, hear)
    Event.listen(JobReleased, hear)
    hooks["holder"] = lambda: wait_until(lambda: len(seen) == 2, 10)
    holder, dropped, sent_back = Dropped("holder").dispatch(), Dropped().dispatch(), SentBack().dispatch()
    work("--concurrency=3")
    assert sorted(seen[:2], key=lambda one: one[1]) == [(JobProcessed, dropped, []), (JobReleased, sent_back, [1])]
    assert seen[2:] == ["holder", (JobProcessed, holder, [])]
    assert threading.current_thread() not in threads, "In the loop's thread a listener would hold up every slot."


@pytest.mark.only("postgres")
@pytest.mark.parametrize("concurrency", [1, 3])
def test_twins_that_could_not_see_each_other_run_once_and_are_all_announced(own_engine, work, committed, concurrency):
    heard = {}
    Event.listen(JobProcessed, lambda event: heard.update({event.job_id: committed("SELECT id FROM jobs")}))
    with own_engine.begin() as one, own_engine.begin() as two, own_engine.begin() as three:
        ids = [Unique("once").dispatch(session=connection) for connection in (one, two, three)]
    work(f"--concurrency={concurrency}")
    assert (seen, sorted(heard)) == (["once"], ids)
    assert not any(job_id in queued for job_id, queued in heard.items())


STUCK = """
    import time
    from artisan_py import Event, Job, JobProcessed, WithoutOverlapping

    class Fails(Job):
        timeout = 0.3

        def handle(self):
            raise ValueError("broken")

        def failed(self, error):
            time.sleep(600)

    class Holds(Job):
        def middleware(self):
            return [WithoutOverlapping("key").shared().dont_release()]

        def handle(self): ...

    class Dropped(Holds):
        timeout = 0.3

    Event.listen(JobProcessed, lambda event: event.name == "Dropped" and time.sleep(600))
"""


@pytest.mark.only("sqlite")
def test_a_hook_or_listener_that_hangs_is_stopped_and_the_outcome_stands(app, project, committed):
    project.write("app/jobs.py", STUCK)
    [jobs] = app.project.modules("jobs")
    failing, _, dropped = (job().dispatch() for job in (jobs.Fails, jobs.Holds, jobs.Dropped))
    result = project.run("queue:work", "--stop-when-empty", "--concurrency=3")
    assert all(f"Job {job_id} overran" in result.stderr for job_id in (failing, dropped))
    assert (committed("SELECT id FROM jobs"), committed("SELECT exception FROM failed_jobs")) == ([], ["ValueError"])


def test_what_a_listener_writes_is_committed_apart_from_the_job(app, tables, work):
    Event.listen(JobProcessed, lambda event: DB.session().add(Note(title=f"after {event.name}")))
    Queue.bulk([Writes(), Step()])
    work()
    assert titles() == ["written", "after Writes", "after Step"]


class CancelsItself(Fails):
    async def handle(self):
        await asyncio.to_thread(Queue.cancel, self.job_id, detached=True)
        await asyncio.Event().wait()


@pytest.mark.parametrize("is_running", [False, True])
def test_a_cancellation_is_announced_once_it_is_stored_and_not_as_a_failure(app, committed, work, is_running):
    for event in (JobCancelled, JobFailed, JobExceptionOccurred):
        Event.listen(event, lambda event: seen.append((type(event), committed("SELECT id FROM failed_jobs"))))
    hooks["failed"] = seen.append
    job_id = CancelsItself().dispatch()
    if is_running:
        ended = json.loads(work("--json").splitlines()[-1])
        assert (ended["status"], ended["level"], "exception" in ended) == ("cancelled", "info", False)
    else:
        Queue.cancel(job_id)
    assert seen == [(JobCancelled, [job_id])]


@pytest.mark.parametrize("job", [Step, Writes])
def test_links_and_callbacks_are_announced_as_they_are_queued(app, tables, work, job):
    queued = []
    Event.listen(JobQueued, lambda event: queued.append(event.name))
    Bus.batch([[job(), Fails(), Step()]]).catch(Async()).finally_(Unique()).dispatch()
    assert queued == [job.__name__]
    work()
    assert queued == [job.__name__, "Fails", "Async", "Unique"]


@pytest.mark.parametrize("connection", ["database", "sync"])
def test_queued_listeners_of_job_events_do_not_feed_each_other(boot, work, connection):
    boot(queue_connection=connection)
    for event in (JobQueued, JobProcessed):
        Event.listen(event, Watcher)
        Event.listen(event, OtherWatcher)
    Queue.bulk([Async(), Async()])
    work("--max-jobs=50")
    events = ["JobProcessed"] if connection == "sync" else ["JobQueued", "JobProcessed"]
    assert Counter(seen) == {(name, event, "Async"): 2 for name in ("Watcher", "OtherWatcher") for event in events}


@pytest.mark.only("sqlite")
def test_each_synchronous_run_has_a_scope_of_its_own(app):
    app.container.scoped(Basket)
    outer = app.container.make(Basket)
    baskets = [outer, Shops().dispatch_sync(), Shops().dispatch_sync()]
    assert len(set(map(id, baskets))) == 3
    assert app.container.make(Basket) is outer


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("event", [JobFailed, JobExceptionOccurred])
def test_a_queued_listener_gets_a_description_of_the_jobs_exception(app, work, event):
    Event.listen(event, Alerts)
    Fails().dispatch()
    work("--max-jobs=5")
    [error] = seen
    assert (type(error), str(error)) == (JobFailedError, "ValueError: broken")
    assert 'raise ValueError("broken")' in error.__notes__[0]
