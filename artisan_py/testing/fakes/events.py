"""`Event.fake`: records events in place of calling their listeners."""

from typing import TYPE_CHECKING, Any, Self

from artisan_py.events.listener import describe
from artisan_py.events.registry import EventKey, covers, event_keys
from artisan_py.orm.models import Snapshots
from artisan_py.testing.fakes import assertions
from artisan_py.testing.fakes.assertions import Check, name_of, show

if TYPE_CHECKING:
    from artisan_py.events.dispatcher import Dispatcher, Events

__unittest = True  # Keeps these frames out of unittest's tracebacks.
__tracebackhide__ = True


class EventFake:
    """An event is given as a class, a name or a wildcard. A check gets the event, or a named event's payload."""

    def __init__(self, dispatcher: "Dispatcher", only: "Events | None", except_: "Events | None") -> None:
        self._dispatcher = dispatcher
        self._only = None if only is None else event_keys(only)
        self._except = [] if except_ is None else event_keys(except_)
        self._snapshots = Snapshots()
        self._recorded: list[tuple[object, tuple[Any, ...]]] = []
        self._entered = False

    def __enter__(self) -> Self:
        self._entered = True
        self._outer, self._dispatcher.intercept = self._dispatcher.intercept, self._intercept
        return self

    def __exit__(self, *_: object) -> None:
        self._dispatcher.intercept = self._outer

    def dispatched(self, event: EventKey, check: Check | None = None) -> list[Any]:
        """The events that match or, for named events, their payloads."""
        keys = event_keys(event)
        found = [(each, payload) for each, payload in self._records() if _is_any(each, keys)]
        if not found and not any(map(self._could_record, keys)):
            raise AssertionError(f"[{name_of(event)}] is not among the faked events, so nothing is known of it.")
        return [
            payload if isinstance(each, str) else each
            for each, payload in found
            if check is None or check(*(payload if isinstance(each, str) else (each,)))
        ]

    def assert_dispatched(self, event: EventKey, check: Check | int | None = None) -> None:
        self._expect(event, *assertions.split_check(check))

    def assert_dispatched_times(self, event: EventKey, times: int) -> None:
        self._expect(event, None, times)

    def assert_dispatched_once(self, event: EventKey, check: Check | None = None) -> None:
        self._expect(event, check, 1)

    def assert_not_dispatched(self, event: EventKey, check: Check | None = None) -> None:
        self._expect(event, check, 0)

    def assert_nothing_dispatched(self) -> None:
        if self._records():
            raise AssertionError(f"Events were dispatched unexpectedly.\n{self._listing()}")

    def assert_listening(self, event: EventKey, listener: object) -> None:
        """`listener` is a function, a class, or a pair of a class and a method's name."""
        attached = self._dispatcher.listeners_for(event)
        if isinstance(listener, type):
            found = any(each.owner is listener for each in attached)
        else:
            found = describe(listener).definition in [each.definition for each in attached]
        if not found:
            names = ", ".join(each.name for each in attached) or "none"
            raise AssertionError(
                f"[{name_of(listener)}] does not listen to [{name_of(event)}]. Its listeners: {names}."
            )

    def _intercept(self, event: object, payload: tuple[Any, ...]) -> bool:
        faked = (self._only is None or _is_any(event, self._only)) and not _is_any(event, self._except)
        if faked:
            self._snapshots.take([event, *payload])
            self._recorded.append((event, payload))
        return (self._outer is not None and self._outer(event, payload)) or faked

    def _could_record(self, key: EventKey) -> bool:
        chosen = self._only is None or any(covers(each, key) or covers(key, each) for each in self._only)
        return chosen and not any(covers(each, key) for each in self._except)

    def _records(self) -> list[tuple[object, tuple[Any, ...]]]:
        if not self._entered:
            raise AssertionError("This fake was never active. Write `with Event.fake() as events:`.")
        self._snapshots.restore()
        return self._recorded

    def _expect(self, event: EventKey, check: Check | None, times: int | None) -> None:
        subject = f"[{name_of(event)}] event" + (" that passes the check" if check else "")
        assertions.expect_times(len(self.dispatched(event, check)), times, subject, "dispatched", self._listing)

    def _listing(self) -> str:
        lines = [f"{each} {show(payload)}" if isinstance(each, str) else show(each) for each, payload in self._recorded]
        return assertions.listing(lines, "dispatched")


def _is_any(event: object, keys: list[EventKey]) -> bool:
    return any(covers(key, event if isinstance(event, str) else type(event)) for key in keys)
