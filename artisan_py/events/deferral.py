"""`Event.defer`: events held until the end of a block."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from sqlalchemy.orm import Session

from artisan_py import bridge
from artisan_py.events.registry import EventKey
from artisan_py.orm import blocks
from artisan_py.orm.caller import joining
from artisan_py.orm.caller.transactions import work_of

Resume = Callable[[Callable[[], object]], object]
HeldEvent = tuple[object, tuple[Any, ...], Resume | None]


class Deferral:
    """A `with` or `async with` block that holds the events of its own thread or task."""

    def __init__(
        self,
        current: ContextVar["Deferral | None"],
        events: list[EventKey] | None,
        release: Callable[[list[HeldEvent]], None],
    ) -> None:
        self._current, self._events, self._release = current, events, release

    def hold(self, event: object, payload: tuple[Any, ...]) -> bool:
        """Keep an event, if this block or one around it wants it."""
        # A task inherits the variable from its parent, and may outlive the block: its events would be lost.
        if self._caller != bridge.task_or_thread():
            return False
        if self._events is None or any(_is(event, key) for key in self._events):
            self._held.append((event, payload, self._inner_block()))
            return True
        return self._outer is not None and self._outer.hold(event, payload)

    def _inner_block(self) -> Resume | None:
        """For a `DB` block inside this one: runs a function in its transaction or after its commit, else never."""
        target, around = blocks.lent(), blocks.enclosing()
        if target is None or around[0] in self._blocks:
            return None
        session = target if isinstance(target, Session) else None
        work = work_of(joining.Caller(session, joining.binds_of(target)[0], implicit=False).begun_connection())

        def resume(function: Callable[[], object]) -> None:
            if any(block.has_raised for block in around):
                return
            if work.open:
                with blocks.lending(target):
                    function()
            elif work.committed:
                function()

        return resume

    def __enter__(self) -> None:
        self._held: list[HeldEvent] = []
        self._blocks = blocks.enclosing()
        self._caller: object = bridge.task_or_thread()
        self._outer: Deferral | None = self._current.get()
        self._current.set(self)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._current.set(self._outer)
        held, self._held, self._caller = self._held, [], None
        if error_type is None:
            self._release(held)

    async def __aenter__(self) -> None:
        self.__enter__()

    __aexit__ = bridge.async_form(__exit__)


def _is(event: object, key: EventKey) -> bool:
    return isinstance(event, key) if isinstance(key, type) else event == key
