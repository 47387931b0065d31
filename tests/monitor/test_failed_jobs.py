import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from sqlalchemy import select, update

from artisan_py import ArtisanError, Bus, Job, Queue, ShouldBeUnique, WithoutOverlapping
from artisan_py.model.guards import Guards, Key
from artisan_py.monitor import Filter
from artisan_py.storage import chunks
from artisan_py.storage.jobs import failed as failed_module
from artisan_py.storage.reports import listing

seen = []
broken = set()


@pytest.fixture(autouse=True)
def start_broken():
    seen.clear()
    broken.add("service")


@dataclass
class Flaky(Job):
    number: int = 0

    def handle(self):
        if broken:
            self.progress(1, 2)
            raise ValueError(f"down {self.number}")
        seen.append((self.number, self.attempts()))


class Patient(Flaky):
    tries = 3


class Keyed(Flaky):
    def middleware(self):
        return [WithoutOverlapping("one").shared()]


class Lone(Flaky, ShouldBeUnique):
    pass


class Hurried(Flaky):
    max_exceptions = 1
    retry_until = 600


class LoneAndHurried(Hurried, ShouldBeUnique):
    pass


def test_retried_jobs_keep_their_ids_and_order_and_start_afresh(failed, work, artisan):
    queued = [kind(number).dispatch() for number, kind in enumerate([Patient, Keyed, Flaky, Lone, Keyed, Patient])]
    work()
    assert Queue.find(queued[0]).progress == (1, 2, "")
    assert "Pushed 6 failed jobs" in artisan("queue:retry all")
    statuses = [Queue.find(job_id) for job_id in queued]
    assert {(status.state, status.attempts, status.progress, status.error) for status in statuses} == {
        ("ready", 0, None, None)
    }
    broken.clear()
    work()
    assert seen == [(number, 1) for number in range(6)]
    assert len(failed()) == 0


def test_a_retried_job_has_all_its_tries_again(control, work):
    Patient.dispatch()
    work()
    control.retry()
    assert work().count("RETRY") == 2


@pytest.mark.parametrize("kind", [Hurried, LoneAndHurried])
def test_a_deadline_that_has_passed_starts_afresh(app, control, sql, work, kind):
    table, jobs = app.database.tables.failed_jobs, app.database.tables.jobs
    first, _ = kind.dispatch(1), kind.dispatch(2)
    work()
    sql(update(table).values(created_at=1000, retry_until=900))
    sql(update(table).where(table.c.id == first).values(retry_until=1600))
    control.retry()
    windows = sql(select(jobs.c.retry_until - app.database.now).order_by(jobs.c.id))
    assert windows == [(pytest.approx(600, abs=30),), (None,)]
    broken.clear()
    work()
    assert seen == [(1, 1), (2, 1)]


def test_a_retried_job_takes_its_place_in_its_keys_line(app, control, sql, work):
    job_id = Keyed.dispatch()
    work()
    control.retry([job_id])
    assert sql(select(app.database.tables.job_keys.c.job_id)) == [(job_id,)]


def test_a_unique_job_stays_failed_while_its_twin_is_queued(failed, work, artisan):
    first = Lone.dispatch()
    work()
    second = Lone.dispatch()
    work()
    said = artisan("queue:retry all")
    assert "Pushed 1 failed job " in said
    assert f"a twin is queued: [{second}]" in said
    assert (Queue.find(first).state, failed()) == ("ready", [second])
    assert Lone.dispatch() is None


def test_corrupt_rows_do_not_stop_the_rest(failed, add_failed, work, artisan):
    good = Flaky.dispatch(7)
    work()
    clash = Flaky(8).dispatch(delay=600)
    twice = Key(1, "twice")
    add_failed([clash])
    add_failed([50], guards=Guards((twice, twice)).dump())
    add_failed([51], guards=Guards((Key(2**80, "huge"),)).dump())
    add_failed([52], guards="{not json", payload="\x1b", options="[")
    said = artisan("queue:retry all", code=1)
    assert "Pushed 3 failed jobs" in said
    assert said.count("stays failed") == 2
    assert (Queue.find(good).state, failed()) == ("ready", [clash, 50])
    broken.clear()
    work()
    assert seen == [(7, 1)]
    assert failed() == [clash, 50, 51, 52]
    assert "keys or verdict are corrupt" in Queue.find(51).error


def test_retries_at_the_same_instant_queue_each_job_once(control, add_failed):
    add_failed(range(1, 1201))
    together = threading.Barrier(4)

    def retry(_):
        together.wait()
        return control.retry()

    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(retry, range(4)))
    assert sum(report.retried for report in reports) == Queue.size() == 1200
    assert not any(report.refused for report in reports)


def test_retrying_all_ends_though_jobs_keep_failing(app, control, failed, work, monkeypatch):
    for number in range(4):
        Flaky.dispatch(number)
    work()
    monkeypatch.setattr(chunks, "ROWS", 2)
    change = failed_module.FailedJobs._change

    def change_and_fail_more(*arguments):
        result = change(*arguments)
        Flaky.dispatch(9)
        work()
        return result

    monkeypatch.setattr(failed_module.FailedJobs, "_change", change_and_fail_more)
    assert control.retry().retried == 4
    assert len(failed()) == 6


def test_a_retried_link_carries_its_chain_and_batch_on(control, work):
    batch = Bus.batch([[Flaky(1), Flaky(2)]]).allow_failures().dispatch()
    work()
    assert Bus.find_batch(batch.id).failed_jobs == 1
    assert control.retry(batch_id="another").retried == 0
    assert control.retry(batch_id=batch.id).retried == 1
    broken.clear()
    work()
    assert seen == [(1, 1), (2, 1)]
    assert (Bus.find_batch(batch.id).failed_jobs, Bus.find_batch(batch.id).pending_jobs) == (0, 0)


def test_forgetting_a_job_leaves_neither_its_progress_nor_its_chain(app, control, sql, work):
    Bus.chain([Flaky(1), Flaky(2)]).dispatch()
    work()
    tables = app.database.tables.job_links, app.database.tables.job_statuses
    assert all(sql(select(table)) for table in tables)
    assert control.forget() == 1
    assert not any(sql(select(table)) for table in tables)


@pytest.mark.parametrize(
    ("arguments", "left"),
    [
        ("1 3", [2, 4, 5]),
        ("1,3", [2, 4, 5]),
        ("ALL", []),
        ("--queue=mail", [1, 2, 3]),
        ("all --queue=mail", [1, 2, 3]),
        ("--class=Other", [1, 2, 3, 4]),
        ("--class=app.jobs.gone:Gone --exception=KeyError", [1, 2, 3, 5]),
        ("--range=2-3 --range=5-99999999999999999999999 1", [4]),
        ("--range=70-80", [1, 2, 3, 4, 5]),
        ("--class=Unknown", [1, 2, 3, 4, 5]),
        ("--queue=", [1, 2, 3, 4, 5]),
    ],
)
def test_retry_takes_only_what_is_selected(failed, add_failed, artisan, arguments, left):
    add_failed([1, 2, 3])
    add_failed([4], queue="mail", exception="KeyError")
    add_failed([5], queue="mail", name="app.jobs.gone:Other")
    artisan(f"queue:retry {arguments}")
    assert failed() == left
    assert Queue.size("*") == 5 - len(left)


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("arguments", ["", "1 one", "--range=5-1", "--range=5", "1 ٣"])
def test_retry_refuses_what_it_cannot_read_and_retries_nothing(failed, add_failed, artisan, arguments):
    add_failed([1])
    with pytest.raises(ArtisanError):
        artisan(f"queue:retry {arguments}")
    assert failed() == [1]


def test_an_unknown_id_is_named_and_the_known_ones_are_dealt_with(failed, add_failed, artisan):
    add_failed([1, 2, 3])
    assert f"Unable to find failed job with ID [9, {2**70}]" in artisan(f"queue:retry 9 1 {2**70}", code=1)
    with pytest.raises(ArtisanError, match=r"No failed job matches the given ID \[9\]"):
        artisan("queue:forget 2 9")
    assert failed() == [3]


def test_an_empty_list_of_ids_means_no_job(control, failed, add_failed):
    add_failed([1])
    assert (control.retry([]).retried, control.forget([]), failed()) == (0, 0, [1])


def test_pages_are_newest_first_and_miss_no_job_among_equal_times(app, add_failed, artisan, monkeypatch):
    monkeypatch.setattr(listing.lanes, "_STEP", 300)
    add_failed(range(1, 1101))
    add_failed([2000], failed_at=1)
    add_failed([1500], failed_at=3, queue="mail")
    expected = [1500, *range(1100, 0, -1), 2000]
    assert [job["id"] for job in artisan("queue:failed --json")] == expected
    first = app.monitor.jobs.page(Filter("failed"))
    assert [job.id for job in app.monitor.jobs.page(Filter("failed"), first.next).jobs] == expected[50:100]
    assert [job["id"] for job in artisan("queue:failed --json --queue=default --limit=1")] == [1100]
    assert [job["id"] for job in artisan("queue:failed --json --class=Gone --queue=default")] == expected[1:]
    assert artisan("queue:failed --json --exception=KeyError") == []
    assert [list(group.queues.items()) for group in app.monitor.jobs.failures()] == [[("mail", 1), ("default", 1101)]]


def test_the_listing_shows_stored_text_as_text(add_failed, artisan):
    assert "No failed jobs found." in artisan("queue:failed")
    add_failed([1], message="\x1b[2J wiped\nsecond line", queue="a\x07", failed_at=1e300)
    said = artisan("queue:failed") + artisan("queue:show 1")
    assert r"ValueError: \x1b[2J wiped" in said
    assert not {"\x1b", "\x07"} & set(said)


def test_flush_asks_first_and_prune_needs_nobody(failed, add_failed, artisan):
    for job_id, hours in enumerate([0, 3, 30, 60], 1):
        add_failed([job_id], failed_at=time.time() - hours * 3600)
    with pytest.raises(ArtisanError, match="--force"):
        artisan("queue:flush")
    assert "1 entry deleted." in artisan("queue:prune-failed --hours=48")
    assert failed() == [1, 2, 3]
    artisan("queue:prune-failed")
    assert failed() == [1, 2]
    artisan("queue:flush --hours=2.5 --force")
    assert failed() == [1]
    artisan("queue:flush --force")
    assert failed() == []
