from dataclasses import dataclass
from enum import IntEnum

import pydantic
import pytest

from artisan_py import DB, Bus, DispatchError, Event, Job, Queue, ShouldQueue, WithoutOverlapping, job
from artisan_py.storage.time_travel import advance

pytestmark = pytest.mark.usefixtures("app")
ran = []


@pytest.fixture(autouse=True)
def forget_runs():
    ran.clear()


@dataclass
class Task(Job):
    name: str
    urgency: int = 0

    def priority(self):
        return self.urgency

    def handle(self):
        ran.append(self.name)


@dataclass
class Plain(Job):
    name: str

    def handle(self):
        ran.append(self.name)


class Urgent(Plain):
    priority = 5


def test_higher_goes_first_and_equals_keep_their_order(work):
    Task("low", -1).dispatch()
    Plain("plain 1").dispatch()
    Urgent("urgent 1").dispatch()
    Plain("first").dispatch(priority=2**31 - 1)
    Urgent("plain 2").dispatch(priority=0)
    Queue.bulk([Plain("urgent 2"), Urgent("urgent 3")], priority=5)
    Queue.push(Plain("last"), priority=-9)
    Queue.later(0, Plain("second"), priority=IntEnum("Level", {"HIGH": 6}).HIGH)
    work()
    assert ran == ["first", "second", "urgent 1", "urgent 2", "urgent 3", "plain 1", "plain 2", "low", "last"]


def test_one_claim_of_several_takes_the_highest(work):
    Queue.bulk(Task(str(n), n) for n in range(-5, 3))
    work("--concurrency=4", "--max-jobs=4")
    assert sorted(map(int, ran)) == [-1, 0, 1, 2]


def test_the_order_of_queues_comes_before_priority(work):
    Urgent("urgent").dispatch(queue="b")
    Task("low", -1).dispatch(queue="a")
    work("--queue=a,b")
    assert ran == ["low", "urgent"]


def test_a_delayed_job_waits_and_then_passes_the_backlog(app, work):
    Urgent("urgent").dispatch(delay=60)
    Queue.bulk(Plain(str(n)) for n in range(4))
    work("--max-jobs=2")
    advance(app.database, 61)
    work()
    assert ran == ["0", "1", "urgent", "2", "3"]


class FailsOnce(Urgent):
    def handle(self):
        ran.append(self.name)
        if ran.count(self.name) == 1:
            raise ValueError


class TriedTwice(FailsOnce):
    tries = 2


def test_another_try_and_a_retry_keep_the_priority(work, artisan):
    failed = FailsOnce("failed").dispatch()
    work()
    Plain("plain").dispatch()
    TriedTwice("twice").dispatch()
    artisan(f"queue:retry {failed}")
    work()
    assert sorted(ran[:4]) == ["failed", "failed", "twice", "twice"]
    assert ran[4:] == ["plain"]


class Parent(Urgent):
    def handle(self):
        Plain("child").dispatch(priority=1)


def test_links_members_callbacks_and_held_jobs_keep_theirs(work):
    Plain("plain").dispatch()
    Bus.chain([Task("link 1", 9), Task("link 2", 8), Task("link 3", -1)]).dispatch()
    Bus.batch([Task("member", 7)]).then(Task("then", 6)).dispatch()
    Parent("").dispatch()
    with DB.transaction():
        Plain("joined").dispatch(priority=2)
    work()
    assert ran == ["link 1", "link 2", "member", "then", "joined", "child", "plain", "link 3"]


def test_a_skipped_member_keeps_it_when_its_batch_is_retried(work, artisan):
    batch = Bus.batch([Urgent("member")]).dispatch()
    batch.cancel()
    work()
    Plain("plain").dispatch()
    artisan(f"queue:retry-batch {batch.id}")
    work()
    assert ran == ["member", "plain"]


def test_a_scheduled_job_has_its_priority_group_and_debounce(project, boot, artisan, committed):
    project.write(
        "app/providers/tasks.py",
        """
        from artisan_py import Schedule, ServiceProvider, job

        @job(priority=5, fair_by=lambda job: "acme", debounce_for=60)
        def report(): ...

        class Tasks(ServiceProvider):
            def boot(self):
                Schedule.job(report.job()).every_minute()
        """,
    )
    boot()
    artisan("schedule:run")
    assert committed("SELECT fair_group FROM jobs WHERE priority = 5 AND unique_key IS NOT NULL") == ["acme"]


@dataclass
class Raised:
    level: int


class Page(ShouldQueue):
    def priority(self, event):
        return event.level

    def handle(self, event):
        ran.append(event.level)


@job(priority=lambda job: job.level)
def escalate(level):
    ran.append(level)


@job
def triage(priority=7):
    ran.append(f"P{priority}")


def test_listeners_and_functions_have_one_too_but_not_by_a_parameter(work):
    Event.listen(Raised, Page)
    triage.dispatch()
    triage.dispatch(priority=9)
    Event.dispatch(Raised(1))
    escalate.dispatch(2)
    Event.dispatch(Raised(3))
    triage.job(priority=1).dispatch(priority=4)
    work()
    assert ran == ["P1", 3, 2, 1, "P7", "P9"]


class Keyed(Task):
    def middleware(self):
        return [WithoutOverlapping("account").shared()]


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_keys_line_stays_in_dispatch_order(work, concurrency):
    Queue.bulk(Keyed(str(n), n % 5 - 2) for n in range(20))
    work(f"--concurrency={concurrency}")
    assert ran == [str(n) for n in range(20)]


@dataclass
class Ticket(Job):
    priority: object

    def handle(self):
        ran.append(self.priority)


@dataclass(slots=True)
class SlottedTicket(Job):
    priority: int

    def handle(self): ...


class ModelTicket(Job, pydantic.BaseModel):
    priority: int

    def handle(self): ...


class OwnData(Ticket):
    priority_is_option = False


class TheOption(Ticket):
    priority_is_option = True


def test_a_field_named_priority_never_changes_the_order_unasked(work):
    for ambiguous in (Ticket(0), SlottedTicket(1), ModelTicket(priority=1)):
        with pytest.raises(DispatchError, match="priority_is_option = False"):
            ambiguous.dispatch()
    Ticket.dispatch(priority="high")
    Queue.bulk([OwnData(1), OwnData(2), TheOption(3), TheOption(4)])
    work()
    assert ran == [4, 3, "high", 1, 2]


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("value", ["5", 1.5, True, 2**31])
def test_a_priority_that_is_no_whole_number_is_refused(value):
    with pytest.raises(DispatchError, match="The priority must be a whole number"):
        Plain("").dispatch(priority=value)
    with pytest.raises(DispatchError, match=r"Task.priority must be a whole number.*priority_is_option"):
        Task("", value).dispatch()
    with pytest.raises(DispatchError, match="Options go to an instance"):
        Plain.dispatch("", priority=1)
    assert Queue.size() == 0


@pytest.mark.only("sqlite")
def test_a_fake_shows_it_and_sync_runs_the_job(boot):
    with Queue.fake() as fake:
        Plain("").dispatch(priority=3)
        fake.assert_pushed(Plain, lambda job: job.priority == 3)
    boot(queue_connection="sync")
    Plain("alone").dispatch(priority=3)
    Bus.batch([Task("a", -1), Task("b", 1)]).dispatch()
    assert ran == ["alone", "a", "b"]
