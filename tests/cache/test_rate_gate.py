"""Jobs wait in line for limits that Redis counts, too."""

import pytest
import redis

from artisan_py import Limit, Queue, RateLimited, RateLimiter, job
from artisan_py.storage.time_travel import advance

pytestmark = pytest.mark.only("sqlite")
ran = []


@job(middleware=[RateLimited("api")])
def call(number):
    ran.append(number)


def test_a_backlog_starts_in_order(boot, work, redis_url):
    app = boot(cache_store="redis", redis_url=redis_url)
    ran.clear()
    RateLimiter.define("api", lambda job: Limit.per_hour(3))
    ids = [call.dispatch(number) for number in range(10)]
    for windows in (1, 2):
        work()
        assert (ran, Queue.find(ids[-1]).state) == (list(range(3 * windows)), "waiting")
        advance(app.database, 3601)
        with redis.Redis.from_url(redis_url) as client:
            client.flushall()


def test_without_redis_the_job_fails_and_the_worker_goes_on(boot, work, tmp_path):
    boot(cache_store="redis", redis_url=f"unix://{tmp_path}/none.sock")
    RateLimiter.define("api", lambda job: Limit.per_hour(3))
    job_id = call.dispatch(1)
    work()
    assert "cannot be used" in Queue.find(job_id).error
