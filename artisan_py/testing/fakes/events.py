"""`Event.fake`: records events in place of calling their listeners."""

from typing import TYPE_CHECKING, Any

from artisan_py.events.listener import describe
from artisan_py.events.registry import EventKey, covers, event_keys, without_jobs
from artisan_py.orm.models import Snapshots
from artisan_py.testing.fakes import assertions
from artisan_py.testing.fakes.assertions import Check, name_of, show
from artisan_py.testing.fakes.fake import Fake

if TYPE_CHECKING:
    from artisan_py.events.dispatcher import Dispatcher, Events

__unittest = True  # Keeps these frames out of unittest's tracebacks.
__tracebackhide__ = True


class EventFake(Fake):
    """An event is given as a class, a name or a wildcard. A check gets the event, or a named event's payload.

    A check whose parameter is hinted with the event's class may stand in the event's place.
    """

    facade = "Event"

    def __init__(self, dispatcher: "Dispatcher", only: "Events | None", except_: "Events | None") -> None:
        self._dispatcher = dispatcher
        self._only = None if only is None else without_jobs(event_keys(only))
        self._except = [] if except_ is None else event_keys(except_)
        self._snapshots = Snapshots()
        self._recorded: list[tuple[object, tuple[Any, ...]]] = []
        super().__init__(only)

    def dispatched(self, event: EventKey | Check, check: Check | None = None) -> list[Any]:
        """The events that match or, for named events, their payloads."""
        wanted, check = assertions.typed(event, check)
        keys = without_jobs(event_keys(wanted))
        found = [(each, payload) for each, payload in self._records() if _is_any(each, keys)]
        if not found and not any(map(self._could_record, keys)):
            raise AssertionError(f"[{name_of(wanted[0])}] is not among the faked events, so nothing is known of it.")
        return [
            payload if isinstance(each, str) else each
            for each, payload in found
            if check is None or check(*(payload if isinstance(each, str) else (each,)))
        ]

    def assert_dispatched(self, event: EventKey | Check, check: Check | int | None = None) -> None:
        self._expect(event, *assertions.split_check(check))

    def assert_dispatched_times(self, event: EventKey | Check, times: int) -> None:
        self._expect(event, None, times)

    def assert_dispatched_once(self, event: EventKey | Check, check: Check | None = None) -> None:
        self._expect(event, check, 1)

    def assert_not_dispatched(self, event: EventKey | Check, check: Check | None = None) -> None:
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

    def _install(self) -> None:
        self._dispatcher.interceptors.append(self._intercept)

    def _remove(self) -> None:
        self._dispatcher.interceptors.remove(self._intercept)

    def _intercept(self, event: object, payload: tuple[Any, ...]) -> bool:
        self.refuse_outside_a_block()
        faked = (self._only is None or _is_any(event, self._only)) and not _is_any(event, self._except)
        if faked:
            self._snapshots.take([event, *payload])
            self._recorded.append((event, payload))
        return faked

    def _could_record(self, key: EventKey) -> bool:
        chosen = self._only is None or any(covers(each, key) or covers(key, each) for each in self._only)
        return chosen and not any(covers(each, key) for each in self._except)

    def _records(self) -> list[tuple[object, tuple[Any, ...]]]:
        self._require_entered()
        self._snapshots.restore()
        return self._recorded

    def _expect(self, event: EventKey | Check, check: Check | None, times: int | None) -> None:
        subject = assertions.subject_of(event, check, "event")
        assertions.expect_times(len(self.dispatched(event, check)), times, subject, "dispatched", self._listing)

    def _listing(self) -> str:
        lines = [f"{each} {show(payload)}" if isinstance(each, str) else show(each) for each, payload in self._recorded]
        return assertions.listing(lines, "dispatched")


def _is_any(event: object, keys: list[EventKey]) -> bool:
    return any(covers(key, event if isinstance(event, str) else type(event)) for key in keys)
