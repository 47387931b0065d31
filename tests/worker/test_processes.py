import asyncio
import importlib
import signal
import threading
from itertools import pairwise

import psycopg
import pytest

from artisan_py import DB, Job, Queue
from artisan_py.storage.backends.postgres.wakeups import channel
from artisan_py.storage.workers.register import WorkerStore

sqlite_only = pytest.mark.only("sqlite")


@pytest.mark.only("postgres")
def test_processes_times_concurrency_jobs_run_at_once_and_max_jobs_counts_them_all(project, probes, workers):
    Queue.bulk(probes.Probe("job", "wait") for _ in range(9))
    worker = project.start("queue:work", "--processes=2", "--concurrency=2", "--max-jobs=5", "--name=night")
    started = worker.wait_until(lambda: len(marks := probes.marks("job")) == 4 and marks)
    assert {mark.pid for mark in started} == set(worker.children()) == {row.pid for row in workers()}
    assert [(row.name, row.concurrency) for row in workers()] == [("night", 2)] * 2
    probes.open_gate()
    assert (worker.wait(), len(probes.marks("job")), Queue.size()) == (0, 5, 4)


@sqlite_only
def test_plain_jobs_get_threads_and_async_jobs_share_one_event_loop(app, work):
    threads, tasks, loops = threading.Barrier(3, timeout=30), asyncio.Barrier(3), set()

    class Plain(Job):
        def handle(self):
            threads.wait()

    class Async(Job):
        async def handle(self):
            loops.add(asyncio.get_running_loop())
            await tasks.wait()

    Queue.bulk([Plain(), Async()] * 3)
    assert (work("--concurrency=6").count("DONE"), len(loops)) == (6, 1)


@sqlite_only
def test_a_child_that_outgrew_its_memory_is_replaced_between_jobs(project, probes):
    Queue.bulk([probes.Probe("job"), probes.Probe("job", "grow"), probes.Probe("job"), probes.Probe("job")])
    result = project.run("queue:work", "--max-jobs=3", "--memory=240")
    first, second, third = (mark.pid for mark in probes.marks("job-end"))
    assert first == second != third
    assert result.stderr.count("outgrew 240 MB") == 1


@sqlite_only
def test_rest_pauses_after_each_job_and_max_time_ends_the_worker(probes, work):
    Queue.bulk([probes.Probe("job")] * 3)
    work("--rest=0.1")
    assert [later.at - earlier.at >= 0.1 for earlier, later in pairwise(probes.marks("job"))] == [True, True]
    Queue.bulk([probes.Probe("slow", "sleep", seconds=0.3)] * 2)
    work("--max-time=0.25")
    assert Queue.size() >= 1


def test_a_hint_or_a_due_time_wakes_an_idle_worker(project, probes, workers, no_polling):
    worker = project.start("queue:work", "--sleep=600", QUEUE_LEASE=600)
    worker.wait_until(workers)
    for count in range(1, 6):
        probes.Probe("job").dispatch()
        worker.wait_for_output("DONE", count)
    probes.mark("dispatched")
    probes.Probe("delayed").dispatch(delay=0.3)
    (started,) = worker.wait_until(lambda: probes.marks("delayed"))
    assert started.at - probes.marks("dispatched")[0].at > 0.29


@pytest.mark.only("postgres")
def test_a_dispatch_notifies_only_once_its_job_can_be_seen(app, database_url):
    with psycopg.connect(database_url, autocommit=True) as listener:
        listener.execute(f'LISTEN "{channel(app.database.tables)}"')
        with DB.transaction():
            Nothing.dispatch()
            assert not list(listener.notifies(timeout=0.05))
        assert list(listener.notifies(timeout=30, stop_after=1))


class Nothing(Job):
    def handle(self):
        pass


@sqlite_only
def test_a_restart_that_was_asked_for_is_not_forgotten_when_the_child_dies(project, probes, app):
    probes.Probe("job", "sleep", timeout=1.5).dispatch()
    worker = project.start("queue:work", QUEUE_LEASE=1)
    worker.wait_until(lambda: probes.marks("job"))
    WorkerStore(app.queue.store).request_restart()
    assert worker.wait() == 0
    assert "FAIL" in worker.stdout


@sqlite_only
@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("raise KeyError('SECRET_NAME')", "SECRET_NAME"),
        ("import os; os._exit(0)", "exited with code 0 while it loaded the project"),
        ("import os, signal; os.kill(os.getpid(), signal.SIGUSR1)", "while it loaded the project"),
    ],
)
def test_a_child_that_cannot_boot_ends_the_worker_with_the_cause(project, probes, stored, code, said):
    job_id = probes.Probe("job").dispatch()
    project.write("app/providers/broken.py", code)
    worker = project.start("queue:work")
    assert (worker.wait(), stored(job_id).attempts) == (1, 0)
    assert said in worker.stderr


@pytest.mark.only("postgres")
def test_missing_tables_are_named_with_the_remedy(project, empty_postgres_url):
    result = project.run("queue:work", check=False, DATABASE_URL=empty_postgres_url)
    assert (result.returncode, result.stderr.count("artisan-py migrate"), "Traceback" in result.stderr) == (1, 1, False)


@sqlite_only
def test_listen_reloads_on_a_change_and_outlives_broken_code(project, probes):
    def announce(version):
        project.write("app/providers/version.py", f"from app.jobs.probes import mark\nmark({version!r})")

    announce("first")
    worker = project.start("queue:listen")
    worker.wait_until(lambda: probes.marks("first"))
    project.write("app/providers/version.py", "def broken(:")
    worker.wait_for_output("SyntaxError")
    probes.Probe("job").dispatch()
    announce("second")
    worker.wait_for_output("DONE")
    assert probes.marks("job")[0].pid in {mark.pid for mark in probes.marks("second")}
    worker.signal(signal.SIGINT)
    assert worker.wait() == 0


@sqlite_only
def test_a_class_from_tinker_fails_in_a_separate_worker_with_the_reason(project, app, work):
    code = """
from artisan_py import Dispatchable, Event, ShouldQueue
class Pinged(Dispatchable): pass
class Answer(ShouldQueue):
    def handle(self, event: Pinged): pass
Event.listen(Pinged, Answer)
Pinged.dispatch()
"""
    project.run("tinker", "--execute", code)
    work()
    assert "Answer lived only in the process that dispatched it" in Queue.find(1).error


@sqlite_only
def test_the_applications_logging_is_untouched_and_no_line_is_doubled(project, probes):
    project.write("app/providers/logs.py", "import logging\nlogging.basicConfig(format='mine: %(message)s')")
    probes.Probe("job", "raise_error").dispatch()
    result = project.run("queue:work", "--stop-when-empty")
    assert result.stderr.startswith("mine: Probe (job 1) failed.")
    assert (result.stderr.count("failed."), result.stderr.count("RuntimeError: out of paper")) == (1, 1)
    assert len(result.stdout.splitlines()) == 2


def test_an_application_that_forks_loses_no_job_when_the_parent_exits_first(project, probes):
    project.python(
        """
        import os
        from app.jobs.probes import Probe, execute
        from artisan_py import Queue

        Probe("parent").dispatch()
        execute("SELECT 1")
        parent_alive, child_started = os.pipe(), os.pipe()
        if os.fork():
            os.read(child_started[0], 1)
            Probe("parent").dispatch()
            from artisan_py import runtime
            runtime.application().close()
        else:
            os.close(parent_alive[1])
            for number in range(12):
                Probe("child").dispatch()
                if number == 1:
                    os.write(child_started[1], b"!")
                    os.read(parent_alive[0], 1)
            os._exit(0)
    """,
        DATABASE_URL=apart(project),
    )
    assert (
        project.python("from artisan_py import Queue; print(Queue.size())", DATABASE_URL=apart(project)).stdout
        == "14\n"
    )


def apart(project):
    """On SQLite the test's own connection would keep the write-ahead log alive, and so hide the loss."""
    return project.database_url.replace("test.sqlite", "apart.sqlite")


def test_a_job_may_fork(project, probes, stored):
    project.write(
        "app/jobs/forking.py",
        """
        import multiprocessing, os, sys
        from app.jobs.probes import Probe

        class Forking(Probe):
            def fork(self):
                if (pid := os.fork()) == 0:
                    sys.exit(7)
                assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
                process = multiprocessing.get_context("fork").Process(target=Probe("inner", "write").dispatch)
                process.start()
                process.join()
        """,
    )
    importlib.invalidate_caches()
    importlib.import_module("app.jobs.forking").Forking("outer", "fork", "write").dispatch()
    result = project.run("queue:work", "--stop-when-empty")
    assert (result.stdout.count("DONE"), len(result.stdout.splitlines()), result.stderr) == (2, 4, "")
    assert probes.writes() == ["inner", "outer"]


@sqlite_only
def test_the_worker_needs_nothing_that_windows_lacks(project, probes):
    Queue.bulk([probes.Probe("job"), probes.AsyncProbe("job")])
    project.python("""
        import asyncio, concurrent.futures.thread, os, select, signal, subprocess, sys, tempfile
        import psutil, sqlalchemy.ext.asyncio, typer, rich.console

        for module, names in (
            (os, "fork register_at_fork killpg getpgrp getuid pread O_ASYNC"),
            (signal, "SIGKILL SIGQUIT SIGHUP SIGUSR2 SIGTSTP SIGSTOP SIGCONT"),
            (select, "poll"),
        ):
            for name in names.split():
                delattr(module, name)
        sys.modules["fcntl"] = sys.modules["resource"] = None
        from artisan_py import Artisan
        assert Artisan.call("queue:work --stop-when-empty --concurrency=2") == 0
    """)
    assert len(probes.marks("job-end")) == 2
