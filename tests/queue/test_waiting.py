import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from sqlalchemy import text
from sqlalchemy.orm import Session

from artisan_py import DB, DispatchError, Job, JobFailedError, PayloadError, Queue, ShouldBeEncrypted, Skip
from artisan_py.queue.encryption import generate_key
from artisan_py.storage.backends.postgres.endings import EndingWakeUps
from artisan_py.storage.jobs import endings
from artisan_py.testing import isolated_queue
from tests.support.models import Note
from tests.support.waiting import wait_until

seen = []


@pytest.fixture(autouse=True)
def forget():
    seen.clear()


@dataclass
class Echo(Job):
    value: object = None

    def handle(self):
        if self.value == "fail":
            raise KeyError("lost")
        return threading.Lock() if self.value == "lock" else self.value


class Private(Echo):
    keep_history = False


class Sealed(Echo, ShouldBeEncrypted):
    pass


class Kept(Private):
    keep_result = 60


class Needless(Echo):
    def middleware(self):
        return [Skip.when(True)]


def refusal(job_id):
    with pytest.raises(DispatchError) as caught:
        Queue.result(job_id, timeout=20)
    return str(caught.value)


def waiters(app):
    return len(app.queue.results._endings._waiters)


def test_it_gives_what_the_job_returned(boot, work):
    boot(app_key=generate_key())
    jobs = [Echo({"rows": (1, 2)}), Echo(), Echo("x" * 65_000), Sealed("secret"), Kept("x" * 100_000), Private()]
    ids = [job.dispatch() for job in jobs]
    work()
    assert [Queue.result(job_id) for job_id in ids] == [job.value for job in jobs]
    assert Queue.result(f" {ids[0]} ", timeout=0) == Queue.find(ids[0]).result == {"rows": (1, 2)}


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (Echo("x" * 66_000), "over 64 KB"),
        (Echo("é" * 20_000), "over 64 KB"),
        (Echo(b"x" * 66_000), "over 64 KB"),
        (Echo("lock"), "cannot be stored"),
        (Private(1), "keep_history"),
    ],
)
@pytest.mark.usefixtures("app")
def test_a_result_that_is_not_kept_is_not_passed_off_as_none(work, job, reason, caplog):
    job_id = job.dispatch()
    work()
    status = Queue.find(job_id)
    assert (status.state, status.attempts, status.result, status.error, caplog.text) == ("done", 1, None, None, "")
    with pytest.raises(PayloadError, match=reason):
        Queue.result(job_id)


@pytest.mark.usefixtures("app")
def test_any_other_end_raises(work):
    ids = [Echo("fail").dispatch(), Needless().dispatch(), Echo().dispatch(delay=60), Echo().dispatch(delay=60)]
    work()
    with pytest.raises(TimeoutError, match=r"within 0\.02 s\. It is delayed"):
        Queue.result(ids[2], timeout=0.02)
    Queue.cancel(ids[2])
    Queue.clear()
    for job_id, said in zip(
        ids, ["^KeyError: 'lost'$", "Needless was skipped", "cancelled", "Echo was cleared"], strict=True
    ):
        with pytest.raises(JobFailedError, match=said):
            Queue.result(job_id)
    for unknown in (99, 0, -1, 10**30):
        assert "No job has the id" in refusal(unknown)


@pytest.mark.parametrize("value", [None, "a value", "fail"])
def test_the_jobs_end_wakes_the_waiter_who_does_not_poll(app, work, monkeypatch, value):
    looks, look = [], endings.ForJobs.ask

    def counted(statement, *arguments):
        answer = look(statement, *arguments)
        looks.append(threading.current_thread().name)
        return answer

    monkeypatch.setattr(endings.ForJobs, "ask", counted)
    monkeypatch.setattr(endings, "_LONGEST_WAIT", 600)
    monkeypatch.setattr(EndingWakeUps, "patience", lambda listener: 600)
    job_id = Echo(value).dispatch()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(Queue.result, job_id, 30)
        wait_until(lambda: "artisan-results" in looks)
        work()
        assert isinstance(waiting.exception(), JobFailedError) if value == "fail" else waiting.result() == value
        assert waiters(app) == 0


def test_many_tasks_wait_on_one_connection_and_leave_the_loop_free(app, work):
    async def main():
        tasks = [asyncio.create_task(Queue.aresult(job_id, timeout=60)) for job_id in ids]
        await asyncio.to_thread(wait_until, lambda: waiters(app) == len(ids))
        tasks.pop().cancel()
        await asyncio.to_thread(wait_until, lambda: waiters(app) == len(tasks))
        assert app.database.engine.pool.checkedout() <= 2
        await asyncio.to_thread(work, "--concurrency=8")
        with pytest.raises(TimeoutError):
            await Queue.aresult(await Echo().adispatch(), timeout=0.01)
        return await asyncio.gather(*tasks)

    ids = [Echo(number).dispatch() for number in range(30)]
    assert asyncio.run(main()) == list(range(29))


@pytest.mark.only("postgres")
def test_a_waiter_outlives_its_connection(app, work, sql):
    ours = "(SELECT oid FROM pg_database WHERE datname = current_database())"
    holders = text(f"SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND database = {ours}")
    job_id = Echo(1).dispatch()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(Queue.result, job_id, 30)
        [[pid]] = wait_until(lambda: sql(holders))
        sql(text(f"SELECT pg_terminate_backend({pid})"))
        wait_until(lambda: sql(holders) not in ([], [(pid,)]))
        work()
        assert waiting.result() == 1


@pytest.mark.usefixtures("tables")
def test_a_job_that_waits_for_the_callers_commit_is_refused(own_engine):
    with DB.transaction():
        assert "never end" in refusal(Echo().dispatch())
    with Session(own_engine) as session:
        session.add(Note())
        assert "never end" in refusal(Echo().dispatch())


@pytest.mark.usefixtures("app")
def test_a_job_cannot_wait_for_itself_or_for_a_child_that_it_holds(work):
    class Parent(Job):
        def handle(self):
            seen.extend([refusal(self.job_id), refusal(Echo().dispatch())])
            return Queue.result(Echo("free").dispatch(detached=True), timeout=20)

    job_id = Parent().dispatch()
    work("--concurrency=2")
    assert "its own result" in seen[0]
    assert "never end" in seen[1]
    assert Queue.result(job_id) == "free"


@pytest.mark.parametrize("framework", ["flask", "fastapi"])
@pytest.mark.parametrize("in_snapshot", [False, True])
def test_a_request_that_has_only_read_releases_the_job_that_it_waits_for(
    own_engine, work, framework, dialect, in_snapshot
):
    shares_the_lock = dialect == "sqlite" and in_snapshot

    def view():
        with Session(own_engine) as session:
            if shares_the_lock:
                session.connection().connection.driver_connection.execute("BEGIN")
            session.get(Note, 1)
            other, job_id = Echo("other").dispatch(), Echo("mine").dispatch()
            with pytest.raises(TimeoutError, match="It is ready"):
                Queue.result(job_id, timeout=0)
            # SQLite's one lock must be given up, with all that is under it.
            assert Queue.find(other).state == ("ready" if shares_the_lock else "waiting")
            pool.submit(work).result()
            return Queue.result(job_id)

    with ThreadPoolExecutor() as pool:
        if framework == "flask":
            from flask import Flask

            web = Flask(__name__)
            web.testing = True
            web.get("/")(view)
            assert web.test_client().get("/").text == "mine"
        else:
            from fastapi import Depends, FastAPI
            from fastapi.testclient import TestClient

            web = FastAPI(dependencies=[Depends(DB.request_scope)])
            web.get("/")(view)
            assert TestClient(web).get("/").json() == "mine"
    assert Queue.size() == (not shares_the_lock)


def test_without_history_it_needs_keep_result(boot, work):
    boot(queue_history=0)
    plain, kept = Echo(1).dispatch(), Kept(2).dispatch()
    work()
    assert Queue.result(kept) == 2
    assert "keep_result" in refusal(plain)


@pytest.mark.only("sqlite")
def test_the_sync_queue_has_the_result_at_once(boot):
    boot(queue_connection="sync")
    first, second = Echo(1).dispatch(), Echo(2).dispatch()
    assert (first, Queue.result(first), asyncio.run(Queue.aresult(second)), Queue.find(first).state) == (
        0,
        1,
        2,
        "done",
    )
    with pytest.raises(JobFailedError, match="skipped"):
        Queue.result(Needless().dispatch())
    assert "QUEUE_CONNECTION=sync" in refusal("0")


@pytest.mark.usefixtures("app")
def test_an_isolated_queue_works_until_the_job_has_ended(own_engine):
    class Parent(Job):
        def handle(self):
            return Queue.result(Echo("nested").dispatch(detached=True))

    for engine in (None, own_engine):
        with isolated_queue(engine) as queue:
            first, _ = Echo(1).dispatch(), Echo(2).dispatch()
            assert (Queue.result(first), Queue.size()) == (1, 1)
            assert asyncio.run(Queue.aresult(Echo(3).dispatch())) == 3
            assert Queue.result(Parent().dispatch()) == "nested"
            with pytest.raises(JobFailedError, match="lost"):
                Queue.result(Echo("fail").dispatch())
            with pytest.raises(TimeoutError, match="travel"):
                Queue.result(later := Echo(4).dispatch(delay=60))
            queue.travel(60)
            assert Queue.result(later) == 4


@pytest.mark.only("sqlite")
@pytest.mark.usefixtures("app")
def test_a_fake_refuses():
    with Queue.fake():
        assert "isolated_queue" in refusal(Echo().dispatch())


def test_a_result_that_cannot_be_rebuilt_here_does_not_hide_the_jobs_state(boot, work):
    boot(app_key=generate_key())
    job_id = Sealed(1).dispatch()
    work()
    boot(app_key=generate_key())
    status = Queue.find(job_id)
    assert (status.state, status.result) == ("done", None)
    assert "APP_KEY" in status.error
    with pytest.raises(PayloadError, match="APP_KEY"):
        Queue.result(job_id)


@pytest.mark.only("postgres")
def test_only_the_end_of_an_awaited_job_sends_a_notification(app, work):
    with app.database.connect() as connection:
        listener, heard = app.database.backend.ends_listener(connection), []
        connection.connection.driver_connection.add_notify_handler(heard.append)
        awaited = Echo().dispatch(queue="later")
        listener.listen_for([awaited])
        for queue, notifications in (("default", 0), ("later", 1)):
            Queue.bulk([Echo(), Echo(1), Echo("fail")])
            work(f"--queue={queue}")
            wait_until(lambda wanted=notifications: connection.scalar(text("SELECT 1")) and len(heard) >= wanted)
            assert len(heard) == notifications
        connection.invalidate()


@pytest.mark.usefixtures("app")
def test_it_works_in_a_test_that_is_wrapped_in_a_transaction(own_engine):
    with own_engine.connect() as connection, connection.begin(), isolated_queue(connection):
        connection.execute(Note.__table__.insert())
        assert Queue.result(Echo(1).dispatch(), timeout=20) == 1


@pytest.mark.usefixtures("tables")
def test_a_job_that_is_held_for_a_transaction_on_another_database_is_refused(boot, work, tmp_path):
    boot(queue_database_url=f"sqlite:///{tmp_path / 'queue.sqlite'}")
    with ThreadPoolExecutor() as pool, DB.transaction() as session:
        session.add(Note())
        job_id = Echo(1).dispatch()
        assert "never end" in refusal(job_id)
        assert "held for a transaction" in str(pool.submit(Queue.result, job_id, 0.02).exception())
    work()
    assert Queue.result(job_id) == 1


@pytest.mark.only("postgres")
def test_it_works_through_a_pooler(boot, pooled_url, work):
    app = boot(database_url=pooled_url)
    job_id = Echo(1).dispatch()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(Queue.result, job_id, 30)
        wait_until(lambda: waiters(app))
        work()
        assert waiting.result() == 1
