import asyncio
from dataclasses import dataclass

import pytest
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from artisan_py import (
    Bus,
    Dispatchable,
    DispatchError,
    Event,
    Job,
    PayloadError,
    Queue,
    ShouldBeUnique,
    ShouldQueue,
    job,
    pytest_plugin,
)
from artisan_py.testing import fake_queue_interactions
from tests.support.models import Base, Note


@dataclass
class Paid(Dispatchable):
    order: int


class Refunded(Dispatchable):
    pass


class Ship(Job):
    def __init__(self, order):
        self.order = order

    def handle(self):
        return "ran"


class ShipOnce(Ship, ShouldBeUnique):
    pass


class Thank(ShouldQueue):
    queue = "mail"

    def handle(self, event: Paid): ...


@job
def bill(order: int, currency: str = "EUR") -> None: ...


def test_a_faked_event_is_recorded_and_reaches_no_listener_until_the_block_ends():
    heard = []
    Event.listen([Paid, Refunded], heard.append)
    Event.listen(Thank)
    with Event.fake(except_=Refunded) as events:
        events.assert_nothing_dispatched()
        Paid.dispatch(1)
        Refunded.dispatch()
        Event.dispatch("user.left", 7, "bored")
    Refunded.dispatch()
    assert [type(event) for event in heard] == [Refunded, Refunded]
    assert events.dispatched(Paid) == [Paid(1)]
    events.assert_dispatched(Paid, lambda event: event.order == 1)
    events.assert_dispatched("user.*", lambda user, why: user == 7)
    events.assert_not_dispatched("user.came")
    events.assert_listening(Paid, Thank)
    events.assert_listening(Paid, heard.append)


@pytest.mark.parametrize(
    ("assertion", "message"),
    [
        (
            lambda e: e.assert_dispatched(Paid, lambda e: e.order == 2),
            r"not dispatched.\nDispatched:\n  Paid\(order=1\)",
        ),
        (lambda e: e.assert_dispatched(Paid, 2), "1 time instead of 2 times"),
        (lambda e: e.assert_dispatched_times(Paid, 3), "1 time instead of 3 times"),
        (lambda e: e.assert_not_dispatched(Paid), r"unexpected \[Paid\] event"),
        (lambda e: e.assert_not_dispatched(Refunded), "not among the faked"),
        (lambda e: e.assert_not_dispatched("user.left"), "not among the faked"),
        (lambda e: e.assert_nothing_dispatched(), "unexpectedly"),
        (lambda e: e.assert_listening(Paid, Thank), "does not listen"),
        (lambda e: Event.fake().assert_nothing_dispatched(), "never active"),
    ],
)
def test_an_event_assertion_that_is_untrue_fails_and_says_why(assertion, message):
    with Event.fake([Paid]) as events:
        Paid.dispatch(1)
    with pytest.raises(AssertionError, match=message):
        assertion(events)


def test_a_faked_queue_records_every_way_in():
    Event.listen(Thank)
    with Queue.fake() as queue:
        job_id = Ship(1).dispatch(queue="fast", delay=5)
        Paid.dispatch(2)
        asyncio.run(bill.adispatch(3))
        assert Queue.bulk([ShipOnce(4), ShipOnce(4)]) == 1
        Bus.chain([Ship(5), bill.job(5)]).dispatch()
        Bus.batch(Ship(order) for order in (6, 7)).dispatch()
        assert Ship.dispatch_sync(8) == "ran"
        assert (Queue.size("*"), Queue.size("fast"), Queue.find(job_id).state) == (7, 1, "delayed")
        with pytest.raises(DispatchError, match="real queue"):
            Queue.clear()
    assert [each.order for each in queue.pushed(Ship)] == [1, 4, 5, 6, 7]
    queue.assert_pushed_on("fast", Ship(1))
    queue.assert_pushed_on("mail", Thank, lambda event: event.order == 2)
    queue.assert_pushed_once(bill, lambda job: (job.order, job.currency) == (3, "EUR"))
    queue.assert_pushed_with_chain(Ship, [bill.job(order=5)])
    queue.assert_pushed_without_chain(Ship(1))
    queue.assert_not_pushed(Ship(8))
    queue.assert_count(7)


@pytest.mark.parametrize("facade", [Queue, Bus])
def test_a_fake_checks_payloads_and_options_but_takes_models_from_any_database(facade):
    engine = create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with facade.fake() as fake, Session(engine) as session:
        for mistake in (Ship(print).dispatch, Ship(Note()).dispatch, Bus.chain([Ship(1), Ship(print)]).dispatch):
            with pytest.raises(PayloadError):
                mistake()
        with pytest.raises(PayloadError):
            Bus.batch([Ship(1)]).then(Ship(print)).dispatch()
        with pytest.raises(DispatchError):
            Ship(1).dispatch(queue="a,b")
        session.add(note := Note())
        Ship.dispatch(note)
    engine.dispose()
    assert list(map(str, fake.recorded)) == ["Ship(order=Note(1)) on [default]"]


def test_jobs_that_are_not_faked_are_queued(artisan_queue):
    with Queue.fake([bill]) as queue:
        Queue.bulk([Ship(1), bill.job(1)])
        Ship.dispatch(2)
    queue.assert_count(1)
    assert artisan_queue.work() == 2


def test_a_faked_bus_records_jobs_chains_and_batches():
    with Bus.fake() as bus:
        bus.assert_nothing_dispatched()
        bill.dispatch(1)
        assert Ship.dispatch_sync(2) is None
        Bus.chain([Ship(3), bill.job(3)]).dispatch()
        assert Bus.batch([Ship(4), [Ship(5), Ship(6)]]).name("import").dispatch().total_jobs == 3
    bus.assert_dispatched_once(bill)
    bus.assert_dispatched_without_chain(bill)
    bus.assert_dispatched_sync(Ship(2))
    bus.assert_chained([Ship(3), bill])
    bus.assert_batched(lambda batch: batch.batch_name == "import")
    bus.assert_batched([Ship(4), Ship, Ship])
    bus.assert_batch_count(1)


@pytest.mark.parametrize(
    ("assertion", "message"),
    [
        (lambda q, b: q.assert_pushed(Ship(9)), r"Pushed:\n  Ship\(order=1\) on \[default\], then \[bill\(order=1\)\]"),
        (lambda q, b: q.assert_pushed_times(Ship, 1), "2 times instead of 1 time"),
        (lambda q, b: q.assert_pushed_on("mail", Ship), r"not pushed on \[mail\]"),
        (lambda q, b: q.assert_pushed_with_chain(Ship, [Ship]), "with the chain"),
        (lambda q, b: q.assert_pushed_without_chain(Ship(1)), "without a chain"),
        (lambda q, b: q.assert_not_pushed(Ship), "unexpected"),
        (lambda q, b: q.assert_nothing_pushed(), "unexpectedly"),
        (lambda q, b: q.assert_count(3), "found 2"),
        (lambda q, b: b.assert_dispatched(bill), r"a batch \[\] of \[Ship\(order=2\)\]"),
        (lambda q, b: b.assert_dispatched_sync(Ship), "not dispatched synchronously"),
        (lambda q, b: b.assert_not_dispatched(Ship), "unexpected"),
        (lambda q, b: b.assert_not_dispatched(Thank), "not among the faked"),
        (lambda q, b: b.assert_nothing_dispatched(), "unexpectedly"),
        (lambda q, b: b.assert_chained([Ship]), "expected chain"),
        (lambda q, b: b.assert_nothing_chained(), "A chain"),
        (lambda q, b: b.assert_batched([bill]), "expected batch"),
        (lambda q, b: b.assert_batch_count(2), "found 1"),
        (lambda q, b: b.assert_nothing_batched(), "A batch"),
    ],
)
def test_a_job_assertion_that_is_untrue_fails_and_says_why(assertion, message):
    with Queue.fake() as queue, Bus.fake() as bus:
        Bus.chain([Ship(1), bill.job(1)]).dispatch()
        Bus.batch([Ship(2)]).dispatch()
    with pytest.raises(AssertionError, match=message):
        assertion(queue, bus)


@pytest.mark.parametrize("outcome", ["released", "deleted", "failed"])
def test_what_a_job_asks_of_the_queue_can_be_asserted(outcome):
    ship = Ship(1)
    with fake_queue_interactions(ship, attempts=3) as run:
        {"released": lambda: ship.release(ship.attempts()), "deleted": ship.delete, "failed": ship.fail}[outcome]()
    for other in ("released", "deleted", "failed"):
        holds, fails = f"assert_{other}", f"assert_not_{other}"
        if other != outcome:
            holds, fails = fails, holds
        getattr(run, holds)()
        with pytest.raises(AssertionError, match=f"Ship was expected .* but it (was )?{outcome}"):
            getattr(run, fails)()


def test_the_delay_and_the_error_can_be_asserted():
    ship = Ship(1)
    with fake_queue_interactions(ship) as run:
        ship.release(30)
        run.assert_released(30)
        with pytest.raises(AssertionError, match="for 30 s"):
            run.assert_released(31)
        ship.fail(ValueError("no"))
    for right, wrong in [(ValueError, KeyError), ("no", "yes"), (ValueError("no"), OSError("no"))]:
        run.assert_failed_with(right)
        with pytest.raises(AssertionError):
            run.assert_failed_with(wrong)


def test_a_check_can_read_a_model_whose_session_has_committed_and_closed():
    @dataclass
    class Share(Job):
        notes: list

        def handle(self):
            pass

    engine = create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with Queue.fake() as queue, Event.fake([Paid]) as events:
        with Session(engine) as session:
            session.add_all([first := Note(title="first"), second := Note(title="second")])
            Share.dispatch([first])
            Paid.dispatch(second)
            session.commit()
        queue.assert_pushed(Share, lambda job: job.notes[0].title == "first")
        events.assert_dispatched(Paid, lambda event: event.order.title == "second")


@pytest.mark.parametrize(
    ("facade", "dispatch"), [(Event, Refunded.dispatch), (Queue, Ship(1).dispatch), (Bus, Ship(1).dispatch_sync)]
)
def test_a_fake_outside_with_lets_nothing_through(facade, dispatch):
    fake = facade.fake()
    for _ in range(2):
        with pytest.raises(AssertionError, match=r"test_fakes.py, line \d+, was never active.*`with "):
            dispatch()
    with fake:
        dispatch()


def test_a_fake_that_was_never_entered_ends_with_its_test():
    Queue.fake()
    pytest_plugin.pytest_runtest_teardown()
    with Queue.fake() as queue:
        Ship.dispatch(1)
    queue.assert_count(1)


def test_an_empty_list_is_not_taken_for_a_fake_of_nothing():
    for facade in (Event, Queue, Bus):
        with pytest.raises(DispatchError, match="would fake nothing"):
            facade.fake([])


def test_a_typed_function_alone_is_a_check():
    def first_order(subject: Paid | Refunded):
        return subject.order == 1

    def first_parcel(subject: Ship):
        return subject.order == 1

    with Event.fake() as events, Queue.fake() as queue, Bus.fake() as bus:
        for order in (2, 1, 1):
            Paid.dispatch(order)
            Ship.dispatch(order)
    assert events.dispatched(first_order) == [Paid(1), Paid(1)]
    events.assert_dispatched(first_order, 2)
    queue.assert_pushed_on("default", first_parcel)
    queue.assert_pushed_times(first_parcel, 2)
    bus.assert_dispatched(first_parcel)
    with pytest.raises(AssertionError, match=r"unexpected \[Paid \| Refunded\] event that passes the check"):
        events.assert_not_dispatched(first_order)
    with pytest.raises(AssertionError, match=r"\[Ship\] job that passes the check was pushed 2 times"):
        queue.assert_pushed_once(first_parcel)


def test_a_check_that_could_not_fail_is_refused():
    async def never(event):
        return False

    with Event.fake() as events:
        Paid.dispatch(1)
    with pytest.raises(DispatchError, match="Hint its parameter"):
        events.assert_not_dispatched(lambda event: True)
    with pytest.raises(DispatchError, match="is async"):
        events.assert_dispatched(Paid, never)


def test_a_synchronous_job_counts_as_dispatched():
    with Bus.fake() as bus:
        Ship.dispatch_sync(1)
    bus.assert_dispatched(Ship)
    bus.assert_dispatched_once(Ship(1))
    bus.assert_dispatched_times(Ship, 1)
