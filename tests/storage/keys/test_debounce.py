from dataclasses import dataclass

import pytest
from sqlalchemy.orm import Session

from artisan_py import (
    DB,
    ArtisanError,
    Bus,
    Event,
    Job,
    Queue,
    ShouldBeUnique,
    ShouldQueue,
    Steps,
    WithoutOverlapping,
    job,
)
from artisan_py.storage.time_travel import advance

ran = []


@pytest.fixture
def after(app, work):
    """What runs once so many more seconds have passed."""

    def after(seconds, *flags):
        ran.clear()
        advance(app.database, seconds)
        work(*flags)
        return ran[:]

    return after


@dataclass
class Reindex(Job):
    version: int
    document: str = "a"

    debounce_for = 100

    def debounce_id(self):
        return self.document

    def handle(self):
        ran.append(self.version)


class Keyed(Reindex):
    def middleware(self):
        return [WithoutOverlapping(self.document)]


class Impatient(Reindex):
    debounce_max_wait = 250


@pytest.mark.parametrize("kind", [Reindex, Keyed])
def test_each_dispatch_replaces_its_twin_and_restarts_the_wait(after, committed, kind):
    first = kind(1).dispatch()
    kind(9, "b").dispatch()
    assert after(60) == []
    kind(2).dispatch()
    assert (Queue.size(), Queue.find(first).state) == (2, "skipped")
    assert after(60) == [9]
    assert after(60) == [2]
    assert committed("SELECT count(*) FROM job_keys") == [0]


@pytest.mark.parametrize("kind", [Reindex, Keyed])
def test_a_twin_that_is_due_but_has_not_started_is_replaced(app, after, kind):
    kind(1).dispatch()
    advance(app.database, 101)
    kind(2).dispatch()
    assert (after(0), after(101)) == ([], [2])


def test_the_last_of_a_bulk_stays(after):
    Reindex(0).dispatch()
    Queue.bulk(Reindex(n, "ab"[n % 2]) for n in range(1, 7))
    assert (Queue.size(), after(101)) == (2, [5, 6])


def test_the_longest_wait_counts_from_the_first_of_a_burst(after):
    runs = []
    for version in range(8):
        Impatient(version).dispatch()
        runs.append(after(70))
    assert runs == [[], [], [], [3], [], [], [], [7]]


def test_a_delay_that_the_dispatch_names_is_the_wait(after):
    Reindex(1).dispatch()
    Reindex(2).dispatch(delay=0)
    assert (after(0), Queue.size()) == ([2], 0)


class Tuned(Job):
    def __init__(self, version):
        self.version, self.debounce_for = version, 100

    def debounce_id(self):
        return "all"

    def handle(self):
        ran.append(self.version)


def test_the_wait_may_be_set_on_the_instance(after):
    Queue.bulk([Tuned(1), Tuned(2)])
    assert after(101) == [2]


class Overtaken(Reindex):
    def handle(self):
        ran.append(self.version)
        if self.version == 1:
            Overtaken(2).dispatch(detached=True)


def test_a_dispatch_while_the_twin_runs_runs_too(after):
    Overtaken(1).dispatch()
    assert (after(101), after(101)) == ([1], [2])


class Failing(Reindex):
    tries, backoff = 2, 50

    def handle(self):
        ran.append(self.version)
        assert self.version != 1


def test_a_job_that_has_started_neither_is_replaced_nor_replaces(after, artisan):
    first = Failing(1).dispatch()
    assert after(101) == [1]
    Failing(2).dispatch()
    assert after(51) == [1]
    artisan(f"queue:retry {first}")
    assert (after(0), after(51)) == ([1], [2, 1])


class Slow(Reindex):
    def handle(self, steps: Steps):
        steps.sleep("settle", 500)
        ran.append(self.version)


def test_a_job_that_is_suspended_between_steps_is_not_replaced(after):
    Slow(1).dispatch()
    after(101)
    Slow(2).dispatch()
    assert (after(101), after(400), after(101)) == ([], [1], [2])


def test_a_dispatch_that_is_rolled_back_replaces_nothing(after):
    Reindex(1).dispatch()
    with pytest.raises(ZeroDivisionError), DB.transaction():
        Reindex(2).dispatch()
        1 / 0  # noqa: B018
    assert after(101) == [1]


@job
def edit(fails):
    Reindex(2).dispatch()
    Reindex(3).dispatch(detached=True)
    assert not fails


@pytest.mark.parametrize(("fails", "survivor"), [(False, 2), (True, 3)])
def test_a_held_dispatch_counts_when_it_is_released(after, fails, survivor):
    Reindex(1).dispatch()
    edit.dispatch(fails)
    assert (after(0), Queue.size(), after(101)) == ([], 1, [survivor])


@pytest.mark.only("postgres")
@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
@pytest.mark.parametrize("concurrency", [1, 4])
def test_open_transactions_do_not_wait_for_each_other_and_the_last_runs(after, own_engine, isolation, concurrency):
    Reindex(1).dispatch()
    engine = own_engine.execution_options(isolation_level=isolation)
    with Session(engine) as one, Session(engine) as other:
        Reindex(2).dispatch(session=one)
        Reindex(3).dispatch(session=other)
        one.commit()
        other.commit()
    assert (after(101, f"--concurrency={concurrency}"), Queue.size()) == ([3], 0)


@pytest.mark.only("postgres")
def test_a_dispatch_that_commits_after_its_later_twin_ran_runs_too(work, own_engine):
    ran.clear()
    with Session(own_engine) as slow:
        Reindex(1).dispatch(session=slow, delay=0)
        Reindex(2).dispatch(detached=True, delay=0)
        work()
        slow.commit()
    work()
    assert ran == [2, 1]


@dataclass
class Typed:
    document: str
    version: int


class Save(ShouldQueue):
    debounce_for = 100

    def debounce_id(self, event):
        return event.document

    def handle(self, event):
        ran.append(event.version)


@job(debounce_for=100)
def warm(page):
    ran.append(page)


def test_listeners_and_functions_are_debounced_by_default_on_all_arguments(after):
    Event.listen(Typed, Save)
    for version, page in enumerate("xyx"):
        Event.dispatch(Typed("a", version))
        warm.dispatch(page)
    assert after(101) == ["y", 2, "x"]


@pytest.mark.only("sqlite")
def test_what_could_not_take_effect_is_refused(app):
    class Unique(Reindex, ShouldBeUnique): ...

    class Delayed(Reindex):
        delay = 5

    class Endless(Reindex):
        debounce_for = "soon"

    for refused, message in [
        (Bus.chain([edit.job(False), Reindex(1)]), "Reindex is debounced, so it cannot be part of a chain or batch"),
        (Bus.batch([Reindex(1)]), "chain or batch"),
        (Bus.batch([edit.job(False)]).then(Reindex(1)), "chain or batch"),
        (Unique(1), "both unique"),
        (Delayed(1), "delay would be ignored"),
        (Endless(1), "debounce_for"),
        (job(debounce_for=5, debounce_id="page")(lambda page: None).job(1), "job: job.page"),
        (job(debounce_max_wait=5)(lambda: None), "Give the job a `debounce_for`"),
    ]:
        with pytest.raises(ArtisanError, match=message):
            refused.dispatch()
    assert Queue.size() == 0


@pytest.mark.only("sqlite")
def test_a_fake_records_each_dispatch_and_sync_runs_it(app, boot):
    with Queue.fake() as fake:
        Queue.bulk([Reindex(1), Reindex(2)])
        fake.assert_pushed(Reindex, 2)
    boot(queue_connection="sync")
    ran.clear()
    Queue.bulk([Reindex(1), Reindex(2)])
    assert ran == [1, 2]
