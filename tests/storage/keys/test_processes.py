"""Keys and unique jobs between real processes."""

import os
import signal

import pytest
from sqlalchemy import text

from artisan_py import DB, Queue

JOBS = """
    import os, time
    from dataclasses import dataclass
    from pathlib import Path
    from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
    from artisan_py import Job, ShouldBeUnique, WithoutOverlapping

    class Base(DeclarativeBase):
        pass

    class Counter(Base):
        __tablename__ = "counters"
        id: Mapped[int] = mapped_column(primary_key=True)
        value: Mapped[int]

    def note(line):
        with open("trace", "a") as trace:
            trace.write(f"{line}\\n")

    class Keyed(Job):
        def middleware(self):
            return [WithoutOverlapping("product:1").shared()]

    @dataclass
    class Add(Keyed):
        counter: Counter
        number: int

        def handle(self):
            note(f"start {self.number}")
            self.counter.value += 1
            note(f"end {self.number}")

    @dataclass
    class Hang(Keyed):
        timeout: float = 60

        def handle(self):
            if self.attempts() == 1:
                note(os.getpid())
                time.sleep(600)

    class Next(Keyed):
        def handle(self):
            note("next")

    class Rebuild(Job, ShouldBeUnique):
        def handle(self):
            pass
"""


@pytest.fixture
def jobs(project, app):
    project.write("app/jobs.py", JOBS)
    return app.project.modules("jobs")[0]


def trace(project):
    file = project.root / "trace"
    return file.read_text().splitlines() if file.exists() else []


def test_jobs_of_one_key_take_turns_in_order_and_lose_no_update(project, jobs):
    jobs.Base.metadata.create_all(DB.engine())
    with DB.transaction() as session:
        session.add(counter := jobs.Counter(value=0))
        Queue.bulk(jobs.Add(counter, number) for number in range(200))
    printed = project.run("queue:work", "--stop-when-empty", "--processes=4", "--concurrency=2").stdout
    assert trace(project) == [f"{step} {number}" for number in range(200) for step in ("start", "end")]
    assert printed.count("DONE") == printed.count("RUNNING") == 200
    with DB.session() as session:
        assert session.scalar(text("SELECT value FROM counters")) == 200


@pytest.mark.parametrize("ending", ["killed", "timed out", "cleared"])
def test_the_key_is_free_once_its_holder_has_really_stopped(project, jobs, ending):
    jobs.Hang(0.5 if ending == "timed out" else 60).dispatch(queue="first")
    jobs.Next.dispatch()
    worker = project.start("queue:work", "--queue=first,default", "--stop-when-empty")
    holder = int(worker.wait_until(lambda: trace(project))[0])
    if ending == "killed":
        os.kill(holder, signal.SIGKILL)
    elif ending == "cleared":
        Queue.clear("first")
    assert worker.wait() == 0
    assert (trace(project)[1:], Queue.size("*")) == (["next"], 0)


def test_sixteen_processes_dispatch_one_unique_job_at_once(project, jobs):
    code = """
        import multiprocessing
        from app.jobs import Rebuild
        from artisan_py import Queue

        def dispatch(barrier, results):
            Queue.size()
            barrier.wait()
            results.put(Rebuild.dispatch())

        Queue.size()
        processes = multiprocessing.get_context("fork")
        barrier, results = processes.Barrier(16), processes.Queue()
        for _ in range(16):
            processes.Process(target=dispatch, args=(barrier, results)).start()
        print(sum(results.get() is not None for _ in range(16)))
    """
    assert (project.python(code).stdout, Queue.size()) == ("1\n", 1)
