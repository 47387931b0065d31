import pytest

from tests.bus import jobs
from tests.support.models import create_tables


@pytest.fixture(autouse=True)
def fresh_jobs():
    for record in (jobs.seen, jobs.broken, jobs.actions):
        record.clear()


@pytest.fixture
def tables(app):
    create_tables()


@pytest.fixture
def sync(boot):
    return boot(queue_connection="sync")
