from dataclasses import dataclass

import pytest

from artisan_py import Bus, DispatchError, Event, Job, Queue, ShouldBeEncrypted, ShouldQueue, WithoutOverlapping, job
from artisan_py.storage.backends import ranking
from artisan_py.storage.reports.job import find_job
from artisan_py.storage.reports.listing import Filter, stream
from artisan_py.storage.reports.queues import jobs_ahead
from artisan_py.storage.time_travel import advance
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("app")
ran = []


@pytest.fixture(autouse=True)
def forget_runs():
    ran.clear()


@dataclass
class Export(Job):
    tenant: object
    number: int = 0

    def fair_by(self):
        return self.tenant

    def handle(self):
        ran.append(self.tenant or "-")


def order():
    return "".join(map(str, ran))


def test_groups_take_turns(work):
    Queue.bulk(map(Export, "aaaaabbc"))
    work()
    assert order() == "abcabaaa"


def test_a_latecomer_is_among_the_next_and_does_not_catch_up_on_its_share(work):
    Queue.bulk([Export("a")] * 12)
    work("--max-jobs=5")
    Queue.bulk([Export("b")] * 4)
    work()
    assert order() == "aaaaa" + "aabababab" + "aa"


def test_a_backlog_that_is_ranked_in_parts_holds_up_no_other_group(work, monkeypatch):
    monkeypatch.setattr(ranking, "MOST_RANKED", 4)
    Queue.bulk(map(Export, "a" * 14 + "b"))
    work()
    assert order() == "aab" + "a" * 12


def test_delayed_jobs_take_their_turns_once_they_are_due(app, work):
    for tenant in "aaabb":
        Export(tenant).dispatch(delay=60)
    Queue.bulk([Export("c")] * 2)
    work()
    advance(app.database, 61)
    work()
    assert order() == "cc" + "ababa"


def test_jobs_without_a_group_neither_starve_nor_are_starved(work):
    Queue.bulk(map(Export, ["a"] * 4 + [None] * 4 + ["b"] * 4))
    work()
    assert sorted(order()[:4]) == ["-", "-", "a", "b"]


def test_turns_are_taken_within_a_priority(work):
    Queue.bulk(map(Export, "aab"))
    Queue.bulk(map(Export, "ccd"), priority=1)
    work()
    assert order() == "cdc" + "aba"


def test_a_group_whose_backlog_was_cancelled_owes_nothing(work):
    batch = Bus.batch([Export("a")] * 20).dispatch()
    Queue.bulk([Export("b")] * 20)
    work("--max-jobs=2")
    batch.cancel()
    Export("a").dispatch()
    work()
    assert "a" in order()[2:5]


class Serial(Export):
    def middleware(self):
        return [WithoutOverlapping("account")]

    def handle(self):
        ran.append(self.number)


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_key_that_groups_share_keeps_its_order(work, concurrency):
    Queue.bulk(Serial(tenant, n) for n, tenant in enumerate("aaaaaabbbcac"))
    work(f"--concurrency={concurrency}")
    assert ran == list(range(12))


@dataclass
class Uploaded:
    tenant: int


class Scan(ShouldQueue):
    def fair_by(self, event):
        return event.tenant

    def handle(self, event):
        ran.append(event.tenant)


@job(fair_by=lambda job: job.tenant)
def index(tenant):
    ran.append(tenant)


def test_listeners_functions_and_jobs_share_their_groups(work):
    Event.listen(Uploaded, Scan)
    Event.dispatch(Uploaded(1))
    index.dispatch("1")
    Export(1).dispatch()
    index.dispatch(2)
    work()
    assert order() == "1211"


def test_ranked_jobs_are_counted_listed_shown_cancelled_and_cleared(app, work, artisan):
    ids = [Export(tenant).dispatch(priority=2) for tenant in "aaab"]
    work("--max-jobs=1")
    plain = Export(None).dispatch()
    assert (Queue.size(), Queue.find(ids[1]).state) == (4, "ready")
    assert artisan("queue:monitor default --json")[0]["ready"] == 4
    assert [row.id for row in stream(app.database, Filter("ready"), 1)] == [*ids[1:], plain]
    assert [jobs_ahead(app.database, find_job(app.database, one)) for one in (ids[3], *ids[1:3], plain)] == [0, 1, 2, 3]
    shown = artisan(f"queue:show {ids[3]} --json")
    assert (shown["priority"], shown["group"]) == (2, "b")
    assert Queue.cancel(ids[1])
    assert (Queue.clear(), Queue.size()) == (3, 0)


class Secret(Export, ShouldBeEncrypted):
    pass


def test_any_text_is_a_group_and_a_secret_one_is_not_stored(boot, work, committed):
    boot(app_key="base64:" + "A" * 43 + "=")
    Queue.bulk(map(Export, ["\0", "x" * 9000, "x" * 4500 + "y" + "x" * 4499, ("a:b", "c"), ("a", "b:c"), "\udc80"]))
    Queue.bulk([Secret("acme")] * 2)
    groups = committed("SELECT DISTINCT fair_group FROM jobs")
    assert len(groups) == 7
    assert "acme" not in str(groups)
    work()
    assert len(ran) == 8


@pytest.mark.only("sqlite")
def test_a_group_must_be_like_a_key():
    with pytest.raises(DispatchError, match=r"Export\.fair_by must be a string, a number or a tuple of them, not list"):
        Export([1]).dispatch()
    with pytest.raises(DispatchError, match="is the text 'tenant', and not that attribute"):
        job(fair_by="tenant")(lambda tenant: None).dispatch(1)


def test_workers_that_rank_side_by_side_run_each_job_once(project, committed):
    project.write(
        "app/jobs/count.py",
        """
        from artisan_py import Limit, RateLimited, RateLimiter, WithoutOverlapping, job

        RateLimiter.define("api", lambda job: Limit.per_second(100, seconds=0.1))

        def middleware(job):
            return [WithoutOverlapping(job.n % 4), RateLimited("api")][: job.n % 3]

        @job(priority=lambda job: job.n % 5 - 2, fair_by=lambda job: job.n % 7, middleware=middleware)
        def count(n): ...
        """,
    )
    project.python(
        "from artisan_py import Queue; from app.jobs.count import count; Queue.bulk(map(count.job, range(300)))"
    )
    for _ in range(2):
        project.start("queue:work", "--concurrency=5")
    wait_until(lambda: Queue.size() == 0)
    assert committed("SELECT count(*) FROM job_history WHERE state = 'done' AND attempts = 1") == [300]
