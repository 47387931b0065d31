"""An insert has only the columns that its jobs use, and on SQLite its ids come from the driver's count."""

from dataclasses import dataclass

import pytest
from sqlalchemy import select

from artisan_py import Job, Queue, ShouldBeUnique
from artisan_py.model.job import NewJob


@dataclass
class Plain(Job):
    number: int

    def handle(self): ...


class Low(Plain):
    priority = -1


class Grouped(Plain):
    def fair_by(self):
        return "tenant"


class Expiring(Plain, ShouldBeUnique):
    retry_until = 60
    unique_for = 30


def test_jobs_that_use_different_columns_are_stored_together_as_they_are_alone(app, sql):
    jobs, kinds = app.database.tables.jobs, [Plain, Low, Grouped, Expiring]
    for kind in kinds:
        kind.dispatch(1)
    Queue.bulk(kind(2) for kind in kinds)
    lifetimes = (column - jobs.c.available_at for column in (jobs.c.retry_until, jobs.c.unique_until))
    rows = sql(select(jobs.c.priority, jobs.c.fair_group.is_not(None), *lifetimes).order_by(jobs.c.id))
    alone = [(None, False, None, None), (-1, True, None, None), (0, True, None, None), (None, False, 60, 30)]
    assert [tuple(row) for row in rows] == [pytest.approx(row, abs=0.01) for row in alone * 2]


@pytest.mark.parametrize("count, size", [(0, 1), (1, 1), (7, 1), (7, 1 << 20)])
def test_each_job_gets_the_id_of_its_own_row(app, sql, count, size):
    Queue.bulk(map(Plain, range(3)))
    Queue.clear()
    new = [NewJob("default", f"Job{number}", "x" * size) for number in range(count)]
    ids = app.queue.store.change(lambda transitions: transitions.enqueue(new))
    jobs = app.database.tables.jobs
    stored = sql(select(jobs.c.id, jobs.c.name).order_by(jobs.c.id))
    assert stored == list(zip(ids, (job.name for job in new), strict=True))
