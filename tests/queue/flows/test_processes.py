import pytest
from sqlalchemy import text

from artisan_py import DB, Bus, Queue
from tests.queue.flows.jobs import (
    Step,
    actions,
    counts,
    ends,
    failed_jobs,
    rows,
    seen,
    steps,
    with_callbacks,
    write_note,
)
from tests.support.waiting import wait_until

JOBS = """
    import os, signal, time
    from dataclasses import dataclass
    from pathlib import Path
    from sqlalchemy import text
    from artisan_py import DB, Job, ShouldBeUnique, WithoutOverlapping

    @dataclass
    class Mark(Job):
        name: str

        def handle(self):
            DB.session().execute(text("INSERT INTO marks VALUES (:name)"), {"name": self.name})

    class Together(Mark):
        def handle(self):
            Path(f"arrived-{self.name}").touch()
            while len(list(Path().glob("arrived-*"))) < 8:
                time.sleep(0.002)
            if int(self.name) % 2:
                super().handle()

    class Crash(Mark):
        def handle(self):
            os.kill(os.getpid(), signal.SIGKILL)

    class Keyed(Mark):
        def middleware(self):
            return [WithoutOverlapping(int(self.name) % 3).shared()]

        def handle(self):
            if int(self.name) % 2:
                super().handle()
                self.batch().add([Mark("added")])

    class Droppable(Mark):
        def middleware(self):
            return [WithoutOverlapping(int(self.name) % 3).shared().dont_release()]

        def handle(self):
            pass
"""

KILLER = """
    import os, signal
    from pathlib import Path
    from artisan_py import Event, JobProcessed, ServiceProvider
    from sqlalchemy import Engine, event

    def die_once(*_):
        if not Path("killed").exists():
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    def after_statement(connection, cursor, statement, *_):
        if statement.replace("public.", "").startswith("INSERT INTO jobs"):
            die_once()

    class Killer(ServiceProvider):
        def boot(self):
            if os.environ.get("MOMENT") == "before the commit":
                event.listen(Engine, "after_cursor_execute", after_statement)
            if os.environ.get("MOMENT") == "after the commit":
                Event.listen(JobProcessed, die_once)
"""


@pytest.fixture
def jobs(project, boot):
    project.write("app/jobs/marks.py", JOBS)
    boot()
    with DB.transaction() as session:
        session.execute(text("CREATE TABLE marks (name TEXT)"))
    from app.jobs import marks

    return marks


def marks():
    with DB.engine().connect() as connection:
        return sorted(connection.scalars(text("SELECT name FROM marks")))


def test_eight_workers_finishing_together_queue_each_callback_once(project, jobs):
    members = [jobs.Together(str(number)) for number in range(8)]
    batch = Bus.batch(members).then(jobs.Mark("then")).finally_(jobs.Mark("finally")).dispatch()
    worker = project.start("queue:work", "--processes=8")
    worker.wait_until(lambda: Queue.size() == 0)
    assert (marks(), counts(batch)) == ([*"1357", "finally", "then"], (8, 0, 0))


@pytest.mark.parametrize("moment", ["before the commit", "after the commit"])
def test_a_kill_between_two_links_queues_the_next_exactly_once(project, jobs, moment):
    project.write("app/providers/killer.py", KILLER)
    Bus.chain(map(jobs.Mark, "abc")).dispatch()
    project.start("queue:work", MOMENT=moment).wait_until(lambda: Queue.size() == 0)
    assert (project.root / "killed").exists()
    assert (marks(), rows("job_links")) == (["a", "b", "c"], 0)


def test_a_members_third_crash_counts_as_its_failure(project, jobs):
    pending = Bus.batch([[jobs.Crash("a"), jobs.Mark("b")]]).catch(jobs.Mark("catch")).finally_(jobs.Mark("finally"))
    batch = pending.dispatch()
    project.start("queue:work").wait_until(lambda: Queue.size() == 0)
    assert (marks(), counts(batch)) == (["catch", "finally"], (2, 0, 1))


@pytest.mark.only("postgres")
def test_batches_that_share_keys_add_and_drop_members_without_a_deadlock(project, jobs):
    with DB.transaction():
        batches = [Bus.batch([jobs.Mark("first")]).finally_(jobs.Mark("finally")).dispatch() for _ in range(5)]
        for number in range(200):
            batches[number % 5].add([jobs.Keyed(str(number)), jobs.Droppable(str(number + 1))])
    worker = project.start("queue:work", "--processes=3", "--concurrency=4", "--stop-when-empty")
    assert worker.wait(60) == 0
    with DB.engine().connect() as connection:
        assert connection.scalar(text("SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()")) == 0
    assert [counts(batch) for batch in batches] == [(101, 0, 0)] * 5
    assert (marks().count("added"), marks().count("finally")) == (100, 5)


@pytest.mark.only("postgres")
def test_a_member_that_has_added_jobs_holds_up_no_other_member(tables, work):
    def add_and_wait(job):
        write_note("uncommitted")
        job.batch().add([Step("added")])
        seen.append("adding")
        wait_until(lambda: job.batch().processed_jobs == 1, timeout=10)

    actions.update(a=add_and_wait, b=lambda job: wait_until(lambda: "adding" in seen))
    with_callbacks(Bus.batch(steps("ab"))).dispatch()
    work("--concurrency=2")
    assert (seen[:4], sorted(seen[4:])) == (["adding", "b", "a", "added"], ["finally", "then"])


def test_a_batch_that_is_cancelled_and_retried_under_workers_runs_each_member_once(project, jobs):
    names = [str(number) for number in range(0, 240, 2)]
    members = Bus.batch([[jobs.Keyed(name), jobs.Mark(name)] for name in names]).then(jobs.Mark("then"))
    Bus.chain([members, jobs.Mark("last")]).dispatch()
    [batch] = Bus.batches()
    worker = project.start("queue:work", "--processes=2", "--concurrency=4")
    for done in range(10, 200, 20):
        worker.wait_until(lambda: batch.fresh().done_jobs >= done)  # noqa: B023  (called at once)
        if batch.cancel().cancelled and done % 40 == 10:
            worker.wait_until(lambda: batch.fresh().skipped_jobs or batch.fresh().finished)
        failed_jobs().retry_batch(batch.id)
    worker.wait_until(lambda: Queue.size() == 0)
    assert (marks(), ends(batch)) == (sorted([*names, "last", "then"]), (240, 0, 0))
    assert rows("skipped_jobs") == rows("job_links") == rows("job_keys") == 0
