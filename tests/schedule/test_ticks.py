import itertools
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

import pytest
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from artisan_py import Artisan, ArtisanError, Bus, Job, Queue, Schedule, ShouldBeUnique
from artisan_py.errors import DatabaseUnavailableError
from artisan_py.queue.function_jobs import job
from artisan_py.schedule.scheduler import Scheduler
from artisan_py.storage import time_travel

seen = []
NOON = "2030-01-01T12:00:05Z"


@pytest.fixture(autouse=True)
def forget(app):
    seen.clear()


@dataclass
class Say(Job):
    text: object = "hello"

    def handle(self):
        seen.append(self.text)


class SayOnce(Say, ShouldBeUnique):
    pass


@job
def greet():
    seen.append("greeted")


def note(text="noted"):
    seen.append(text)


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        ("America/New_York", "2030-03-10", 23),
        ("America/New_York", "2030-11-03", 25),
        ("Europe/Berlin", "2030-03-31", 23),
        ("Europe/Berlin", "2030-10-27", 25),
    ],
)
def test_across_a_clock_change_daily_is_once_a_day_and_hourly_once_a_real_hour(app, set_clock, zone, day, hours):
    Schedule.job(Say()).daily_at("1:30").timezone(zone).name("1:30")
    Schedule.job(Say()).daily_at("2:30").timezone(zone).name("2:30")
    Schedule.job(Say()).hourly().timezone(zone).name("hourly")
    midnight = int(datetime.fromisoformat(day).replace(tzinfo=ZoneInfo(zone)).timestamp())
    reports = []
    for moment in range(midnight, midnight + hours * 3600, 600):
        set_clock(moment + 0.2)
        Scheduler(app).run_due(reports.append)
    assert Counter(report.task.description for report in reports) == {"1:30": 1, "2:30": 1, "hourly": hours}
    assert Queue.size() == hours + 2


def test_a_first_start_in_the_repeated_hour_does_not_fire_the_tick_that_is_over(tick):
    Schedule.job(Say()).daily_at("1:30").timezone("America/New_York")
    assert tick("2030-11-03T01:10-05:00") == tick("2030-11-03T01:30-05:00") == []
    assert tick("2030-11-04T01:30-05:00") == ["QUEUED"]


def test_a_first_start_fires_only_the_current_minutes_tick(tick, work):
    Schedule.job(Say("this minute")).daily_at("12:00")
    Schedule.job(Say("last minute")).daily_at("11:59")
    assert tick("2030-01-01T12:00:59Z") == ["QUEUED"]
    work()
    assert seen == ["this minute"]


@pytest.mark.parametrize("expression", ["0 3 * * *", "0 3 2 1 *", "*/5 3 * * *", "* * 3 * * *"])
def test_missed_ticks_run_once(tick, expression):
    Schedule.job(Say()).cron(expression)
    assert tick(NOON) == []
    assert tick("2035-06-01T12:00Z") == ["QUEUED"]
    assert tick("2035-06-01T12:01Z") == []


def test_a_clock_that_is_set_back_repeats_no_tick(tick):
    Schedule.job(Say()).every_minute()
    assert tick(NOON) == ["QUEUED"]
    assert tick("2030-01-01T11:58:05Z") == tick(NOON) == []


def test_schedulers_at_the_same_instant_queue_each_tick_once(app, set_clock):
    for number in range(10):
        Schedule.job(Say(number))
    together, reports = threading.Barrier(4), []

    def run(_):
        together.wait()
        Scheduler(app).run_due(reports.append)

    for minute in range(3):
        set_clock(f"2030-01-01T12:0{minute}:01Z")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(run, range(4)))
    assert [report.status for report in reports] == ["QUEUED"] * 30
    assert Queue.size() == 30


def test_a_tick_whose_job_was_not_stored_is_still_due(app, tick, monkeypatch):
    Schedule.job(Say()).daily_at("12:00")
    with monkeypatch.context() as broken:
        broken.setattr(app.queue.store.inserter, "insert", lambda *arguments: 1 / 0)
        assert tick(NOON) == ["FAIL"]
    assert tick("2030-01-01T12:07Z") == ["QUEUED"]


def test_one_tasks_error_stops_no_other(set_clock, work, caplog):
    Schedule.job(Say(open)).name("unstorable")
    Schedule.job(Say()).when(lambda: 1 / 0).name("bad condition")
    Schedule.call(lambda: 1 / 0)
    Schedule.job(Say("fine"))
    set_clock(NOON)
    assert Artisan.call("schedule:run") == 1
    assert "[unstorable] failed" in caplog.text
    assert "[bad condition] failed: division by zero" in caplog.text
    assert work().count("FAIL") == 1
    assert seen == ["fine"]


def test_the_scheduler_outlasts_an_outage_and_then_runs_what_it_missed(app, set_clock, caplog):
    outages = [DatabaseUnavailableError("It is down.")] * 2

    def reachable():
        if outages:
            raise outages.pop()
        return True

    Schedule.job(Say()).daily_at("12:00").when(reachable)
    set_clock(NOON)
    reports = []
    Scheduler(app).work(reports.append, lambda pause: bool(reports))
    assert Queue.size() == 1
    assert caplog.text.count("It is down.") == 1


def test_a_tick_whose_conditions_do_not_hold_is_not_made_up_for(tick):
    async def no(session: AsyncSession):
        return await session.scalar(text("SELECT 0"))

    switch = []
    Schedule.job(Say(1)).hourly().when(lambda: switch)
    Schedule.job(Say(2)).hourly().skip(True)
    Schedule.job(Say(3)).hourly().when(no)
    Schedule.job(Say(4)).hourly().skip(no).between("11:00", "12:00")
    assert tick(NOON) == ["SKIPPED", "SKIPPED", "SKIPPED", "QUEUED"]
    switch.append("on")
    assert tick("2030-01-01T12:30Z") == []
    assert tick("2030-01-01T13:00Z") == ["QUEUED", "SKIPPED", "SKIPPED", "SKIPPED"]


def test_a_condition_gives_its_connection_back(tick):
    def ask(session: Session):
        seen.append(session)
        return session.scalar(text("SELECT 1"))

    Schedule.job(Say()).when(ask)
    assert tick(NOON) == ["QUEUED"]
    assert not seen[0].in_transaction()


def test_without_overlapping_waits_for_the_last_job_to_end(tick, work):
    Schedule.call(note).without_overlapping()
    Schedule.job(SayOnce())
    Schedule.job(Say())
    assert tick(NOON) == ["QUEUED"] * 3
    assert tick("2030-01-01T12:01Z") == tick("2030-01-01T12:02Z") == ["SKIPPED", "SKIPPED", "QUEUED"]
    work()
    assert tick("2030-01-01T12:03Z") == ["QUEUED"] * 3


def test_tasks_that_look_alike_each_run_whatever_order_they_are_defined_in(app, tick, work):
    def define(step):
        app.schedule.tasks.clear()
        for text_ in ["a", "b", "c" * 5000][::step]:
            Schedule.job(Say(text_))
            Schedule.call(partial(note, text_.upper())).name(text_)
        Schedule.call(lambda: note("hourly")).hourly()
        Schedule.call(lambda: note("daily")).daily_at("12:00")

    define(1)
    assert tick(NOON) == ["QUEUED"] * 8
    define(-1)
    assert tick(NOON) == []
    work()
    assert [text_[:6] for text_ in seen] == ["a", "A", "b", "B", "cccccc", "CCCCCC", "hourly", "daily"]


def test_arguments_that_differ_between_hosts_do_not_double_a_task(app, tick):
    for host, expected in (("one", ["QUEUED"]), ("two", [])):
        app.schedule.tasks.clear()
        Schedule.job(Say(host))
        assert tick(NOON) == expected


def test_tasks_that_cannot_be_told_apart_are_refused_and_the_rest_run(tick):
    Schedule.call(partial(note, threading.Lock()))
    Schedule.call(partial(note, threading.Lock()))
    Schedule.call(note)
    assert tick(NOON) == ["FAIL", "FAIL", "QUEUED"]
    with pytest.raises(ArtisanError, match=r"Give each its own \.name"):
        Artisan.call("schedule:list")


def test_a_new_timing_has_missed_nothing_and_still_runs_the_job_of_the_old(app, tick, work):
    Schedule.call(note).daily_at("12:00")
    assert tick(NOON) == ["QUEUED"]
    app.schedule.tasks.clear()
    Schedule.call(note).daily_at("13:00")
    assert tick("2030-01-01T15:00Z") == []
    work()
    assert seen == ["noted"]


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("define", [lambda: Schedule.call(note), lambda: Schedule.command("schedule:list")])
def test_a_task_that_a_worker_does_not_know_waits_for_a_newer_one(app, tick, work, committed, define):
    define()
    tick(NOON)
    app.schedule.tasks.clear()
    assert "waits for a newer worker" in work()
    assert committed("SELECT attempts + exceptions FROM jobs") == [0]
    define()
    assert work().count("DONE") == 1


def test_a_job_whose_task_is_gone_fails_and_says_so(app, tick, work):
    Schedule.call(note)
    tick(NOON)
    app.schedule.tasks.clear()
    work()
    time_travel.advance(app.database, 601)
    work()
    assert Queue.find(1).state == "failed"
    assert "is not in this worker's schedule" in Queue.find(1).error
    assert seen == []


def test_functions_of_every_kind_run_in_a_worker_on_their_queue(tick, work):
    async def count(session: AsyncSession):
        seen.append(await session.scalar(text("SELECT 7")))

    def plain(session: Session):
        seen.append(session.scalar(text("SELECT 8")))

    Schedule.call(count, queue="slow")
    Schedule.call(plain, queue="slow")
    Schedule.job(greet, queue="slow")
    tick(NOON)
    assert (Queue.size("slow"), seen) == (3, [])
    work()
    assert seen == [7, 8, "greeted"]


def test_with_a_sync_queue_the_scheduler_runs_each_tick_itself(boot, set_clock):
    boot(queue_connection="sync").has_booted = False
    Schedule.call(note)
    set_clock(NOON)
    assert Artisan.call("schedule:run") == Artisan.call("schedule:run") == 0
    assert "No scheduled commands are ready to run." in Artisan.output()
    assert seen == ["noted"]


def test_the_listing_has_the_last_tick_and_the_next(tick, set_clock):
    def listed():
        Artisan.call("schedule:list --json --next")
        return [(row["description"], row["last_tick"], row["next_due"]) for row in json.loads(Artisan.output())]

    Schedule.command("artisan-py queue:prune-failed").daily_at("9:00").timezone("Asia/Tokyo")
    Schedule.job(Say()).hourly()
    tick(NOON)
    assert listed() == [
        ("Say", "2030-01-01T12:00:00+00:00", "2030-01-01T13:00:00+00:00"),
        ("artisan-py queue:prune-failed", None, "2030-01-02T09:00:00+09:00"),
    ]
    set_clock("2030-01-01T15:10Z")
    Artisan.call("schedule:list")
    assert "Next Due: 10 min ago" in Artisan.output()
    assert "Next Due: in 8 h 50 min" in Artisan.output()


def test_schedule_test_runs_one_task_now_and_takes_no_tick(tick):
    Schedule.call(note).when(False).name("Take notes")
    Schedule.job(Say())
    for flag, message in (("", "Choose one"), ("--name=nothing", "No scheduled task matches")):
        with pytest.raises(ArtisanError, match=f"(?s){message}.*Take notes"):
            Artisan.call(f"schedule:test {flag}")
    assert Artisan.call("schedule:test --name=NOTES") == Artisan.call("schedule:test --name=say") == 0
    assert seen == ["noted", "hello"]
    assert tick(NOON) == ["SKIPPED", "QUEUED"]


def test_a_missed_tick_is_not_made_up_if_it_lay_outside_the_hours(tick):
    Schedule.job(Say()).every_two_hours().between("9:00", "17:00")
    assert tick(NOON) == ["QUEUED"]
    assert tick("2030-01-02T09:30Z") == ["SKIPPED"]


def test_hours_that_no_tick_fits_are_refused(tick, caplog):
    Schedule.job(Say(1)).daily().between("8:00", "17:00")
    Schedule.job(Say(2)).between("8:00", "10:00").between("14:00", "16:00")
    Schedule.job(Say(3)).between("8:00", "17:00").daily().at("12:00")
    assert tick(NOON) == ["FAIL", "FAIL", "QUEUED"]
    assert "would never run" in caplog.text


def test_a_class_is_built_for_each_tick_and_callable_objects_may_be_async(tick, work):
    class Sweeper:
        async def __call__(self, session: AsyncSession):
            seen.append(await session.scalar(text("SELECT 7")))

    class Counts(Say):
        built = itertools.count()

        def __init__(self):
            self.text = next(self.built)

    Schedule.job(Counts)
    Schedule.call(Sweeper()).daily_at("12:01")
    assert tick(NOON) + tick("2030-01-01T12:01Z") == ["QUEUED"] * 3
    work()
    assert seen == [0, 1, 7]


def test_a_paused_schedule_lets_ticks_pass_and_does_not_make_them_up(tick, artisan):
    Schedule.job(Say(1)).hourly()
    Schedule.job(Say(2)).hourly().even_when_paused()
    assert "was not paused" in artisan("schedule:resume")
    artisan("schedule:pause")
    artisan("schedule:pause")
    assert tick(NOON) == tick("2030-01-01T13:00Z") == tick("2030-01-01T14:00Z") == ["SKIPPED", "QUEUED"]
    assert [row["paused"] for row in artisan("schedule:list --json")] == [True, False]
    assert artisan("schedule:list").count("Paused") == 1
    assert "has been resumed" in artisan("schedule:resume")
    assert tick("2030-01-01T14:30Z") == []
    assert tick("2030-01-01T15:00Z") == ["QUEUED"] * 2


class Report(Say):
    def handle(self):
        caught = self.caught()
        seen.append((self.text, self.batch().name, caught and caught.message))


def fail_at_first():
    if "mended" not in seen:
        raise ValueError("broken")


def test_callbacks_follow_the_outcome_and_a_retry(tick, work, artisan):
    Schedule.job(Say(), queue="slow").on_success(Report("good")).on_success(greet).on_failure(Report("no"))
    Schedule.call(fail_at_first).name("Import").on_success(Report("at last")).on_failure(Report("bad"))
    assert tick(NOON) == ["QUEUED"] * 2
    artisan("queue:work --stop-when-empty --queue=slow")
    assert seen == ["hello", ("good", "Schedule: Say", None), "greeted"]
    work()
    assert seen[3:] == [("bad", "Schedule: Import", "broken")]
    seen[:] = ["mended"]
    artisan("queue:retry all")
    work()
    assert seen == ["mended", ("at last", "Schedule: Import", None)]


def test_a_tick_without_a_job_has_no_callback_and_old_batches_go(app, tick, work):
    Schedule.job(SayOnce()).on_success(Say("after"))
    Schedule.job(Say()).without_overlapping().on_failure(Say("no"))
    assert tick(NOON) + tick("2030-01-01T12:01Z") == ["QUEUED", "QUEUED", "SKIPPED", "SKIPPED"]
    work()
    assert seen == ["hello", "hello", "after"]
    theirs = Bus.batch([]).dispatch()
    time_travel.advance(app.database, 49 * 3600)
    tick("2030-01-01T12:02Z")
    assert [batch.id for batch in Bus.batches() if batch.finished] == [theirs.id]


def test_with_a_sync_queue_callbacks_run_at_once(boot, set_clock):
    boot(queue_connection="sync").has_booted = False
    Schedule.call(note).on_success(Say("good")).on_failure(Say("no"))
    Schedule.call(fail_at_first).on_success(Say("no")).on_failure(Say("bad"))
    set_clock(NOON)
    assert Artisan.call("schedule:run") == 1
    assert seen == ["noted", "good", "bad"]
