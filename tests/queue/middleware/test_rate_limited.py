from dataclasses import dataclass

import pytest

from artisan_py import Artisan, Cache, ConfigurationError, Event, Job, Queue, RateLimiter, ShouldQueue
from artisan_py.cache.rate_limiter import Limit
from artisan_py.queue.lifecycle import JobReleased
from artisan_py.queue.middleware.rate_limited import RateLimited

pytestmark = pytest.mark.usefixtures("app")


@dataclass
class SendMail(Job):
    tenant: str = "A"
    mode: str = "default"

    def middleware(self):
        limited = RateLimited("mail")
        modes = {"default": lambda: limited, "later": lambda: limited.release_after(7), "drop": limited.dont_release}
        return [modes[self.mode]()]

    def handle(self):
        Cache.increment(self.tenant)


class SendMailAsync(SendMail):
    async def handle(self):
        await Cache.aincrement(self.tenant)


@dataclass
class SignedUp:
    tenant: str


class SendWelcome(ShouldQueue):
    def middleware(self, event):
        return [RateLimited("mail", event)]

    def handle(self, event):
        Cache.increment(event.tenant)


def work():
    """Works the queue, and gives the delays of the releases."""
    delays = []
    Event.listen(JobReleased, lambda event: delays.append(event.delay))
    assert Artisan.call("queue:work --stop-when-empty") == 0
    return delays


@pytest.mark.parametrize("job", [SendMail, SendMailAsync])
def test_one_tenants_backlog_does_not_use_up_the_overall_limit(job):
    RateLimiter.define("mail", lambda job: [Limit.per_minute(10), Limit.per_minute(1).by(job.tenant)])
    Queue.bulk(job(tenant) for tenant in "A" * 50 + "B")
    delays = work()
    assert (Cache.get("A"), Cache.get("B"), Queue.size()) == (1, 1, 49)
    assert len(delays) == 49
    assert all(30 < delay <= 60 for delay in delays)
    assert "over the rate limit [mail]" in Artisan.output()


def test_a_job_with_one_try_outlasts_any_number_of_windows():
    RateLimiter.define("mail", lambda job: Limit.per_second(1, seconds=0.05))
    Queue.bulk(SendMail() for _ in range(5))
    while Queue.size():
        work()
    assert Cache.get("A") == 5


def test_a_job_over_the_limit_can_go_back_for_a_set_time_or_be_dropped():
    RateLimiter.define("mail", lambda job: Limit.per_hour(1))
    Queue.bulk(SendMail(mode=mode) for mode in ["default", "later", "drop"])
    assert work() == [7]
    assert (Cache.get("A"), Queue.size()) == (1, 1)
    assert "SKIPPED" in Artisan.output()


def test_a_listener_is_limited_by_its_event():
    RateLimiter.define("mail", lambda event: Limit.per_hour(1).by(event.tenant))
    Event.listen(SignedUp, SendWelcome)
    for tenant in "AAB":
        Event.dispatch(SignedUp(tenant))
    work()
    assert (Cache.get("A"), Cache.get("B"), Queue.size()) == (1, 1, 1)


def test_a_misspelt_limiter_is_refused_at_dispatch():
    RateLimiter.define("mails", lambda job: None)
    with pytest.raises(ConfigurationError, match="Did you mean 'mails'"):
        SendMail.dispatch()
    assert Queue.size() == 0


def test_a_limiter_that_the_worker_lacks_fails_the_job(app, boot):
    RateLimiter.define("mail", lambda job: None)
    job_id = SendMail.dispatch()
    boot()  # as after a deploy that dropped the definition
    work()
    assert "no rate limiter named 'mail'" in Queue.find(job_id).error
    assert not Cache.has("A")


def test_a_limit_is_exact_across_worker_processes(project):
    project.write(
        "app/providers/limits.py",
        """
        from artisan_py import Limit, RateLimiter, ServiceProvider

        class Limits(ServiceProvider):
            def boot(self):
                RateLimiter.define("mail", lambda job: Limit.per_hour(40))
        """,
    )
    project.write(
        "app/jobs/send.py",
        """
        from artisan_py import Cache, Job, RateLimited

        class Send(Job):
            def middleware(self):
                return [RateLimited("mail")]

            def handle(self):
                Cache.increment("sent")
        """,
    )
    project.python("from artisan_py import Queue; from app.jobs.send import Send; Queue.bulk([Send()] * 100)")
    workers = [project.start("queue:work", "--stop-when-empty", "--concurrency=3") for _ in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    assert (Cache.get("sent"), Queue.size()) == (40, 60)
