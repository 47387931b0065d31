import signal
import subprocess
import time

import psutil
import pytest
from sqlalchemy import select

from artisan_py import Artisan, Cache, Queue, Schedule
from artisan_py.schedule.background import start_in_background
from artisan_py.schedule.processes import start_command
from tests.support.waiting import wait_until
from tests.worker.probes import is_alive

PROVIDER = """
    from dataclasses import dataclass
    from artisan_py import Job, Schedule, ServiceProvider

    @dataclass
    class Beat(Job):
        tags: set

        def handle(self): ...

    class Scheduling(ServiceProvider):
        def boot(self):
            {}
"""


def schedule(project, *lines):
    project.write("app/providers/scheduling.py", PROVIDER.format("; ".join(lines)))


def test_two_scheduler_processes_queue_each_tick_once(project, app):
    schedule(project, *(f"Schedule.job(Beat(set('abcdef{n}')), 'q{n}').every_second()" for n in (1, 2)))
    schedulers = [project.start("schedule:work", PYTHONHASHSEED=seed) for seed in (1, 2)]
    for scheduler in schedulers:
        scheduler.wait_for_output("Running scheduled tasks.")
    begun = Queue.size("q1")
    schedulers[0].wait_until(lambda: Queue.size("q1") >= begun + 4)
    for scheduler in schedulers:
        scheduler.signal(signal.SIGTERM)
    assert [scheduler.wait() for scheduler in schedulers] == [0, 0]

    jobs, tasks = app.database.tables.jobs, app.database.tables.scheduled_tasks
    with app.database.connect() as connection:
        times = connection.scalars(select(jobs.c.created_at).where(jobs.c.queue == "q1").order_by(jobs.c.id)).all()
        assert len(connection.execute(select(tasks).where(tasks.c.task.contains("Beat"))).all()) == 2
    assert len(times) <= int(times[-1]) - int(times[0]) + 2
    assert "No worker is taking jobs from [q1]" in schedulers[0].stderr + schedulers[1].stderr


def test_a_command_runs_in_its_own_process_on_the_applications_database(project, app, tick, work):
    Cache.put("a key", 1)
    Schedule.command("cache:forget", ["a key"])
    Schedule.command("queue:show 99")
    tick("2030-01-01T12:00Z")
    work()
    assert not Cache.has("a key")
    assert Queue.find(1).state == "done" and "a key" in Queue.find(1).result
    assert Artisan.call("queue:show 1") == 0 and "a key" in Artisan.output()
    assert "[artisan-py queue:show 99] ended with exit code 1" in Queue.find(2).error
    assert "No job has the ID [99]" in Queue.find(2).error
    assert Artisan.call("schedule:test --name=forget") == 0
    assert "is not in the cache" in Artisan.output()


@pytest.mark.only("sqlite")
def test_a_command_is_stopped_by_its_own_timeout_or_a_cancellation_and_not_by_the_workers(project, app):
    project.write("slow.py", "import time; time.sleep(0.3)")
    project.write("stuck.py", "import os, time; print(os.getpid(), file=open('pid', 'w'), flush=True); time.sleep(99)")
    schedule(
        project,
        """Schedule.command("tinker --execute 'import slow'")""",
        """Schedule.command("tinker --execute 'import time; time.sleep(99)'").timeout(0.2)""",
        """Schedule.command("tinker --execute 'import stuck'")""",
    )
    project.run("schedule:run")
    worker = project.start("queue:work", "--stop-when-empty", "--timeout=0.1")
    pid = worker.wait_until(lambda: (project.root / "pid").exists() and (project.root / "pid").read_text())
    assert Queue.find(1).state == "done"
    assert "JobTimeoutError" in Queue.find(2).error
    assert Queue.cancel(3)
    assert worker.wait() == 0
    wait_until(lambda: not is_alive(int(pid)))


@pytest.mark.only("sqlite")
def test_a_command_in_its_own_process_gets_the_settings_that_were_given_in_code(boot):
    app = boot(queue_history=0, queue_pool_size=3)
    code = "import artisan_py as a; s = a.runtime.application().settings; print(s.queue_history, s.queue_pool_size)"
    process = start_command(app, ["tinker", "--execute", code], stdout=subprocess.PIPE)
    assert process.communicate()[0].split() == [b"0.0", b"3"]


@pytest.mark.only("sqlite")
def test_schedule_run_stays_for_the_ticks_within_its_minute(app, set_clock, monkeypatch):
    clock = [1_893_499_200.0 + 25]

    def sleep(seconds):
        clock[0] += seconds
        set_clock(clock[0])

    sleep(0)
    monkeypatch.setattr(time, "sleep", sleep)
    Schedule.call(print).every_ten_seconds()
    assert Artisan.call("schedule:run") == 0
    assert (Queue.size(), clock[0] % 60) == (4, 50)


def test_a_background_scheduler_ticks_while_the_only_slot_is_busy(app):
    def long_job():
        wait_until(lambda: Queue.size("beats") >= 2)

    Schedule.call(long_job).without_overlapping()
    Schedule.call(print, queue="beats").every_second()
    stops = [start_in_background(app) for _ in range(2)]
    try:
        wait_until(Queue.size)
        Artisan.call("queue:work --once")
    finally:
        for stop in stops:
            stop()
    assert "DONE" in Artisan.output()


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_workers_scheduler_is_a_child_that_ends_with_it(project, app, ending):
    schedule(project, "Schedule.job(Beat(set())).every_second()")
    worker = project.start("queue:work", "--schedule")
    worker.wait_for_output("DONE")
    children = worker.children()
    worker.signal(ending)
    assert worker.wait() == (0 if ending == signal.SIGTERM else -ending)
    wait_until(lambda: not any(map(is_alive, children)))
    assert (len(children), worker.stderr) == (2, "")


@pytest.mark.only("sqlite")
def test_a_workers_scheduler_is_replaced_if_it_dies(project, app):
    schedule(project, "Schedule.job(Beat(set())).every_second()")
    worker = project.start("queue:work", "--schedule", "--queue=other")
    worker.wait_until(Queue.size)
    [scheduler] = [child for child in psutil.Process(worker.pid).children() if "schedule:work" in child.cmdline()]
    scheduler.kill()
    worker.wait_for_output("starts again")
    before = Queue.size()
    worker.wait_until(lambda: Queue.size() > before)
