"""Nothing hangs behind SQLite's write lock."""

import sqlite3
from contextlib import closing

import pytest

from artisan_py import Queue
from artisan_py.dashboard import actions

pytestmark = pytest.mark.only("sqlite")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(actions, "_PATIENCE", 0.1)


@pytest.fixture
def other(app):
    app.database.require_tables()
    with closing(sqlite3.connect(app.database.url.database, isolation_level=None)) as connection:
        connection.execute("CREATE TABLE writes (who TEXT)")
        yield connection


def test_pages_and_buttons_name_the_job_that_holds_it_and_cancel_stops_that(app, visitor, jobs, project, other):
    waiting = jobs.Note().dispatch(queue="mail")
    Queue.pause("mail")
    project.start("queue:work", "--queue=mail", QUEUE_LEASE=2).wait_until(app.monitor.workers)
    holder = jobs.Writing().dispatch()
    worker = project.start("queue:work")
    named = f"Writing (job {holder}) has held SQLite's write lock for"
    worker.wait_until(lambda: named in visitor.read("/batches"))
    worker.wait_until(lambda: "blocked" in visitor.read("/"))
    page = visitor.read(f"/jobs/{waiting}")
    assert f"No job can start meanwhile. See job {holder}" in page
    assert "No worker" not in page
    for action, fields in {"pause": {"queue": "default"}, "cancel": {"job": waiting}}.items():
        assert f"This could not be completed. {named}" in visitor.press(action, **fields)
    assert (Queue.is_paused("default"), Queue.find(waiting).state) == (False, "ready")

    assert "could not" not in visitor.press("cancel", job=holder)
    worker.wait_until(lambda: Queue.find(holder).state == "cancelled")
    assert other.execute("SELECT * FROM writes").fetchall() == []
    assert named not in visitor.read("/")


@pytest.mark.parametrize("kind", ["Writing", "WritingAsync"])
def test_queue_cancel_stops_the_holder_beside_a_neighbour_that_goes_on(app, jobs, project, other, kind):
    neighbour = jobs.Import().dispatch()
    worker = project.start("queue:work", "--concurrency=2")
    worker.wait_until(lambda: Queue.find(neighbour).progress)
    holder = getattr(jobs, kind)().dispatch()
    worker.wait_until(lambda: (lock := app.monitor.write_lock()) and lock.job_id == holder)
    assert Queue.cancel(holder)
    project.write("app/jobs/go", "")
    worker.wait_until(lambda: [Queue.find(one).state for one in (holder, neighbour)] == ["cancelled", "done"])
    assert other.execute("SELECT * FROM writes").fetchall() == []


def test_a_lock_that_no_job_holds_is_named_too(visitor, other):
    other.execute("BEGIN IMMEDIATE")
    assert "write lock is held by another connection" in visitor.read("/")
    assert "could not be completed. SQLite's write lock is held by another" in visitor.press("pause", queue="mail")
    other.execute("ROLLBACK")
    assert "write lock" not in visitor.press("pause", queue="mail")
