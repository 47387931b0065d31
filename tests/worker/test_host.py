"""A worker as the host of the application's event loop, decorators and logging."""

import asyncio
import contextvars
import functools
import os
import re
import signal
import subprocess
import threading
from pathlib import Path

import pytest
import uvloop
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession

import artisan_py
from artisan_py import DB, Context, Event, Job, JobProcessed, Queue, WorkerStarting, WorkerStopping, job
from artisan_py.queue.run.log_records import LOGGERS

sqlite_only = pytest.mark.only("sqlite")


def run_to_the_end(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return asyncio.run(function(*args, **kwargs))

    return wrapper


def passed_through(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@sqlite_only
@pytest.mark.parametrize("concurrency", [1, 3])
def test_all_async_code_of_a_worker_shares_one_loop(app, work, concurrency):
    loops, threads = {}, []

    async def note(name):
        await asyncio.sleep(0)
        loops[name] = asyncio.get_running_loop()

    for event in (WorkerStarting, WorkerStopping, JobProcessed, "named"):

        async def listener(*_, event=event):
            await note(getattr(event, "__name__", event))

        Event.listen(event, listener)

    class Around:
        async def handle(self, job, next):
            await note("middleware")
            await next(job)

    class First:
        def handle(self, job, next):
            threads.append(threading.get_ident())
            next(job)

    class Plain(Job):
        def middleware(self):
            return [First(), Around(), Around()]

        def handle(self):
            threads.append(threading.get_ident())
            Event.dispatch("named")
            raise ValueError

        async def failed(self, error):
            await note("hook")

    class Async(Job):
        async def handle(self):
            await note("job")
            await asyncio.to_thread(Decorated().dispatch_sync)

    class Decorated(Job):
        @passed_through
        async def handle(self):
            await note("decorated")

    Queue.bulk([Plain(), Async(), Decorated()])
    work(f"--concurrency={concurrency}")
    assert set(loops) == {
        *("WorkerStarting", "WorkerStopping", "JobProcessed", "named"),
        *("middleware", "hook", "job", "decorated"),
    }
    (loop,) = set(loops.values())
    assert loop.is_closed()
    assert threads[0] == threads[1]


@sqlite_only
def test_jobs_share_a_client_on_the_loop_that_the_application_chose(project):
    project.write("app/__init__.py", "import asyncio, uvloop; asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())")
    project.write(
        "app/providers/client.py",
        """
        import asyncio, socket
        from artisan_py import Event, Job, WorkerStarting, WorkerStopping

        shared = {}

        async def connect(event: WorkerStarting):
            near, far = socket.socketpair()
            _, shared["writer"] = await asyncio.open_connection(sock=near)
            shared["reader"], shared["far"] = await asyncio.open_connection(sock=far)

        async def echo(word):
            shared["writer"].write(word.encode())
            print("heard", (await shared["reader"].read(99)).decode(), type(asyncio.get_running_loop()).__module__)

        async def disconnect(event: WorkerStopping):
            await echo("goodbye")

        Event.listen(WorkerStarting, connect)
        Event.listen(WorkerStopping, disconnect)
        Event.listen("said", echo)

        class Async(Job):
            async def handle(self):
                await asyncio.gather(echo("async"))

        class Plain(Job):
            def handle(self):
                Event.dispatch("said", "plain")
        """,
    )
    project.python("from app.providers.client import *; Async.dispatch(); Plain.dispatch()")
    result = project.run("queue:work", "--stop-when-empty")
    assert re.findall(r"heard (\w+) uvloop", result.stdout) == ["async", "plain", "goodbye"], result.stderr


def test_an_async_listener_of_a_plain_job_is_in_its_context_and_transaction(probes, work):
    class Child(Job):
        def handle(self):
            probes.Probe("child").write()

    async def listener(label):
        await asyncio.sleep(0)
        probes.Probe(f"{label} of {Context.get('who')}").write()
        Child.dispatch()

    class Parent(Job):
        def __init__(self, label):
            self.label = label

        def handle(self):
            Context.add("who", "Ada")
            probes.Probe("parent").write()
            Event.dispatch("written", self.label)
            assert self.label == "kept"

    Event.listen("written", listener)
    Queue.bulk([Parent("kept"), Parent("lost")])
    work()
    assert probes.writes() == ["child", "kept of Ada", "parent"]


def test_plain_jobs_that_wait_for_the_database_in_a_coroutine_leave_the_loop_free(boot, probes, work):
    probes.execute("INSERT INTO writes VALUES ('')")
    boot(queue_pool_size=2)

    class Counts(Job):
        @passed_through
        async def handle(self, session: AsyncSession):
            await session.execute(text("UPDATE writes SET label = label || '+'"))
            await asyncio.sleep(0.01)

    Queue.bulk([Counts() for _ in range(8)])
    assert work("--concurrency=8").count("DONE") == 8
    assert probes.writes() == ["+" * 8]


def test_a_decorator_may_run_an_async_handle_itself(probes, work):
    class Method(Job):
        @run_to_the_end
        async def handle(self):
            probes.Probe("method").write()

    @job
    @run_to_the_end
    async def function():
        DB.session().execute(text("INSERT INTO writes VALUES ('function')"))

    Queue.bulk([Method(), function.job()])
    work()
    assert probes.writes() == ["function", "method"]


@sqlite_only
def test_a_decorated_async_job_is_cancelled_at_its_timeout(app, work, stored):
    class Around:
        async def handle(self, job, next):
            await next(job)

    class Naps(Job):
        timeout = 0.1

        @passed_through
        async def handle(self):
            await asyncio.sleep(600)

    class Wrapped(Naps):
        middleware = (Around(),)

    ids = Naps.dispatch(), Wrapped.dispatch()
    work()
    assert [stored(job_id).error for job_id in ids] == ["JobTimeoutError: The job timed out after 0.1 s."] * 2


@sqlite_only
@pytest.mark.parametrize("policy", [None, uvloop.EventLoopPolicy], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("ending", ["timeout", "cancel"])
def test_what_an_async_job_started_ends_with_it_and_a_neighbours_goes_on(boot, probes, work, stored, policy, ending):
    boot(queue_lease=1)
    pids, tasks, seen = {"stuck": [], "neighbour": []}, {}, []
    script = "sleep 60 & echo $$ $!; wait; sleep 60"

    async def start_helpers(label):
        program = await asyncio.create_subprocess_shell(script, stdout=subprocess.PIPE)
        popen = subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE)
        tasks[label] = asyncio.create_task(asyncio.sleep(600)), asyncio.create_task(asyncio.to_thread(popen.wait))
        pids[label] += map(int, (await program.stdout.readline() + popen.stdout.readline()).split())

    def survivors(label):
        return sum(map(probes.is_alive, pids[label])), sum(not task.done() for task in tasks[label])

    class Stuck(Job):
        timeout = 1 if ending == "timeout" else 60

        async def handle(self):
            await start_helpers("stuck")
            if ending == "cancel":
                await asyncio.to_thread(contextvars.Context().run, Queue.cancel, stuck)
            await asyncio.sleep(600)

    class Neighbour(Job):
        timeout = 30

        async def handle(self):
            await start_helpers("neighbour")
            while stored(stuck).state == "running" or survivors("stuck")[0]:
                await asyncio.sleep(0.02)
            seen.extend([survivors("stuck"), survivors("neighbour")])
            for pid in pids["neighbour"]:
                os.kill(pid, signal.SIGKILL)

    stuck = Stuck.dispatch()
    Neighbour.dispatch()
    asyncio.set_event_loop_policy(policy and policy())
    try:
        work("--concurrency=2")
    finally:
        asyncio.set_event_loop_policy(None)
    assert (len(pids["stuck"]), seen) == (4, [(0, 0), (4, 2)])


@sqlite_only
def test_a_logging_configuration_does_not_hide_a_jobs_traceback(project):
    project.write(
        "app/providers/logs.py",
        """
        from logging.config import dictConfig
        from artisan_py import Job

        def configure(file):
            handlers = {"file": {"class": "logging.FileHandler", "filename": file}}
            dictConfig({"version": 1, "handlers": handlers, "root": {"handlers": ["file"]}})

        configure("boot.log")

        class Fails(Job):
            def __init__(self, file=None):
                self.file = file

            def handle(self):
                if self.file:
                    configure(self.file)
                raise ValueError("out of paper")
        """,
    )
    project.python("from app.providers.logs import Fails; Fails.dispatch(); Fails.dispatch('job.log')")
    assert project.run("queue:work", "--stop-when-empty").stderr.count("ValueError: out of paper") == 2
    for file in ("boot.log", "job.log"):
        assert (project.root / file).read_text().count("ValueError: out of paper") == 1


def test_every_logger_of_ours_is_kept_enabled():
    source = "".join(file.read_text() for file in Path(artisan_py.__file__).parent.rglob("*.py"))
    assert set(re.findall(r'getLogger\("(artisan_py[^"]*)"\)', source)) == set(LOGGERS)


@sqlite_only
def test_a_record_can_be_made_while_the_interpreter_exits(project):
    result = project.python(
        """
        import logging, os, sys, types

        logging.setLogRecordFactory(types.SimpleNamespace)
        from artisan_py import Job

        class Last:
            def __del__(self, make=logging.getLogRecordFactory(), write=os.write):
                record = make(message="goodbye")
                write(1, f"{record.message} [{record.artisan_context}]".encode())

        sys.last = Last()
        """
    )
    assert (result.stdout, result.stderr) == ("goodbye []", "")


@sqlite_only
@pytest.mark.parametrize("has_provider", [False, True])
def test_gevents_patches_are_named_and_no_job_is_touched(project, probes, stored, has_provider):
    job_id = probes.Probe("job").dispatch()
    project.write("app/__init__.py", "from gevent import monkey; monkey.patch_all()")
    if has_provider:
        project.write("app/providers/app.py", "")
    worker = project.start("queue:work", "--stop-when-empty")
    assert worker.wait() == 1
    assert ("gevent's patches" in worker.stderr, "providers" in worker.stderr) == (True, False)
    assert (stored(job_id).state, stored(job_id).attempts) == ("ready", 0)
