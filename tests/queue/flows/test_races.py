import random

import pytest
from sqlalchemy import select, text

from artisan_py import DB, Bus, WithoutOverlapping
from artisan_py.storage.keys.expiry import hold_without_job
from tests.queue.flows.jobs import Step, broken, counts, failed_jobs, seen, steps, with_callbacks

pytestmark = pytest.mark.only("postgres")


class Droppable(Step):
    def middleware(self):
        return [WithoutOverlapping(self.text).dont_release()]


def test_a_member_whose_row_was_locked_during_the_cancellation_does_not_run(app, work):
    batch = with_callbacks(Bus.batch([steps("ab")])).dispatch()
    with DB.engine().begin() as connection:
        connection.execute(select(app.database.tables.jobs).with_for_update())
        batch.cancel()
    work()
    assert (seen, counts(batch)) == (["finally"], (2, 0, 0))


@pytest.fixture
def batch_with_a_failure(app, work):
    broken.add("retried")
    batch = Bus.batch([Step("retried"), Step("unstarted")]).allow_failures().dispatch()
    work("--max-jobs=1")
    broken.clear()
    return batch


def test_a_retry_does_not_revive_a_member_whose_row_was_locked(app, work, batch_with_a_failure):
    with DB.engine().begin() as connection:
        connection.execute(select(app.database.tables.jobs).with_for_update())
        batch_with_a_failure.cancel()
        failed_jobs().retry()
    work()
    assert seen == ["retried"]


def test_a_retry_does_not_revive_a_member_that_was_still_being_added(app, work, batch_with_a_failure):
    with DB.engine().begin() as connection:
        batch_with_a_failure.add([Step("added")], session=connection)
        batch_with_a_failure.cancel()
        failed_jobs().retry()
    work()
    assert seen == ["retried"]


def test_a_retry_does_not_revive_members_that_were_still_being_made(app, work, batch_with_a_failure):
    def members():
        yield Step("added")
        batch_with_a_failure.cancel()
        failed_jobs().retry()

    batch_with_a_failure.add(members())
    work()
    assert seen == ["retried"]


def test_workers_that_drop_members_of_the_same_batches_do_not_deadlock(app, project):
    members = [Droppable(str(number)) for number in range(200)]
    keys = [job.middleware()[0].stored_keys(job, cipher=None)[0] for job in members]
    hold_without_job(app.queue.store, -1, keys, 600, {})
    with DB.transaction():
        batches, chance = [Bus.batch([]).dispatch() for _ in range(4)], random.Random(1)
        for member in members:
            chance.choice(batches).add([member])
    worker = project.start("queue:work", "--processes=3", "--concurrency=6", "--stop-when-empty")
    assert worker.wait(60) == 0
    with DB.engine().connect() as connection:
        assert connection.scalar(text("SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()")) == 0
    assert all(batch.fresh().finished for batch in batches)
