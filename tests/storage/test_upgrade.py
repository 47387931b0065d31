"""Databases that 0.1.0 wrote (see released/write.py), and records that a newer release may write."""

import importlib
import json
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import make_url, text
from sqlalchemy.exc import NoSuchTableError

from artisan_py import (
    Bus,
    Cache,
    Caught,
    ConfigurationError,
    LockTimeoutError,
    Progress,
    Queue,
    QueueBusy,
    RateLimiter,
    WithoutOverlapping,
)
from artisan_py.model.outcome import BATCH_CANCELLED, CANCELLED
from artisan_py.storage import time_travel

RELEASED = Path(__file__).with_name("released")
CAUGHT = Caught(7, "Import", "ValueError", "stored")
DAY = 86_400


@pytest.fixture
def database_url(dialect, request, tmp_path):
    url = f"sqlite:///{tmp_path}/old.sqlite" if dialect == "sqlite" else request.getfixturevalue("empty_postgres_url")
    run_script(url, (RELEASED / f"{dialect}.sql").read_text())
    return url


def run_script(url, script):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(make_url(url).database)) as connection:
            connection.executescript(script)
    else:
        with psycopg.connect(url) as connection:
            connection.execute(script)


@pytest.fixture
def app(project, boot):
    shutil.copytree(RELEASED / "app", project.root / "app")
    return boot(app_key="base64:" + "A" * 43 + "=")


@pytest.fixture
def jobs(app):
    return importlib.import_module("app.jobs.work")


@pytest.fixture
def upgrade(app, artisan, committed):
    """Migrate, and make it the moment at which the dump was written."""

    def upgrade():
        artisan("migrate")
        time_travel.advance(app.database, committed("SELECT max(created_at) FROM jobs")[0] - time.time())

    return upgrade


@pytest.fixture
def work_later(app, work):
    """Work once the lease of the dump's worker has lapsed, which a worker would otherwise wait for."""

    def work_later():
        Queue.pause("commands")
        time_travel.advance(app.database, 3600)
        work()

    return work_later


def test_every_job_of_the_release_is_worked_to_its_end(app, jobs, upgrade, work, work_later, artisan, committed):
    upgrade()
    assert set(committed("SELECT verdict FROM jobs")) == {None, CANCELLED.dump(), BATCH_CANCELLED.dump()}
    assert (Queue.find(3).progress, Queue.find(4).state) == (Progress(1, 4, "a quarter"), "waiting")
    assert jobs.Unique("unique").dispatch() is None
    assert {batch.name: batch.total_jobs for batch in Bus.batches()} == {"Empty": 0, "Import": 4, "Stopped": 2}
    artisan("queue:retry 10 15")
    work_later()

    said = list(jobs.said)
    expected = [
        *("holder", "parked", "unique", ("secret", CAUGHT), QueueBusy("mail", 9), "retried", ("context", CAUGHT)),
        *("link 2", "link 3", ("chain's catch", None, ("Fails", "link 4"))),
        *(("queued catch", None, ("Fails", "early")), ("failed then", ("Empty", 0), None)),
        *("member 2", "member 3", "added", ("then", ("Import", 4), None), ("finally", ("Import", 4), None)),
        ("after the stop", ("Stopped", 2), None),
        *(("updated", "Final", "Draft"), ("deleted", "Gone"), ("deleted in secret", "Gone")),
        *("tidied", "swept", "purged drafts", "tick", "tock"),
    ]
    assert sorted(map(repr, said)) == sorted(map(repr, expected))
    assert said.index("holder") < said.index("parked") and said.index("link 2") < said.index("link 3")
    assert Queue.find(5).state == "cancelled"
    assert all(batch.finished for batch in Bus.batches())

    time_travel.advance(app.database, DAY)
    work()
    assert jobs.said[len(said) :] == ["delayed"]
    Queue.resume("paused")
    Queue.resume("commands")
    work()
    assert jobs.said[len(said) :] == ["delayed", "paused"]
    assert sorted(committed("SELECT message FROM failed_jobs WHERE id != 5")) == ["early", "link 4"]
    assert committed("SELECT id FROM jobs") == committed("SELECT job_id FROM job_keys") == []


@pytest.mark.parametrize("lost", [0, 1])
def test_a_cancelled_batch_succeeds_on_retry_unless_the_release_dropped_members(
    database_url, jobs, upgrade, work, work_later, artisan, lost
):
    run_script(database_url, f"UPDATE job_batches SET total_jobs = {2 + lost} WHERE name = 'Stopped'")
    upgrade()
    work_later()
    [batch] = (batch for batch in Bus.batches() if batch.name == "Stopped")
    jobs.said.clear()
    artisan(f"queue:retry-batch {batch.id}")
    work()
    assert (jobs.said, batch.fresh().finished, batch.fresh().cancelled) == (["skipped", "dropped"], True, bool(lost))


def test_a_member_that_the_release_cancelled_is_no_failure(database_url, jobs, upgrade):
    run_script(
        database_url,
        """UPDATE failed_jobs SET exception = 'JobCancelledError',
            batch_id = (SELECT id FROM job_batches WHERE name = 'Stopped') WHERE id = 10;
        UPDATE job_batches SET total_jobs = total_jobs + 1, failed_jobs = 1 WHERE name = 'Stopped'""",
    )
    upgrade()
    [batch] = (batch for batch in Bus.batches() if batch.name == "Stopped")
    assert (batch.failed_jobs, batch.cancelled_jobs, batch.skipped_jobs) == (0, 1, 0)


def test_a_member_that_was_retried_in_a_cancelled_batch_still_runs(database_url, jobs, upgrade, work_later):
    run_script(
        database_url,
        """UPDATE job_batches SET options = replace(options, '"stragglers": null', '"stragglers": []');
        UPDATE jobs SET verdict = NULL, created_at = created_at + 0.1 WHERE verdict LIKE '%batch was cancelled%'""",
    )
    upgrade()
    work_later()
    assert jobs.said.index("skipped") < jobs.said.index("dropped")


def test_a_chain_with_a_gap_in_its_positions_keeps_its_length(app, database_url, upgrade, committed):
    run_script(database_url, "INSERT INTO job_links VALUES ('gap', -2, 'a'), ('gap', -1, 'b'), ('gap', 1, 'c')")
    upgrade()
    assert committed("SELECT job FROM job_links WHERE chain_id = 'gap' ORDER BY position") == ["a", "b", "c"]
    assert app.database.read(lambda connection: app.queue.store.chains.remaining(connection, ["gap"])) == {"gap": 3}


def test_results_cache_values_locks_and_limits_are_kept(upgrade):
    upgrade()
    assert (Queue.find(1).result, Queue.find(2).result) == ({"pages": 3, "cause": CAUGHT}, CAUGHT)
    caught, progress, middleware = Cache.get("values")
    assert (type(caught), type(progress), type(middleware)) == (Caught, Progress, WithoutOverlapping)
    assert (caught, progress, middleware.key, Cache.increment("count")) == (CAUGHT, (1, 2, "half"), "printer", 42)
    assert not Cache.lock("report", 10).acquire()
    with pytest.raises(LockTimeoutError), RateLimiter.throttle("api", allow=1, every=3600):
        pass


def test_the_schedule_knows_its_rows(app, database_url, upgrade, artisan, committed):
    zone = "tzfile(''/usr/share/zoneinfo/Europe/Paris'')"
    run_script(database_url, f"UPDATE scheduled_tasks SET task = replace(task, 'Europe/Paris', '{zone}')")
    upgrade()
    assert [row["last_job_id"] for row in artisan("schedule:list --json")] == list(range(25, 31))
    tasks, queued = committed("SELECT task FROM scheduled_tasks"), committed("SELECT id FROM jobs")
    time_travel.advance(app.database, DAY)
    artisan("schedule:run")
    assert set(committed("SELECT task FROM scheduled_tasks WHERE last_job_id > 30")) >= set(tasks)
    assert len(committed("SELECT id FROM jobs")) == len(queued) + 6


def test_corrupt_records_stay_as_they_are_among_many_that_are_rewritten(database_url, upgrade, committed):
    corrupt = ["", "{", "[1, 2, 3]", "null", '"text"', "[" * 5000]
    rows = ", ".join(f"('{at // 300}', {at}, '{job}')" for at, job in enumerate(corrupt + ["[2, 1]"] * 450))
    run_script(database_url, f"INSERT INTO job_links VALUES {rows}; UPDATE jobs SET guards = '[[1]]' WHERE id = 6")
    upgrade()
    links = committed("SELECT job FROM job_links WHERE chain_id IN ('0', '1') ORDER BY position")
    assert links == corrupt + ['{"total": 2, "pending": 1}'] * 450
    assert committed("SELECT guards FROM jobs WHERE id = 6") == ["[[1]]"]


def test_a_migration_that_fails_changes_nothing(app, database_url, committed):
    run_script(database_url, "DROP TABLE job_statuses")
    before = committed("SELECT job FROM job_links")
    with pytest.raises(NoSuchTableError):
        app.database.migrate()
    assert committed("SELECT job FROM job_links") == before
    assert committed("SELECT version_num FROM artisan_migrations") == ["0001"]


def test_a_table_of_the_applications_with_one_of_the_new_names_is_named(app, database_url, committed):
    run_script(database_url, "CREATE TABLE job_history (employee TEXT)")
    with pytest.raises(ConfigurationError, match=r"of its own named \[job_history\].*rename the table"):
        app.database.migrate()
    assert committed("SELECT version_num FROM artisan_migrations") == ["0001"]


@pytest.fixture
def rewrite(upgrade, sql):
    """Empty the queue, and give a function that changes the text of a column."""
    upgrade()
    for table in ("jobs", "failed_jobs", "job_keys", "job_links", "job_batches"):
        sql(text(f"DELETE FROM {table}"))

    def rewrite(table, column, change):
        for (old,) in sql(text(f"SELECT {column} FROM {table}")):
            sql(text(f"UPDATE {table} SET {column} = :new WHERE {column} = :old"), {"old": old, "new": change(old)})

    return rewrite


def with_a_field_more(record):
    return json.dumps(json.loads(record) | {"colour": "red"})


def test_a_link_with_a_field_more_runs_and_carries_it_along(jobs, rewrite, work, committed):
    Bus.chain([jobs.Say(1), jobs.Say(2), jobs.Fails(3)]).dispatch()
    rewrite("job_links", "job", with_a_field_more)
    work()
    assert jobs.said == [1, 2]
    [options] = committed("SELECT options FROM failed_jobs")
    assert json.loads(options)["newer_fields"] == {"colour": "red"}


@pytest.mark.parametrize("corrupt", ["{", "[1, 2, 3]", '{"queue": 1, "name": 2, "payload": 3}'])
def test_a_corrupt_link_fails_alone(jobs, rewrite, work, committed, corrupt):
    Bus.chain([jobs.Say(1), jobs.Say(2)]).dispatch()
    rewrite("job_links", "job", lambda _: corrupt)
    work()
    assert jobs.said == [1]
    assert committed("SELECT payload FROM failed_jobs") == [corrupt]


def test_a_batchs_options_keep_a_field_more(jobs, rewrite, work, committed):
    Bus.batch([jobs.Say(1)]).then(jobs.Say("then")).dispatch()
    rewrite("job_batches", "options", with_a_field_more)
    work()
    assert jobs.said == [1, "then"]
    [options] = map(json.loads, committed("SELECT options FROM job_batches"))
    assert options["colour"] == "red" and "then" not in options["callbacks"]
