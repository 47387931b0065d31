import pytest

from tests.queue.flows import jobs


@pytest.fixture(autouse=True)
def fresh_jobs():
    for record in (jobs.seen, jobs.broken, jobs.actions):
        record.clear()


@pytest.fixture
def sync(boot):
    return boot(queue_connection="sync")
