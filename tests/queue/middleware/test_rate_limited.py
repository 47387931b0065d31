from dataclasses import dataclass

import pytest
from sqlalchemy import delete

from artisan_py import (
    Artisan,
    Cache,
    ConfigurationError,
    Event,
    Job,
    Queue,
    RateLimiter,
    ShouldQueue,
    Skip,
    WithoutOverlapping,
)
from artisan_py.cache.rate_limiter import Limit
from artisan_py.queue.lifecycle import JobReleased
from artisan_py.queue.middleware.rate_limited import RateLimited
from artisan_py.storage.keys.lost_wakeups import LostWakeUps
from artisan_py.storage.reports.listing import Filter, browse
from artisan_py.storage.time_travel import advance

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
def test_one_tenants_backlog_does_not_use_up_the_overall_limit(job, artisan):
    RateLimiter.define("mail", lambda job: [Limit.per_minute(10), Limit.per_minute(1).by(job.tenant)])
    ids = [job(tenant).dispatch() for tenant in "A" * 50 + "B"]
    work()
    assert (Cache.get("A"), Cache.get("B"), Queue.size()) == (1, 1, 49)
    assert [Queue.find(one).state for one in ids[1:50]] == ["delayed"] + ["waiting"] * 48
    for waiting in ids[1], ids[49]:
        assert artisan(f"queue:show {waiting} --json")["waiting_for"] == "over the rate limit [mail]"
    assert 30 < artisan("queue:monitor default --json")[0]["next_due_in"] <= 60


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


ran = []


@dataclass
class Call(Job):
    number: int
    tenant: str | None = None

    def fair_by(self):
        return self.tenant

    def middleware(self):
        return [Skip.when(self.number < 0), RateLimited("api")]

    def handle(self):
        ran.append(self.number)


class UrgentCall(Call):
    priority = 1


class KeyedCall(Call):
    def middleware(self):
        return [WithoutOverlapping("account"), RateLimited("api")]


@pytest.fixture
def window(app):
    """What starts in the next window of a limit of three an hour."""

    def window(concurrency=1):
        ran.clear()
        advance(app.database, 3601)
        assert Artisan.call(f"queue:work --stop-when-empty --concurrency={concurrency}") == 0
        return ran[:] if concurrency == 1 else sorted(ran)

    RateLimiter.define("api", lambda job: Limit.per_hour(3))
    return window


@pytest.mark.parametrize("kind", [Call, KeyedCall])
@pytest.mark.parametrize("concurrency", [1, 5])
def test_a_backlog_starts_in_order_and_before_later_jobs(window, concurrency, kind):
    Queue.bulk(map(kind, range(8)))
    assert window(concurrency) == [0, 1, 2]
    kind(8).dispatch()
    assert window(concurrency) == [3, 4, 5]
    kind(9).dispatch()
    assert [window(concurrency), window(concurrency), Queue.size()] == [[6, 7, 8], [9], 0]


def test_a_priority_or_another_group_does_not_wait_behind_the_backlog(window):
    Queue.bulk(Call(n, "big") for n in range(20))
    window()
    Call(100, "small").dispatch()
    UrgentCall(200).dispatch()
    work()
    assert window() in ([200, 3, 100], [200, 100, 3])


@pytest.mark.parametrize("concurrency", [1, 5])
def test_a_higher_priority_gets_the_whole_window(window, concurrency):
    Queue.bulk(map(Call, range(9)))
    window()
    Queue.bulk(map(UrgentCall, range(100, 104)))
    work()
    assert (window(concurrency), sorted(window(concurrency))) == ([100, 101, 102], [3, 4, 103])


@pytest.mark.parametrize("concurrency", [1, 5])
def test_a_window_with_room_for_one_does_not_always_go_to_the_oldest_group(window, concurrency):
    RateLimiter.define("api", lambda job: Limit.per_hour(1))
    Queue.bulk(Call(n, "big") for n in range(80))
    window()
    Call(100, "small").dispatch()
    work()
    # The groups draw lots, so this fails by chance once in 10**15 runs.
    assert any(window(concurrency) == [100] for _ in range(70))


def test_the_line_moves_on_when_its_head_is_cancelled_or_lost(app, window, sql):
    ids = [Call(n).dispatch() for n in range(12)]
    window()
    Queue.cancel(ids[3])
    assert window() == [4, 5, 6]
    assert not LostWakeUps(app.queue.store).wake()
    jobs = app.database.tables.jobs
    sql(delete(jobs).where(jobs.c.id == ids[7]))
    assert LostWakeUps(app.queue.store).wake()
    assert window() == [8, 9, 10]


def test_waiting_jobs_are_counted_listed_and_cleared(app, window, artisan):
    Queue.bulk(map(Call, range(10)))
    window()
    assert (
        artisan("queue:monitor default --json")[0]["waiting"] == len(browse(app.database, Filter("waiting")).jobs) == 6
    )
    assert (Queue.size(), Queue.clear(), Queue.size()) == (7, 7, 0)


@pytest.mark.parametrize("concurrency", [1, 5])
def test_jobs_that_are_skipped_first_use_up_nothing(window, concurrency):
    Queue.bulk(map(Call, [-1, -1, -1, 0, -1, -1, -1, -1, 1, 2, 3]))
    assert (window(concurrency), Queue.size()) == ([0, 1, 2], 1)


@pytest.mark.parametrize(
    ("limit", "starts"), [(Limit.per_hour(6), 6), (Limit.per_hour(1), 1), (Limit.per_day(5), 5), (None, 17)]
)
def test_a_changed_limiter_applies_to_the_jobs_that_wait(window, limit, starts):
    Queue.bulk(map(Call, range(20)))
    window()
    RateLimiter.define("api", lambda job: limit)
    assert (len(window()), Queue.size()) == (starts, 17 - starts)


def test_a_limiter_that_works_only_in_the_worker_still_limits(window):
    RateLimiter.define("api", lambda job: Limit.per_hour(2) if job.job_id else 1 / 0)
    Queue.bulk(map(Call, range(4)))
    assert window() == [0, 1]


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
