import asyncio
import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import select, update
from sqlalchemy.orm.collections import InstrumentedList

from artisan_py import (
    Artisan,
    ArtisanError,
    Dispatchable,
    DispatchError,
    Event,
    Job,
    PayloadError,
    Queue,
    ShouldQueue,
)

seen = []


@pytest.fixture(autouse=True)
def forget():
    seen.clear()


@dataclass(frozen=True, slots=True)
class Say(Job):
    text: object

    def handle(self):
        seen.append(self.text)


class SayLater(Job):
    def __init__(self, text):
        self.text = text

    async def handle(self):
        await asyncio.sleep(0)
        seen.append(self.text)


class Greeter:
    word = "hello"


def test_jobs_run_in_the_order_of_dispatch(app, work):
    ids = [Say.dispatch("a"), SayLater.dispatch("b"), Say("c").dispatch(), Queue.push(Say("d"))]
    assert ids == sorted(set(ids))
    assert (Queue.size(), seen) == (4, [])
    printed = work()
    assert (Queue.size(), seen) == (0, ["a", "b", "c", "d"])
    first, second = printed.splitlines()[:2]
    assert re.fullmatch(r"  \d{4}-\d\d-\d\d \d\d:\d\d:\d\d Say \.+ RUNNING", first)
    assert re.fullmatch(r"  \d{4}-\d\d-\d\d \d\d:\d\d:\d\d Say \.+ [\d.]+ ms DONE", second)
    assert len(first) == len(second)


def test_an_id_is_never_used_again(app, work):
    first = Say.dispatch("a")
    work()
    assert Say.dispatch("b") > first


@pytest.mark.parametrize("concurrency", [1, 3])
def test_queues_are_worked_in_strict_priority(app, concurrency):
    @dataclass
    class Urgent(Job):
        def handle(self):
            seen.append("low 1")
            Say("high 2").dispatch(queue="high")

    Urgent().dispatch(queue="low")
    Say("low 2").dispatch(queue="low")
    for number in range(3):
        Say(f"high 1.{number}").dispatch(queue="high")
    Artisan.call("queue:work", {"--queue": "high, low", "--max-jobs": 3, "--concurrency": concurrency})
    assert sorted(seen) == ["high 1.0", "high 1.1", "high 1.2"]
    Artisan.call("queue:work --queue=high,low --stop-when-empty")
    assert seen[3:] == ["low 1", "high 2", "low 2"]


def test_stop_when_empty_says_what_it_left(app):
    Say("later").dispatch(delay=timedelta(hours=1))
    Queue.later(datetime.now(UTC) + timedelta(hours=2), Say("much later"))
    Say("elsewhere").dispatch(queue="my mail")
    Artisan.call("queue:work --stop-when-empty")
    printed = Artisan.output()
    assert seen == []
    assert "2 delayed jobs on the [default] queue" in printed
    assert "1 job on [my mail]" in printed
    assert "'--queue=my mail'" in printed


def test_a_delayed_job_runs_when_it_is_due(app):
    dispatched_at = datetime.now(UTC)
    Say("due").dispatch(delay=0.2)
    Artisan.call("queue:work --max-jobs=1 --sleep=600")
    assert seen == ["due"]
    assert datetime.now(UTC) - dispatched_at >= timedelta(seconds=0.199)


def test_once_works_one_job_or_none(app):
    Artisan.call("queue:work --once")
    Queue.bulk([Say("a"), Say("b")])
    Artisan.call("queue:work --once --concurrency=5")
    assert seen == ["a"]


def test_max_time_ends_an_idle_worker(app):
    assert Artisan.call("queue:work --max-time=0.05 --sleep=600") == 0


def test_json_lines(app, work):
    job_id = Say.dispatch("a")
    lines = [json.loads(line) for line in work("--json").splitlines()]
    assert [(line["id"], line["job"], line["status"]) for line in lines] == [
        (job_id, "Say", "starting"),
        (job_id, "Say", "success"),
    ]


def test_a_paused_queue_is_left_alone(app, work):
    Say("paused").dispatch(queue="mail")
    Say.dispatch("other")
    Queue.pause("mail")
    assert "paused [mail] queue" in work()
    Queue.pause("*")
    Say.dispatch("all paused")
    work()
    assert seen == ["other"]
    Queue.resume("*")
    work()
    assert seen == ["other", "paused", "all paused"]


def test_bulk_queues_all_in_order_or_nothing(app, work):
    with pytest.raises(PayloadError):
        Queue.bulk([Say(1), Say(lambda: 2)])
    assert Queue.size() == 0
    texts = [f"é\x00'\"\\{number}" for number in range(2500)]
    assert Queue.bulk(Say(text) for text in texts) == 2500
    work()
    assert seen == texts


def test_handle_gets_its_parameters_from_the_container(app, work):
    class Greet(Job):
        def handle(self, greeter: Greeter):
            seen.append(greeter.word)

    Greet.dispatch()
    work()
    assert seen == ["hello"]


def test_scoped_instances_belong_to_one_job(app, work):
    class Keep(Job):
        def handle(self, one: Greeter, other: Greeter):
            seen.extend([one, other])

    app.container.scoped(Greeter)
    Queue.bulk([Keep(), Keep()])
    work()
    assert seen[0] is seen[1] is not seen[2] is seen[3]


def test_a_queued_listener_is_a_job(app, work):
    @dataclass
    class Archived(Dispatchable):
        title: str

    class Remind(ShouldQueue):
        def __init__(self, greeter: Greeter):
            self.greeter = greeter
            self.queue = "reminders"

        def should_queue(self, event):
            return event.title != "boring"

        def handle(self, event: Archived):
            seen.append((self.greeter.word, event, self.attempts()))
            raise ValueError(event.title)

        def failed(self, event, error):
            seen.append((event, str(error)))

    Event.listen(Archived, Remind)
    Archived.dispatch("plan")
    Archived.dispatch("boring")
    assert Queue.size("reminders") == 1
    assert re.search(r"Remind \.+ \S+ ms FAIL", work())
    assert seen == [("hello", Archived("plan"), 1), (Archived("plan"), "plan")]


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"tries": -1}, "Bad.tries must be a whole number"),
        ({"tries": "3"}, "Bad.tries must be a whole number"),
        ({"timeout": "60"}, "Bad.timeout must be a number of seconds"),
        ({"backoff": []}, "Bad.backoff is empty"),
        ({"backoff": (1, float("nan"))}, "Bad.backoff must be a number"),
        ({"queue": "a,b"}, "cannot be a queue's name"),
        ({"queue": ""}, "cannot be a queue's name"),
        ({"delay": datetime(2030, 1, 1)}, "without a time zone"),
        ({"with_relations": ["author"]}, "must map models to lists"),
        ({"retries": 3}, "Did you mean `tries`"),
        ({"time_out": 3}, "Did you mean `timeout`"),
        ({"maxExceptions": 3}, "Write `max_exceptions`"),
    ],
)
def test_a_bad_option_is_refused(app, option, message):
    with pytest.raises(ArtisanError, match=message):
        type("Bad", (Say,), option).dispatch("a")
    assert Queue.size("*") == 0


@pytest.mark.only("sqlite")
def test_what_is_not_a_job_is_refused(app):
    class Empty(Job):
        pass

    for given, message in [(Say, "is a class"), (Greeter(), "is not a job"), (Empty(), "has no `handle`")]:
        with pytest.raises(DispatchError, match=message):
            Queue.push(given)


@pytest.mark.parametrize(
    "damage",
    [
        {"payload": "{not json"},
        {"name": "subprocess:Popen"},
        {"name": "no name"},
        {"options": "[1"},
        {"options": '{"tries": "many"}'},
        {"options": '{"method": "__init__"}'},
        {"guards": "7"},
        {"guards": '[[["x"]], null]'},
        {"guards": '[[["x", "label", "many"]], null]'},
        {"context": "[1]"},
        {"verdict": "?"},
    ],
    ids=str,
)
def test_a_corrupt_row_fails_alone(app, work, damage):
    jobs, failed = app.database.tables.jobs, app.database.tables.failed_jobs
    bad = Say.dispatch("bad")
    Say.dispatch("good")
    app.database.write(lambda connection: connection.execute(update(jobs).where(jobs.c.id == bad).values(damage)))
    work("--tries=3")
    assert seen == ["good"]
    rows = app.database.read(lambda connection: connection.execute(select(failed.c.id, failed.c.exception)).all())
    assert rows == [(bad, "PayloadError")]


def test_find_tells_state_progress_and_result(app, work):
    class Export(Job):
        keep_result = 3600

        def handle(self):
            self.progress(1, 4, "reading")
            seen.append(Queue.find(self.job_id))
            return {"rows": (1, 2)}

    job_id, delayed, plain = Export.dispatch(), Export().dispatch(delay=60), Say.dispatch("a")
    assert (Queue.find(job_id).state, Queue.find(delayed).state) == ("ready", "delayed")
    work()
    assert (seen[0].state, seen[0].progress) == ("running", (1, 4, "reading"))
    done = Queue.find(job_id)
    assert (done.name, done.state, done.result, done.finished) == ("Export", "done", {"rows": (1, 2)}, True)
    assert (Queue.find(plain).state, Queue.find(10**30)) == ("done", None)


def test_cancel_and_clear(app, work):
    cancelled = Say.dispatch("cancelled")
    Say("cleared").dispatch(queue="other", delay=5)
    assert Queue.cancel(cancelled)
    assert not Queue.cancel(cancelled)
    assert Queue.clear("other") == 1
    work()
    assert (seen, Queue.size("*"), Queue.find(cancelled).state) == ([], 0, "cancelled")


def test_the_sync_connection_runs_jobs_at_once(boot):
    class Explode(Job):
        def handle(self):
            raise ValueError("boom")

        def failed(self, error):
            seen.append(error)

    boot(queue_connection="sync")
    Say("now").dispatch(delay=3600)
    SayLater.dispatch("async too")
    with pytest.raises(ValueError, match="boom") as raised:
        Explode.dispatch()
    assert seen == ["now", "async too", raised.value]
    assert Queue.size() == 0


@pytest.mark.only("sqlite")
def test_dispatch_sync_returns_the_result_and_never_drops_a_release(app):
    class Answer(Job):
        def handle(self):
            return 42

    class Postpone(Job):
        def handle(self):
            self.release(5)

    assert Answer.dispatch_sync() == 42
    with pytest.raises(DispatchError, match="was released"):
        Postpone.dispatch_sync()


def test_a_job_without_annotations_may_have_attributes_of_its_own():
    class Report(Job):
        entries = 5

    assert Report.entries == 5


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("slots", [False, True])
def test_a_field_may_be_named_like_one_of_our_members(app, work, slots):
    @dataclass(slots=slots)
    class Deploy(Job):
        release: str
        failed: int
        queue: str
        target: str

        def handle(self):
            seen.append(self.release)
            raise ValueError

    job_id = Deploy.dispatch("v1", 0, "deploys", "production")
    work()
    assert (seen, Queue.find(job_id).queue, Queue.find(job_id).state) == (["v1"], "deploys", "failed")


@pytest.mark.only("sqlite")
def test_a_special_list_is_refused_with_advice(app):
    with pytest.raises(PayloadError, match=r"Pass list\(\.\.\.\)"):
        Say.dispatch(InstrumentedList())
