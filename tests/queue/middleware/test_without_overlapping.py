"""A job's key is held exactly as long as its run."""

import asyncio
import threading
from dataclasses import dataclass, field
from decimal import Decimal

import pytest
from sqlalchemy import event, func, select

from artisan_py import (
    DB,
    Artisan,
    Dispatchable,
    DispatchError,
    Event,
    Job,
    LockTimeoutError,
    Queue,
    ShouldQueue,
    WithoutOverlapping,
)
from tests.support.waiting import wait_until

started, finished = [], []
gates = {}


@dataclass
class Step(Job):
    """Runs until its gate, if it has one, is opened."""

    name: str
    keys: tuple = ("k",)
    modifiers: dict = field(default_factory=dict)
    drops: bool = False

    def middleware(self):
        stack = [WithoutOverlapping(key, **self.modifiers).shared() for key in self.keys]
        return [one.dont_release() for one in stack] if self.drops else stack

    def handle(self):
        started.append(self.name)
        if self.name in gates:
            assert gates[self.name].wait(30)
        finished.append(self.name)


def gated(name, *args, **kwargs):
    gates[name] = threading.Event()
    return Step(name, *args, **kwargs)


@pytest.fixture(autouse=True)
def forget():
    for record in (started, finished, gates):
        record.clear()


@pytest.fixture
def background(app):
    """Starts a worker that stops when empty. Its result is what it printed."""
    threads = []

    def start(*flags):
        printed = []

        def run():
            Artisan.call(" ".join(["queue:work --stop-when-empty --concurrency=4 --sleep=600", *flags]))
            printed.append(Artisan.output())

        threads.append(threading.Thread(target=run, daemon=True))
        threads[-1].start()
        return lambda: wait_until(lambda: printed and [printed[0]])[0]

    yield start
    for gate in gates.values():
        gate.set()
    for thread in threads:
        thread.join(30)


def state(job_id):
    return Queue.find(job_id).state


def key_rows(app):
    return app.database.read(
        lambda connection: connection.scalar(select(func.count()).select_from(app.database.tables.job_keys))
    )


def test_a_blocked_job_waits_without_a_slot_or_a_try(app, background):
    gated("holder").dispatch()
    blocked = Step.dispatch("blocked")
    Step.dispatch("unrelated", ("other",))
    result = background("--concurrency=2")
    wait_until(lambda: "unrelated" in finished)
    assert (state(blocked), Queue.find(blocked).attempts) == ("waiting", 0)
    gates["holder"].set()
    assert result().count("RUNNING") == 3
    assert (finished, key_rows(app)) == (["unrelated", "holder", "blocked"], 0)


def test_stop_when_empty_stays_while_a_job_waits_for_a_key_held_on_another_queue(app, background):
    gated("holder").dispatch(queue="other")
    background("--queue=other")
    wait_until(lambda: started)
    blocked = Step.dispatch("blocked")
    result = background()
    wait_until(lambda: state(blocked) == "waiting")
    gates["holder"].set()
    result()
    assert finished == ["holder", "blocked"]


def test_a_waiter_on_a_paused_queue_holds_up_nobody(app, background):
    gated("holder").dispatch()
    paused, other = Step("paused").dispatch(queue="a"), Step("other").dispatch(queue="z")
    result = background("--queue=default,a,z")
    wait_until(lambda: state(paused) == state(other) == "waiting")
    Queue.pause("a")
    gates["holder"].set()
    result()
    assert finished == ["holder", "other"]


def test_a_job_that_is_delayed_or_backing_off_holds_up_nobody(app, work):
    class Flaky(Step):
        tries = 2
        backoff = 3600

        def handle(self):
            raise ValueError

    Step("delayed").dispatch(delay=3600)
    Flaky.dispatch("flaky")
    Queue.bulk([Step("a"), Step("b")])
    work("--concurrency=4")
    assert finished == ["a", "b"]


def test_release_after_sends_a_blocked_job_back_and_dont_release_drops_it(app, background):
    gated("holder").dispatch()
    sent_back = Step.dispatch("sent back", modifiers={"release_after": 30})
    dropped = Step.dispatch("dropped", drops=True)
    result = background()
    wait_until(lambda: (state(sent_back), state(dropped)) == ("delayed", "skipped"))
    gates["holder"].set()
    printed = result()
    assert "key [k] is held RELEASED" in printed
    assert "key [k] is held SKIPPED" in printed
    assert (finished, Queue.find(sent_back).attempts) == (["holder"], 0)


def test_limit_admits_that_many(app, background):
    ids = [gated(name, modifiers={"limit": 3}).dispatch() for name in "abcde"]
    background("--concurrency=5")
    wait_until(lambda: len(started) == 3 and state(ids[3]) == state(ids[4]) == "waiting")
    gates["b"].set()
    wait_until(lambda: len(started) == 4)
    assert (started[3], state(ids[4])) == ("d", "waiting")


def test_a_holder_whose_key_expired_does_not_free_the_next_holders(app, background):
    first = gated("a", modifiers={"expires_after": 0.05}).dispatch()
    gated("b").dispatch()
    third = Step.dispatch("c")
    result = background()
    wait_until(lambda: "b" in started)
    gates["a"].set()
    wait_until(lambda: state(first) == "done" and state(third) == "waiting")
    assert started == ["a", "b"]
    gates["b"].set()
    result()
    assert (finished, key_rows(app)) == (["a", "b", "c"], 0)


def test_several_keys_in_any_order_never_deadlock_or_overlap(app, background):
    held, overlaps = set(), []

    class Hold(Step):
        async def handle(self):
            overlaps.extend(held.intersection(self.keys))
            held.update(self.keys)
            await asyncio.sleep(0.001)
            held.difference_update(self.keys)
            finished.append(self.name)

    orders = [("a", "b"), ("b", "a"), ("c", "b"), ("a",), ("c", "a", "b"), ("c",), ("d", "d")]
    Queue.bulk(Hold(str(number), orders[number % len(orders)]) for number in range(70))
    for result in [background(), background(), background()]:
        result()
    assert (len(finished), overlaps, key_rows(app)) == (70, [], 0)


def test_a_job_committed_just_after_its_keys_holder_finished_runs(app, background, dialect):
    gated("holder").dispatch()
    result = background()
    wait_until(lambda: started)
    with DB.transaction():
        Step.dispatch("late")
        gates["holder"].set()
        if dialect == "postgres":  # On SQLite the holder cannot settle before this commit.
            result()
    background()()
    assert finished == ["holder", "late"]


@pytest.mark.parametrize("removal", ["clear", "cancel"])
def test_removing_a_job_from_the_line_lets_the_next_in(app, background, removal):
    holder = gated("holder").dispatch(queue="other")
    first, second = Step.dispatch("first"), Step.dispatch("second")
    background("--queue=other,default")
    wait_until(lambda: state(first) == state(second) == "waiting")
    if removal == "clear":
        assert Queue.clear("other") == 1
    else:
        Queue.cancel(first)
        gates["holder"].set()
    wait_until(lambda: "second" in finished)
    assert state(holder) == ("cleared" if removal == "clear" else "done")


def test_statements_grow_linearly_and_an_unrelated_job_does_not_wait_for_the_line(app, background):
    statements = []

    def count(*_):
        statements.append(1)

    def drain(length):
        before = len(statements)
        gated("holder").dispatch()
        Queue.bulk(Step("waiting") for _ in range(length))
        Step.dispatch("unrelated", ())
        finished.clear()
        del statements[before:]
        result = background("--concurrency=2")
        wait_until(lambda: finished)
        until_unrelated = len(statements) - before
        gates["holder"].set()
        result()
        return until_unrelated, (len(statements) - before) / length

    event.listen(app.database.engine, "before_cursor_execute", count)
    _, short_each = drain(40)
    until_unrelated, long_each = drain(400)
    assert until_unrelated < 100
    assert long_each < short_each * 1.2


def test_queued_listeners_hold_keys_too(app, background):
    @dataclass
    class Changed(Dispatchable):
        key: str

    class Reindex(ShouldQueue):
        def middleware(self, event):
            return [WithoutOverlapping(event.key).shared()]

        def handle(self, event: Changed):
            finished.append(event.key)

    Event.listen(Changed, Reindex)
    gated("holder").dispatch()
    Changed.dispatch("k")
    Changed.dispatch("free")
    result = background()
    wait_until(lambda: finished)
    gates["holder"].set()
    result()
    assert finished == ["free", "holder", "k"]


def test_dispatch_sync_respects_and_holds_keys(app, background):
    class Impatient(Step):
        timeout = 0.05

    gated("holder").dispatch()
    result = background()
    wait_until(lambda: started)
    with pytest.raises(LockTimeoutError, match=r"\[k\]"):
        Impatient.dispatch_sync("impatient")
    gates["holder"].set()
    result()

    inline = threading.Thread(target=gated("inline").dispatch_sync)
    inline.start()
    wait_until(lambda: "inline" in started)
    queued = Step.dispatch("queued")
    result = background()
    wait_until(lambda: state(queued) == "waiting")
    gates["inline"].set()
    result()
    inline.join()
    assert (finished, key_rows(app)) == (["holder", "inline", "queued"], 0)


class One(Job):
    pass


class Other(Job):
    pass


def number(middleware, job=None):
    return middleware.stored_keys(job or One(), cipher=None)[0].number


def test_which_keys_are_the_same():
    class ByTenant(WithoutOverlapping):
        def lock_key(self, job):
            return "tenant"

    assert len({number(WithoutOverlapping(key)) for key in (7, "7", 7.0, Decimal(7), (7,))}) == 1
    assert number(WithoutOverlapping("a")) != number(WithoutOverlapping("a"), Other())
    assert number(WithoutOverlapping("a").shared()) == number(WithoutOverlapping("a").shared(), Other())
    assert number(WithoutOverlapping("a").with_prefix("p")) != number(WithoutOverlapping("a"))
    assert number(WithoutOverlapping(("a:b", "c"))) != number(WithoutOverlapping(("a", "b:c")))
    assert number(ByTenant("a")) == number(ByTenant("b"), Other())
    with pytest.raises(DispatchError, match="not NoneType"):
        number(WithoutOverlapping(None))
    with pytest.raises(TypeError):
        WithoutOverlapping("a", 30)


def test_a_key_may_be_of_any_length_and_content(app, work):
    Step.dispatch("long", ("\x00\ud800é" * 50_000,))
    work()
    assert finished == ["long"]
