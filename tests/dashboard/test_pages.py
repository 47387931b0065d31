import html
import importlib
import re
import signal
import threading
from contextlib import closing
from urllib.parse import parse_qsl

import pytest
from sqlalchemy import update

from artisan_py import Application, Bus, Context, Event, Limit, Queue, RateLimiter, Schedule, runtime
from artisan_py.dashboard.application import Recent
from artisan_py.queue.encryption import generate_key
from artisan_py.storage import time_travel
from artisan_py.storage.reports import listing
from artisan_py.storage.reports.queues import backlog
from artisan_py.storage.schema import State
from tests.support.waiting import wait_until

MARKUP = "<img src=x onerror=alert(1)>\"'{{ 7 * 7 }}"


def listed(visitor, path="/jobs", **query):
    """The ids on a page and on all that follow it."""
    ids, response = [], visitor.get(path, params=query)
    while True:
        assert response.status_code == 200
        ids += map(int, re.findall(r'<tr id="job-(\d+)"', response.text))
        if not (link := re.search(r'href="([^"]+)" rel="next"', response.text)):
            return ids
        response = visitor.get(html.unescape(link[1]))


def test_every_empty_page_says_what_to_do(visitor):
    advice = {
        "/": "artisan-py queue:work",
        "/jobs": "No jobs",
        "/activity": "artisan-py queue:work",
        "/failures": "No failed jobs",
        "/batches": "Bus.batch",
        "/schedule": "Schedule.job",
        "/events": "make:listener",
    }
    for path, text in advice.items():
        assert text in visitor.read(path)
    assert "no record of this job" in visitor.read("/jobs/7", 404)


def test_the_overview_counts_each_queue_by_state(visitor, jobs, work):
    jobs.Broken().dispatch(queue="mail")
    work()
    Queue.bulk([jobs.Note()] * 3, "mail")
    Queue.later(600, jobs.Note(), "mail")
    Queue.later(600, jobs.Note(), "mail")
    Queue.pause("reports")
    page = visitor.read("/")
    assert "mail no worker 3 2 0 0 1 " in page
    assert "reports paused 0 0 0 0 0 " in page


def test_paging_lists_every_job_once_in_the_order_of_work(visitor, jobs):
    delayed = Queue.later(600, jobs.Note(), "a")
    Queue.bulk([jobs.Note()] * 70, "b")
    Queue.bulk([jobs.Note()] * 60, "a")
    assert listed(visitor) == [*range(72, 132), *range(2, 72), delayed]
    assert listed(visitor, queue="b") == list(range(2, 72))
    assert listed(visitor, state="Delayed") == [delayed]


def test_failed_jobs_are_paged_newest_first(visitor, jobs, work):
    Queue.bulk([jobs.Broken()] * 60)
    other = jobs.Broken(kind="OSError").dispatch(queue="other")
    work()
    assert listed(visitor, state="failed", queue="other") == [other]
    assert listed(visitor, "/failures/group", name="app.jobs.samples:Broken", exception="ValueError") == [
        *range(60, 0, -1)
    ]


def test_a_search_reads_classes_payloads_and_errors_and_takes_its_text_literally(visitor, jobs, work):
    retried = jobs.Retried("disk", "OSError").dispatch()
    work()
    percent, plain, accented = (jobs.Note(text).dispatch() for text in ("100%_sure", "100 is Sure", 'Zoë "Z"'))
    assert listed(visitor, search=" SURE ") == [percent, plain]
    assert listed(visitor, search="%_") == [percent]
    assert listed(visitor, search='Zoë "') == [accented]
    assert listed(visitor, search="oserror: disk") == listed(visitor, name="retried") == [retried]
    assert listed(visitor, search="\0") == []
    assert f"Job {plain} is Note" in visitor.read("/jobs", search=f"#{plain}")


def test_a_search_that_runs_out_of_time_goes_on_where_it_stopped(app, jobs):
    Queue.bulk(jobs.Note("needle" if number in (1, 2000, 2001, 4500) else "hay") for number in range(1, 4501))
    pages = [listing.browse(app.database, listing.Filter(text="needle"), patience=0)]
    while pages[-1].next:
        pages.append(listing.browse(app.database, listing.Filter(text="needle"), pages[-1].next, patience=0))
    assert [[job.id for job in page.jobs] for page in pages] == [[1, 2000], [2001], [4500]]
    assert [page.cut_short for page in pages] == [True, True, False]


def test_a_search_through_many_short_queues_stops_in_time_too(app, jobs):
    ids = [jobs.Note("needle").dispatch(queue=f"tenant-{number:02}") for number in range(30)]
    first = listing.browse(app.database, listing.Filter(text="needle"), patience=0)
    second = listing.browse(app.database, listing.Filter(text="needle"), first.next, patience=0)
    assert first.cut_short
    assert [job.id for job in first.jobs + second.jobs] == ids


def test_an_encrypted_payload_is_neither_shown_nor_searched(visitor, jobs, boot):
    boot(app_key=generate_key())
    job_id = jobs.Secret("hunter2").dispatch()
    assert "The payload is encrypted" in visitor.read(f"/jobs/{job_id}")
    for page in (visitor.read("/jobs"), visitor.read(f"/jobs/{job_id}")):
        assert "hunter2" not in page
        assert "gAAAA" not in page
    assert listed(visitor, search="gAAAA") == []


def test_text_from_jobs_stays_text_on_every_page(visitor, jobs, work, app):
    failed = jobs.Broken(MARKUP).dispatch(queue=MARKUP)
    work()
    batch = Bus.batch([jobs.Note(MARKUP)]).name(MARKUP).dispatch()
    Event.listen(MARKUP.replace("*", ""), print)
    app.has_booted = False
    Schedule.call(print).name(MARKUP)
    for path in (
        "/",
        "/jobs",
        "/jobs?state=failed",
        f"/jobs/{failed}",
        "/failures",
        "/activity",
        "/batches",
        f"/batches/{batch.id}",
        f"/confirm/cancel_batch?batch={batch.id}",
        "/schedule",
        "/events",
    ):
        assert "<img src=x" not in visitor.get(path).text
        assert "<img src=x onerror=alert(1)>" in visitor.read(path)
    assert "<img src=x" not in visitor.get("/jobs", params={"search": MARKUP, "queue": MARKUP, "name": MARKUP}).text


def test_a_damaged_or_huge_row_still_has_a_page(visitor, jobs, app):
    damaged, huge = jobs.Note().dispatch(), jobs.Note("\ud800" + "x" * 200_000).dispatch(delay=1e15)
    table = app.database.tables.jobs
    damage = update(table).where(table.c.id == damaged).values(payload="{", options="[", guards="?", context="(")
    app.database.write(lambda connection: connection.execute(damage))
    assert listed(visitor) == [damaged, huge]
    assert "Note" in visitor.read(f"/jobs/{damaged}")
    assert "more characters" in visitor.read(f"/jobs/{huge}")
    assert "ud800" in visitor.read(f"/jobs/{jobs.Note(chr(0xD800)).dispatch()}")


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/jobs?state=lost", 400),
        ("/jobs?after=[1]", 400),
        ('/jobs?after=["ready","a",NaN,1]', 400),
        ("/jobs?search=" + "x" * 1001, 400),
        ("/?span=year", 400),
        ("/failures/group", 400),
        ("/jobs/seven", 404),
        ("/jobs/9999999999999999999", 404),
        ("/static/nothing.css", 404),
        ("/batches/gone", 404),
        ("/confirm/pause", 404),
        ("/confirm/forget", 400),
        ("/confirm/cancel?job=9999999999999999999", 400),
    ],
    ids=range(13),
)
@pytest.mark.only("sqlite")
def test_a_bad_address_gets_a_page_that_says_so(visitor, path, status):
    assert "Back to the" in visitor.read(path, status)


def test_a_job_says_that_it_is_delayed_paused_and_without_a_worker(visitor, jobs):
    job_id = jobs.Note().dispatch(queue="slow mail", delay=7230)
    Queue.pause("slow mail")
    page = visitor.read(f"/jobs/{job_id}")
    assert "It is delayed for another 2 h, until" in page
    assert "The [slow mail] queue is paused." in page
    assert "No worker is working the [slow mail] queue. Run artisan-py queue:work --queue='slow mail'" in page


def test_a_job_says_that_it_backs_off_or_is_rate_limited(visitor, jobs, work):
    RateLimiter.define("mail", lambda job: Limit.per_hour(1))
    retried, _, limited = jobs.Retried().dispatch(), jobs.Limited().dispatch(), jobs.Limited().dispatch()
    behind = jobs.Limited().dispatch()
    work()
    assert "It is over the rate limit [mail], and waits in line" in visitor.read(f"/jobs/{behind}")
    assert "It raised an exception, and backs off" in visitor.read(f"/jobs/{retried}")
    assert "Last error ValueError: out of paper Traceback" in visitor.read(f"/jobs/{retried}")
    assert "over the rate limit [mail]" in visitor.read(f"/jobs/{limited}")


def test_a_job_shows_its_priority_and_group(visitor, jobs):
    class Fair(jobs.Limited):
        def fair_by(self):
            return "<acme>"

    RateLimiter.define("mail", lambda job: None)
    assert "Priority 7 Group <acme>" in visitor.read(f"/jobs/{Fair().dispatch(priority=7)}")


def test_a_job_names_the_jobs_in_its_way_and_a_worker_that_died(app, visitor, jobs, project, sees_workers):
    holder, second, third = (jobs.Import().dispatch() for _ in range(3))
    plain = jobs.Note().dispatch()
    worker = project.start("queue:work")
    worker.wait_until(lambda: Queue.find(holder).progress)
    assert "Why is this not" not in visitor.read(f"/jobs/{holder}")
    page = visitor.read(f"/jobs/{third}")
    assert f"It needs the key [catalog], which is held. See job {holder}" in page
    assert f"1 job is ahead of it for the key [catalog]. See job {second}" in page
    page = visitor.read(f"/jobs/{plain}")
    assert f"2 jobs are ahead of it on the [default] queue. Every worker of its queue is busy. See job {holder}" in page

    worker.signal(signal.SIGKILL)
    wait_until(lambda: "Its worker has died" in visitor.read(f"/jobs/{holder}"))
    assert "No worker is working" in visitor.read(f"/jobs/{plain}")
    assert "default worker died" in visitor.read("/jobs")
    page = visitor.read("/")
    assert "Running 1 1 of them on a dead worker" in page
    assert "dead last heard" in page
    assert f"Import #{holder} was cut short" in page

    project.run("queue:work", "--queue=other", "--stop-when-empty")
    died = visitor.read("/").partition("Workers that died")[2]
    assert re.search(
        rf"dead \S+, pid \d+ .*(ago|just now) It was killed, or lost its supervisor Import #{holder}$", died
    )
    assert len(app.monitor.dead_workers(10)) == 1
    time_travel.advance(app.database, 25 * 3600)
    assert "Workers that died" not in visitor.read("/")


def test_a_child_that_crashes_is_listed_with_its_exit_code_and_one_that_timed_out_is_not(visitor, jobs, project):
    crashing, _ = jobs.Crashing().dispatch(), jobs.Slow().dispatch()
    project.run("queue:work", "--stop-when-empty")
    died = visitor.read("/").partition("Workers that died")[2]
    assert (died.count(f"It exited with code 1 Crashing #{crashing}"), died.count(", pid ")) == (3, 3)


def test_failures_are_grouped_and_a_button_touches_only_its_group(visitor, jobs, work):
    first, second = jobs.Broken().dispatch(), jobs.Broken("out of ink").dispatch(queue="mail")
    others = [jobs.Broken(kind="OSError").dispatch() for _ in range(2)]
    work("--queue=default")
    work()
    assert "Broken ValueError out of ink default, mail 2 " in visitor.read("/failures")
    name = "app.jobs.samples:Broken"
    assert "Queued 2 jobs again." in visitor.press("retry", name=name, exception="ValueError")
    assert [Queue.find(job_id).state for job_id in (first, second, *others)] == ["ready", "ready", "failed", "failed"]
    assert "Forgot 1 job." in visitor.press("forget", job=others[0])
    assert "Nothing was changed" in visitor.press("retry", job=others[0])
    assert "Forgot 1 job." in visitor.press("forget", name=name, exception="OSError")
    assert "No failed jobs" in visitor.read("/failures")


def test_a_form_that_names_no_job_forgets_none(visitor, jobs, work):
    job_id = jobs.Broken().dispatch()
    work()
    visitor.get("/")
    for fields in ({}, {"job": ""}, {"job": "all"}, {"name": "", "exception": ""}, {"exception": "ValueError"}):
        assert (
            visitor.post("/actions/forget", data={"token": visitor.cookies["artisan_csrf"], **fields}).status_code
            == 400
        )
    assert Queue.find(job_id).state == "failed"


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("is_broken", [False, True])
def test_listeners_hear_of_a_button_in_a_process_that_had_not_booted(visitor, jobs, project, monkeypatch, is_broken):
    job_id = jobs.Note().dispatch()
    listener = """
        from artisan_py import Cache, JobCancelled, JobQueued

        def handle(event: JobCancelled | JobQueued):
            Cache.increment(type(event).__name__)
    """
    project.write("app/listeners/watch.py", "raise SystemExit('no settings')" if is_broken else listener)
    importlib.invalidate_caches()
    booted = runtime.running()
    unbooted = Application(project.root, database_url=booted.settings.database_url)
    monkeypatch.setattr(runtime, "_current", None)
    monkeypatch.setattr(runtime, "unbooted", lambda: unbooted)
    with closing(unbooted):
        notices = [visitor.press(action, job=job_id) for action in ("cancel", "retry")]
    assert ["No listener will hear of this" in notice for notice in notices] == [is_broken] * 2
    assert booted.queue.find(job_id).state == "ready"
    assert [booted.cache.get(name, 0) for name in ("JobCancelled", "JobQueued")] == [0 if is_broken else 1] * 2


@pytest.mark.only("sqlite")
def test_the_event_map_says_how_each_listener_is_reached(project, boot, visitor):
    project.write(
        "app/listeners/orders.py",
        """
        from artisan_py import ShouldDispatchAfterCommit, ShouldQueue

        class Paid: ...

        class PaidLate(Paid, ShouldDispatchAfterCommit): ...

        class Count:
            def handle(self, event: Paid): ...

        class Mail(ShouldQueue):
            queue = "mail"
            def handle(self, event: Paid): ...
        """,
    )
    boot()
    module = "app.listeners.orders"
    assert f"Paid {module} Count {module} at once Mail {module} queued on mail" in visitor.read("/events")
    assert f"PaidLate {module} Count {module} after commit Mail {module} queued on mail" in visitor.read("/events")


def test_a_slow_count_holds_up_no_page():
    allowed, readings = threading.Semaphore(0), iter(["first", "second"])
    recent = Recent(lambda: allowed.acquire() and next(readings), patience=0)
    assert recent.at_hand() is None
    allowed.release()
    assert recent.get() == "first"
    recent.expire()
    assert recent.at_hand()[0] == "first"
    allowed.release()
    wait_until(lambda: recent.at_hand()[0] == "second")


def test_a_search_finds_a_payload_as_the_pages_show_it(visitor, jobs):
    wanted, _ = jobs.Broken("Zoë, a: b", "OSError").dispatch(), jobs.Broken().dispatch()
    shown = '"message": "Zoë, a: b", "kind": "OSError"'
    in_a_row = 'message="Zoë, a: b", kind="OSError"'
    assert (shown in visitor.read(f"/jobs/{wanted}"), in_a_row in visitor.read("/jobs")) == (True, True)
    for text in (in_a_row, shown, shown[3:], 'a: b", "kind": "OS', '"kind": "OSError"'):
        assert listed(visitor, search=text) == [wanted]


def test_a_job_that_raised_and_later_released_itself_is_not_said_to_back_off(visitor, jobs, work):
    job_id = jobs.Hesitant().dispatch()
    work()
    page = visitor.read(f"/jobs/{job_id}")
    assert "It was released for another" in page
    assert "backs off" not in page


def test_the_oldest_wait_includes_jobs_that_wait_for_a_key(app, jobs):
    jobs.Note().dispatch()
    table = app.database.tables.jobs
    parking = update(table).values(state=State.WAITING, available_at=table.c.available_at - 600)
    app.database.write(lambda connection: connection.execute(parking))
    assert backlog(app.database)[0].oldest_wait >= 600
    jobs.Note().dispatch()
    assert backlog(app.database)[0].oldest_wait >= 600


def test_progress_that_cannot_be_shown_is_refused(visitor, jobs, work):
    numbers = [("1" + "0" * 400, "1"), ("nan", "1"), ("1", "nan"), ("1", "-inf")]
    ids = [jobs.Reporting(*pair).dispatch() for pair in numbers]
    work()
    for job_id in ids:
        assert "progress takes finite numbers" in visitor.read(f"/jobs/{job_id}")


def test_a_batch_links_to_its_own_jobs_in_each_state(visitor, jobs, work):
    Queue.bulk([jobs.Broken(), jobs.Retried(), jobs.Note()])
    batch = Bus.batch([jobs.Broken(), jobs.Retried(), jobs.Note()]).allow_failures().dispatch()
    work()
    links = re.findall(r'href="/jobs\?([^"]*search=[^"]+)"', visitor.get(f"/batches/{batch.id}").text)
    assert [listed(visitor, **dict(parse_qsl(html.unescape(link)))) for link in links] == [[5, 4, 6], [6], [4], [], [5]]


def test_a_jobs_page_leaves_out_hidden_context(visitor, jobs):
    with Context.scope(tenant="acme", hidden={"token": "sesame"}):
        page = visitor.read(f"/jobs/{jobs.Note().dispatch()}")
    assert ("acme" in page, "sesame" in page) == (True, False)
