import pytest

from artisan_py.storage import time_travel
from tests.queue.steps import jobs


@pytest.fixture(autouse=True)
def fresh_jobs():
    for record in (jobs.seen, jobs.scripts, jobs.broken):
        record.clear()


@pytest.fixture
def travel(app):
    return lambda seconds: time_travel.advance(app.database, seconds)
