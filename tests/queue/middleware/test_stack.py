import asyncio

import pytest
from sqlalchemy import select

from artisan_py import DB, ConfigurationError, DispatchError, Job, Middleware, Queue, ShouldBeEncrypted
from artisan_py.queue.encryption import generate_key

trace = []
pytestmark = pytest.mark.only("sqlite")


@pytest.fixture(autouse=True)
def forget():
    trace.clear()


class Plain(Middleware):
    def handle(self, job, next):
        trace.append("plain in")
        try:
            next(job)
        finally:
            trace.append("plain out")


class Async:
    async def handle(self, job, next):
        trace.append("async in")
        await asyncio.sleep(0)
        try:
            await next(job)
        finally:
            trace.append("async out")


class PlainJob(Job):
    def middleware(self):
        return [Async(), Plain()]

    def handle(self):
        asyncio.run(asyncio.sleep(0))
        trace.append("handle")
        raise ValueError("from handle")


class AsyncJob(PlainJob):
    async def handle(self):
        await asyncio.sleep(0)
        trace.append("handle")
        raise ValueError("from handle")


@pytest.mark.parametrize("job", [PlainJob, AsyncJob])
def test_plain_and_async_middleware_wrap_plain_and_async_jobs(app, work, job):
    Queue.middleware(Plain)
    job_id = job.dispatch()
    work()
    assert trace == ["plain in", "async in", "plain in", "handle", "plain out", "async out", "plain out"]
    assert Queue.find(job_id).error == "ValueError: from handle"


def test_a_job_whose_next_is_never_called_is_skipped(app, work):
    class Swallow(Middleware):
        def handle(self, job, next):
            pass

    Queue.middleware(Swallow())
    PlainJob.dispatch()
    assert "SKIPPED" in work()
    assert (trace, Queue.size()) == ([], 0)


def test_async_middleware_that_forgets_to_await_next_loses_no_job(app, work):
    class Forgetful:
        async def handle(self, job, next):
            next(job)

    Queue.middleware(Forgetful())
    job_id = AsyncJob.dispatch()
    work()
    assert "await next(job)" in Queue.find(job_id).error


def test_a_release_by_middleware_is_no_attempt(app, work):
    class Once(Middleware):
        def handle(self, job, next):
            trace.append("seen")
            next(job) if len(trace) > 1 else job.release()

    class Count(Job):
        def handle(self):
            trace.append(self.attempts())

    Queue.middleware(Once)
    Count.dispatch()
    work()
    assert trace == ["seen", "seen", 1]


@pytest.mark.parametrize("given", [Plain(), [Plain], ["text"]])
def test_what_is_not_a_list_of_middleware_is_refused(app, given):
    class Wrong(PlainJob):
        def middleware(self):
            return given

    with pytest.raises(DispatchError, match="middleware"):
        Wrong.dispatch()


class Secret(Job, ShouldBeEncrypted):
    keep_result = 60

    def __init__(self, text):
        self.text = text

    def handle(self):
        return self.text


def test_an_encrypted_job_is_unreadable_in_the_database_and_survives_a_key_rotation(boot, work):
    old, new = "base64:" + "+/" * 21 + "A=", generate_key()
    tables = boot(app_key=old).database.tables
    lost, kept = Secret("hunter2").dispatch(queue="first"), Secret.dispatch("hunter2")
    with DB.session() as session:
        assert "hunter2" not in str(session.execute(select(tables.jobs)).all())

    boot(app_key=new)
    work("--queue=first")
    assert "APP_PREVIOUS_KEYS" in Queue.find(lost).error

    boot(app_key=new, app_previous_keys=old)
    work()
    assert Queue.find(kept).result == "hunter2"
    with DB.session() as session:
        assert "hunter2" not in str(session.execute(select(tables.job_statuses)).all())


@pytest.mark.parametrize(("key", "message"), [(None, "key:generate"), ("too short", "32 bytes")])
def test_an_encrypted_job_needs_a_good_key(boot, key, message):
    boot(**{"app_key": key} if key else {})
    with pytest.raises(ConfigurationError, match=message):
        Secret.dispatch("hunter2")
