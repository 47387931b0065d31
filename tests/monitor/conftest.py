import pytest
from sqlalchemy import insert

from artisan_py.monitor import Filter


@pytest.fixture
def control(app):
    return app.monitor.control


@pytest.fixture
def failed(app):
    """The ids of the failed jobs."""
    return lambda: sorted(job.id for job in app.monitor.jobs.stream(Filter("failed")))


@pytest.fixture
def add_failed(app, sql):
    """Rows of failed jobs, written without running anything."""

    def add(ids, **columns):
        row = {"queue": "default", "name": "app.jobs.gone:Gone", "payload": "{}", "created_at": 1, "failed_at": 2}
        row |= {"exception": "ValueError", "message": "bad", "traceback": "", **columns}
        sql(insert(app.database.tables.failed_jobs), [row | {"id": job_id} for job_id in ids])

    return add
