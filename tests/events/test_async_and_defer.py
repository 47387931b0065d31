import asyncio
import contextvars
import threading
from dataclasses import dataclass

import pytest

from artisan_py import Dispatchable, DispatchError


@dataclass
class Paid(Dispatchable):
    amount: int


async def doubled(event):
    await asyncio.sleep(0)
    return event.amount * 2


@pytest.fixture
def seen(events):
    seen = []
    events.listen(Paid, lambda event: seen.append(event.amount))
    events.listen("named", seen.append)
    return seen


def test_async_listeners_are_finished_in_order_with_or_without_a_loop(events):
    async def halt(event):
        return False

    for listener in (doubled, lambda event: "plain", lambda event: doubled(event), halt, lambda event: "late"):
        events.listen(Paid, listener)
    assert Paid.dispatch(2) == asyncio.run(Paid.adispatch(2)) == [4, "plain", 4]
    assert asyncio.run(events.adispatch(Paid(2))) == [4, "plain", 4]
    assert asyncio.run(events.auntil(Paid(3))) == 6


def test_the_loop_goes_on_while_a_listener_waits(events):
    async def main():
        signal = asyncio.Event()
        events.listen(Paid, lambda event: signal.wait())
        asyncio.get_running_loop().call_soon(signal.set)
        return await Paid(1).adispatch()

    assert asyncio.run(main()) == [True]


def test_a_plain_dispatch_on_a_loop_refuses_before_any_listener_runs(events, seen):
    async def main():
        Paid.dispatch(1)
        events.listen(Paid, doubled)
        with pytest.raises(DispatchError, match=r"doubled is async.*adispatch"):
            Paid.dispatch(2)

    asyncio.run(main())
    assert seen == [1]


def test_defer_holds_events_until_its_end_and_drops_them_on_an_exception(events, seen):
    with events.defer():
        Paid.dispatch(1)
        events.dispatch("named", 2)
        assert seen == []
    with pytest.raises(KeyError), events.defer():
        Paid.dispatch(3)
        raise KeyError
    Paid.dispatch(4)
    assert seen == [1, 2, 4]


def test_a_nested_defer_holds_only_its_own_events_until_its_own_end(events, seen):
    with events.defer([Paid]):
        events.dispatch("named", 1)
        with events.defer(["named"]):
            Paid.dispatch(3)
            events.dispatch("named", 2)
            assert seen == [1]
        assert seen == [1, 2]
    assert seen == [1, 2, 3]


def test_until_is_answered_inside_defer(events):
    events.listen("price", lambda: 30)
    with events.defer():
        assert events.until("price") == 30


def test_defer_leaves_other_threads_and_tasks_alone(events, seen):
    async def main():
        with events.defer():
            await Paid.adispatch(3)
            await asyncio.create_task(Paid.adispatch(1))
            thread = threading.Thread(target=contextvars.copy_context().run, args=(Paid.dispatch, 2))
            thread.start()
            thread.join()
            assert seen == [1, 2]

    asyncio.run(main())
    assert seen == [1, 2, 3]


def test_deferred_async_listeners_need_async_with(events, seen):
    async def main():
        async with events.defer():
            await Paid.adispatch(1)
            assert seen == []
        with pytest.raises(DispatchError, match="async with"), events.defer():
            await Paid.adispatch(2)

    events.listen(Paid, doubled)
    asyncio.run(main())
    assert seen == [1]
