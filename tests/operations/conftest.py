import json

import pytest
from sqlalchemy import insert

from artisan_py import Artisan
from artisan_py.database.failed import FailedJobs


@pytest.fixture
def failed(app):
    return FailedJobs(app.queue.settler)


@pytest.fixture
def sql(app):
    """Execute a statement on the queue's database, and return its rows if it has any."""

    def execute(statement, parameters=None):
        def run(connection):
            result = connection.execute(statement, parameters)
            return result.all() if result.returns_rows else None

        return app.database.write(run)

    return execute


@pytest.fixture
def add_failed(app, sql):
    """Rows of failed jobs, written without running anything."""

    def add(ids, **columns):
        row = {"queue": "default", "name": "app.jobs.gone:Gone", "payload": "{}", "created_at": 1, "failed_at": 2}
        row |= {"exception": "ValueError", "message": "bad", "traceback": "", **columns}
        sql(insert(app.database.tables.failed_jobs), [row | {"id": job_id} for job_id in ids])

    return add


@pytest.fixture
def artisan():
    """Run a command in this process, and return its output, parsed if it is JSON."""

    def call(line, code=0):
        assert Artisan.call(line) == code, Artisan.output()
        return json.loads(Artisan.output()) if "--json" in line else Artisan.output()

    return call
