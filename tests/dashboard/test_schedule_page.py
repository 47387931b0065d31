import re

import pytest
from sqlalchemy import update

from artisan_py import Schedule
from artisan_py.schedule.scheduler import Scheduler
from artisan_py.storage import time_travel
from artisan_py.storage.schedule import ScheduleStore


@pytest.fixture
def tick(app, monkeypatch):
    """Run a scheduler as if so many minutes had passed."""
    app.has_booted, real = False, ScheduleStore.ticks

    def tick(minutes=0):
        with monkeypatch.context() as later:
            later.setattr(
                ScheduleStore, "ticks", lambda store: (one := real(store))._replace(now=one.now + minutes * 60)
            )
            Scheduler(app).run_due(lambda report: None)

    return tick


def test_each_task_shows_what_became_of_its_last_run(visitor, jobs, work, tick):
    Schedule.job(jobs.Note()).every_minute().name("Fine")
    Schedule.job(jobs.Broken()).every_minute().name("Failing")
    Schedule.job(jobs.Note("a")).every_minute().name("Excused").when(False)
    Schedule.job(jobs.Note("b"), "reports").every_minute().name("Unworked")
    Schedule.job(jobs.Note("c")).every_minute().name("Faulty").when(lambda: 1 / 0)
    tick()
    work("--queue=default")
    rows = re.findall(r"<tr.*?</tr>", visitor.get("/schedule").text, re.DOTALL)
    shown = {text.split()[0]: text for text in map(visitor.text_of, rows)}
    assert re.search(r" done .* job 1$", shown["Fine"])
    assert re.search(r" failed .* job 2 ValueError: out of paper$", shown["Failing"])
    assert re.search(r" skipped .* Its conditions do not hold$", shown["Excused"])
    assert re.search(r" no worker .* job 3 No worker is working the \[reports\] queue$", shown["Unworked"])
    assert re.search(r" not queued .* ZeroDivisionError: division by zero$", shown["Faulty"])


def test_the_last_ten_runs_are_kept_and_link_to_their_jobs(visitor, jobs, tick):
    Schedule.job(jobs.Note()).every_minute()
    for minutes in range(12):
        tick(minutes)
    assert re.findall(r'href="/jobs/(\d+)"', visitor.get("/schedule").text) == [str(one) for one in range(12, 2, -1)]


def test_a_scheduler_that_has_stopped_is_named_however_often_its_tasks_are_due(app, visitor, jobs, tick):
    Schedule.job(jobs.Note()).every_minute()
    assert "No scheduler has run yet" in visitor.read("/schedule")
    tick()
    assert "scheduler" not in visitor.read("/schedule")
    time_travel.advance(app.database, 7200)
    assert "The scheduler has stopped: none has run for 2 h" in visitor.read("/schedule")
    tick()
    assert "scheduler" not in visitor.read("/schedule")


def test_a_task_that_a_running_scheduler_leaves_out_is_overdue(app, visitor, jobs, tick, sql):
    minute = (int(app.monitor.now() // 60) + 30) % 60  # A tick of the last 90 seconds would not be overdue yet.
    Schedule.job(jobs.Note()).hourly_at(minute)
    tick()
    assert f"Note {minute} * * * * UTC in " in visitor.read("/schedule")
    assert "overdue" not in visitor.read("/schedule")
    tasks = app.database.tables.scheduled_tasks
    sql(update(tasks).where(tasks.c.task.contains("Note")).values(last_tick=tasks.c.last_tick - 7200))
    assert "Tasks are overdue" in visitor.read("/schedule")
