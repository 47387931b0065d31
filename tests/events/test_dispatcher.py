import functools
import threading
from abc import ABC
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Protocol

import pytest

from artisan_py import DispatchError, ShouldDispatchAfterCommit, ShouldHandleEventsAfterCommit, ShouldQueue


@dataclass
class Paid:
    amount: int = 1


class Overpaid(Paid):
    pass


class Shipped:
    pass


class Mailer:
    sender = "shop"


class Receipt:
    def __init__(self, mailer: Mailer):
        self.mailer = mailer

    def handle(self, event: Paid):
        return self.mailer.sender

    def copy(self, event):
        return "copy"


class Reminder(ShouldQueue):
    def handle(self, event, payload=None):
        raise AssertionError("a queued listener is not called")


def answer(value):
    return lambda *arguments: value


def test_exact_base_abstract_union_and_wildcard_listeners_share_one_order(events):
    class Financial(ABC):  # noqa: B024
        pass

    Financial.register(Paid)
    for number, key in enumerate(
        ["*", Paid, Overpaid, Financial, Shipped | Overpaid, "*.Overpaid", [Annotated[Paid, ""]]]
    ):
        events.listen(key, answer(number))
    events.listen(Shipped, answer("other"))
    assert events.dispatch(Overpaid()) == [0, 1, 2, 3, 4, 5, 6]
    assert events.dispatch(Paid()) == [0, 1, 3, 6]


def test_a_listener_that_matches_in_several_ways_is_called_once(events):
    listener = answer("function")
    for key in (Paid, Paid, Overpaid, Paid | Overpaid, "*"):
        events.listen(key, listener)
    events.listen(Paid, Receipt)
    events.listen(Overpaid, (Receipt, "handle"))
    assert events.dispatch(Overpaid()) == ["function", "shop"]


def test_every_kind_of_listener_is_called(events):
    class Callable:
        def __call__(self, event):
            return "call"

    first, second, seen = Receipt(Mailer()), Receipt(Mailer()), []
    second.mailer.sender = "second"
    partial = functools.partial(lambda word, event: word, "partial")
    for each in (
        first,
        first.handle,
        second,
        first.copy,
        (Receipt, "copy"),
        Callable,
        Callable(),
        partial,
        seen.append,
    ):
        events.listen(Paid, each)
    assert events.dispatch(Paid()) == ["shop", "second", "copy", "copy", "call", "call", "partial", None]
    assert seen == [Paid()]


def test_listen_reads_hints_and_decorates(events):
    class Local:
        pass

    @events.listen
    def typed(event: "Local | Shipped | None"):
        return "typed"

    @events.listen("order.paid")
    def named(number, amount):
        return number, amount

    @events.listen(Shipped)
    def untyped(event):
        return "untyped"

    assert events.listen(Receipt) is Receipt
    assert typed(None) == "typed"
    assert events.dispatch(Local()) == ["typed"]
    assert events.dispatch(Shipped()) == ["typed", "untyped"]
    assert events.dispatch(Paid()) == ["shop"]
    assert events.dispatch("order.paid", 7, 30) == [(7, 30)]


def test_a_class_listener_is_built_for_each_dispatch(events, container):
    events.listen(Paid, Receipt)
    assert events.dispatch(Paid()) == ["shop"]
    mailer = Mailer()
    mailer.sender = "rebound"
    container.instance(Mailer, mailer)
    assert events.dispatch(Paid()) == ["rebound"]


def test_parameters_after_the_event_are_injected(events):
    def listener(event, mailer: Mailer, suffix="!"):
        return mailer.sender + suffix

    events.listen([Paid, "paid"], listener)
    assert events.dispatch(Paid()) == events.dispatch("paid", 1) == ["shop!"]


def test_only_false_halts_and_it_stops_queueing_too(events, queued):
    for listener in (answer(0), answer(None), answer(False), answer("late"), Reminder):
        events.listen(Paid, listener)
    assert events.dispatch(Paid()) == [0, None]
    assert queued == []


def test_until_returns_the_first_answer(events):
    assert events.until(Paid()) is None
    for listener in (answer(None), answer(False), lambda event: 1 / 0):
        events.listen(Paid, listener)
    assert events.until(Paid()) is False


def test_an_exception_reaches_the_caller_and_stops_later_listeners(events, queued):
    events.listen(Paid, lambda event: 1 / 0)
    events.listen(Paid, Reminder)
    with pytest.raises(ZeroDivisionError):
        events.dispatch(Paid())
    assert queued == []


@pytest.mark.parametrize(
    ("pattern", "name", "matches"),
    [
        ("order.*", "order.item.added", True),
        ("order.*", "orderXpaid", False),
        ("order.*", "Order.paid", False),
        ("*.paid", "order.paid.late", False),
        ("a*b*b", "abxb", True),
        ("[a]?*", "[a]?\n", True),
        ("*a" * 30 + "*b", "a" * 500, False),
    ],
)
def test_a_star_is_the_only_special_character(events, pattern, name, matches):
    events.listen(pattern, lambda name, payload: (name, payload))
    assert events.dispatch(name, 1, 2) == ([(name, [1, 2])] if matches else [])


def test_a_wildcard_gets_an_object_under_its_dotted_name(events):
    events.listen("*", lambda name, payload: (name, payload))
    assert events.dispatch(Paid()) == [(f"{__name__}.Paid", [Paid()])]


def test_a_string_enum_member_is_a_name(events):
    class Names(StrEnum):
        PAID = "order.paid"

    events.listen(Names.PAID, answer(1))
    assert not events.has_listeners(Names)
    assert events.dispatch("order.paid") == events.dispatch(Names.PAID) == [1]


def test_a_protocol_covers_the_classes_that_inherit_it(events):
    class Audited(Protocol):
        actor: str

    class Deleted(Audited):
        pass

    events.listen(Audited, answer(1))
    assert (events.dispatch(Deleted()), events.dispatch(Paid())) == ([1], [])


def test_life_cycle_events_reach_only_wildcards_that_ask_for_them(events, queued):
    job_queued = type("JobQueued", (), {"__module__": "artisan_py.queue.events"})
    events.listen("*", Reminder)
    events.listen("*Queued", answer("star"))
    assert not events.has_listeners(job_queued)
    events.listen("artisan_py.*", answer("asked"))
    assert events.dispatch(job_queued()) == ["asked"]
    assert queued == []


def test_a_queued_listener_is_handed_over_at_its_turn(events, queued):
    events.listen(Paid, lambda event: len(queued))
    events.listen(Paid, Reminder)
    events.listen(Paid, lambda event: len(queued))
    events.listen("order.*", Reminder)
    assert events.dispatch(Paid()) == [0, None, 1]
    events.dispatch("order.paid", 7)
    assert queued == [(Reminder, "handle", (Paid(),)), (Reminder, "handle", ("order.paid", [7]))]


def test_subscribers_register_by_themselves_or_by_a_map_and_only_once(events):
    class Subscriber(Receipt):
        def subscribe(self, dispatcher):
            dispatcher.listen(Paid, self.handle)
            return {Paid: "copy", Shipped: ["handle", "copy"], "paid": (Receipt, "copy")}

    events.subscribe(Subscriber)
    events.subscribe(Subscriber)
    assert events.dispatch(Paid()) == events.dispatch(Shipped()) == ["shop", "copy"]
    assert events.dispatch("paid", 1) == ["copy"]


def test_forget_has_listeners_and_version_follow_the_registrations(events):
    versions = [events.version]
    assert not events.has_listeners(Overpaid)
    events.listen([Paid, "order.*"], answer(1))
    versions.append(events.version)
    assert events.has_listeners(Overpaid) and events.has_listeners("order.paid")
    events.forget("order.*")
    versions.append(events.version)
    assert events.has_listeners(Overpaid) and not events.has_listeners("order.paid")
    events.forget(Paid)
    assert events.dispatch(Overpaid()) == []
    assert len({*versions, events.version}) == 4


def test_after_commit_markers_wait_for_the_commit(events, transaction):
    class Settled(ShouldDispatchAfterCommit):
        pass

    class Late(ShouldHandleEventsAfterCommit):
        def handle(self, event):
            seen.append("late")
            return False

    seen = []
    events.listen(Settled, lambda event: seen.append("settled"))
    events.listen(Paid, Late)
    events.listen(Paid, lambda event: seen.append("now"))
    transaction.open = True
    events.dispatch(Settled())
    events.dispatch(Paid())
    assert seen == ["now"]
    transaction.commit()
    assert seen == ["now", "settled", "late"]
    events.dispatch(Paid())
    assert seen[3:] == ["late", "now"]


def test_intercept_swallows_events_when_their_listeners_would_run(events, transaction):
    class Settled(ShouldDispatchAfterCommit):
        pass

    swallowed, settled = [], Settled()
    events.listen([Paid, "paid"], answer(1))
    events.interceptors.append(lambda event, payload: event != Paid() and not swallowed.append((event, payload)))
    transaction.open = True
    assert [events.dispatch(Paid()), events.dispatch(settled), events.dispatch("paid", 7)] == [[1], [], []]
    transaction.commit()
    assert swallowed == [("paid", (7,)), (settled, ())]


def test_threads_register_and_dispatch_together_without_losing_a_listener(events):
    missed = []

    def work(thread):
        for number in range(40):
            events.listen(Paid, answer((thread, number)))
            if (thread, number) not in events.dispatch(Paid()):
                missed.append((thread, number))

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert missed == []
    assert len(events.dispatch(Paid())) == 160


def generator(event):
    yield


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda events: events.listen(Paid, Reminder()), "Register the class"),
        (lambda events: events.listen(Paid, Reminder().handle), "Register the class"),
        (lambda events: events.listen("artisan_py.*", Reminder), "Remove ShouldQueue"),
        (lambda events: events.listen(Paid, Receipt.handle), "without its object"),
        (lambda events: events.listen(Paid, (Receipt, "hanlde")), "no method 'hanlde'"),
        (lambda events: events.listen(Paid, Mailer), "no `handle`"),
        (lambda events: events.listen(Paid, None), "not a listener"),
        (lambda events: events.listen(Paid, generator), "generator"),
        (lambda events: events.listen(Paid, lambda: None), "must take the event"),
        (lambda events: events.listen("a.*", lambda event: None), "two arguments"),
        (lambda events: events.listen(Paid(), print), "not an event class"),
        (lambda events: events.listen(object, print), "listen to '\\*'"),
        (lambda events: events.listen(lambda event: None), "does not say which event"),
        (lambda events: events.subscribe(Mailer), "not a subscriber"),
        (lambda events: events.dispatch(Paid), "Dispatch an instance"),
        (lambda events: (events.dispatch(Paid()), events.dispatch(Paid(), 1)), "Only a named event"),
    ],
)
def test_mistakes_are_refused_with_advice(events, mistake, message):
    with pytest.raises(DispatchError, match=message):
        mistake(events)
    assert events.listing() == []
