import pytest
from sqlalchemy import insert

from artisan_py.storage.jobs.failed import FailedJobs


@pytest.fixture
def failed(app):
    return FailedJobs(app.queue.settler)


@pytest.fixture
def add_failed(app, sql):
    """Rows of failed jobs, written without running anything."""

    def add(ids, **columns):
        row = {"queue": "default", "name": "app.jobs.gone:Gone", "payload": "{}", "created_at": 1, "failed_at": 2}
        row |= {"exception": "ValueError", "message": "bad", "traceback": "", **columns}
        sql(insert(app.database.tables.failed_jobs), [row | {"id": job_id} for job_id in ids])

    return add
