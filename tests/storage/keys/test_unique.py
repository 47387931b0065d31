from dataclasses import dataclass

import pytest
from sqlalchemy import create_engine, delete
from sqlalchemy.orm import Session

from artisan_py import DB, Artisan, Job, Middleware, Queue, ShouldBeUnique, ShouldBeUniqueUntilProcessing
from tests.support.models import Note, create_tables, saved
from tests.support.waiting import in_another_thread, wait_until

runs = []


@pytest.fixture(autouse=True)
def forget():
    runs.clear()


@dataclass
class Rebuild(Job, ShouldBeUnique):
    what: object
    delete_when_missing_models = True

    def handle(self):
        runs.append(self.what)


class Refresh(Rebuild, ShouldBeUniqueUntilProcessing):
    pass


def test_twins_are_skipped_on_every_path(app, work):
    assert Rebuild.dispatch({"a": 1, "b": {1, 9}}) is not None
    twin = Rebuild({"b": {9, 1}, "a": 1})
    assert twin.dispatch(queue="other") is Queue.push(twin) is Queue.later(5, twin) is None
    assert Queue.bulk([twin, Rebuild(2), Rebuild(2)]) == 1
    with DB.transaction():
        assert twin.dispatch() is None
        assert (Rebuild.dispatch(3) is None, Rebuild.dispatch(3) is None) == (False, True)
    work()
    assert len(runs) == 3
    assert twin.dispatch() is not None


def test_unique_id_and_unique_for(app):
    class ByParity(Rebuild):
        def unique_id(self):
            return self.what % 2

    class Briefly(Rebuild):
        unique_for = 0.05

    assert [ByParity.dispatch(number) is None for number in range(4)] == [False, False, True, True]
    Briefly.dispatch(1)
    wait_until(lambda: Briefly.dispatch(1))


def test_a_job_stays_unique_while_it_runs_and_backs_off(app, work):
    class Flaky(Rebuild):
        tries = 2
        backoff = 3600

        def handle(self):
            runs.append(self.dispatch())
            raise ValueError

    Flaky.dispatch(1)
    work()
    assert runs == [None]
    assert Flaky.dispatch(1) is None


@pytest.mark.parametrize("ending", ["rolled back", "cleared", "cancelled", "lost its model"])
def test_a_job_that_is_gone_is_accepted_again(app, work, ending):
    create_tables()
    job = Rebuild(saved(Note()))
    with DB.session() as session:
        job_id = job.dispatch(session=session)
        session.rollback() if ending == "rolled back" else session.commit()
        if ending == "cleared":
            Queue.clear()
        elif ending == "cancelled":
            Queue.cancel(job_id)
        elif ending == "lost its model":
            session.execute(delete(Note))
            session.commit()
            work()
    assert job.dispatch() is not None


def test_until_processing_accepts_a_twin_once_the_first_has_started(app, work):
    class Flaky(Refresh):
        tries = 2

        def handle(self):
            runs.append(self.job_id)
            if len(runs) == 1:
                twins = [Queue.push(self, detached=True) for _ in range(2)]
                assert [twin is None for twin in twins] == [False, True]
                raise ValueError

    first = Flaky.dispatch(1)
    assert Flaky.dispatch(1) is None
    assert "FAIL" not in work()
    assert (len(runs), runs.count(first)) == (3, 2)
    assert Flaky.dispatch(1) is not None


def test_until_processing_stays_unique_when_middleware_releases_it(app, work):
    class Later(Middleware):
        def handle(self, job, next):
            job.release(3600)

    Queue.middleware(Later)
    Refresh.dispatch(1)
    work()
    assert (runs, Refresh.dispatch(1)) == ([], None)


@pytest.mark.only("postgres")
@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
@pytest.mark.parametrize("kind", [Rebuild, Refresh])
def test_open_transactions_dispatch_twins_in_opposite_order(app, work, database_url, isolation, kind):
    engine = create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"), isolation_level=isolation)
    # One thread: if either waited for the other, the test would hang.
    with Session(engine) as one, Session(engine) as other:
        for session, what in [(one, "a"), (other, "b"), (one, "b"), (other, "a")]:
            kind(what).dispatch(session=session)
        one.commit()
        other.commit()
    engine.dispose()
    assert work("--concurrency=4").count("SKIPPED") == 2
    assert sorted(runs) == ["a", "b"]


@pytest.mark.only("postgres")
def test_a_twin_that_stands_for_uncommitted_data_does_not_start_before_the_commit(app):
    Refresh.dispatch(1)
    with DB.transaction():
        assert Refresh.dispatch(1) is None
        in_another_thread(lambda: Artisan.call("queue:work --max-time=0.1"))
        assert runs == []
    Artisan.call("queue:work --once")
    assert runs == [1]


@pytest.mark.only("postgres")
def test_an_old_snapshot_does_not_mistake_a_finished_job_for_a_twin(app, work, database_url):
    engine = create_engine(
        database_url.replace("postgresql:", "postgresql+psycopg:"), isolation_level="REPEATABLE READ"
    )
    Rebuild.dispatch(1)
    with Session(engine) as session:
        Rebuild(2).dispatch(session=session)
        in_another_thread(work)
        Rebuild(1).dispatch(session=session)
        session.commit()
    engine.dispose()
    work()
    assert runs == [1, 2, 1]
