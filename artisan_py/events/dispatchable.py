"""What an event's or a listener's class can inherit."""

from typing import TYPE_CHECKING, Any

import artisan_py.orm.tracking  # noqa: F401  (writes made before the first dispatch must be seen too)
from artisan_py import bridge, runtime
from artisan_py.dispatching import conditional, dispatch_method

if TYPE_CHECKING:
    from artisan_py.orm.joining import AnySession


class Dispatchable:
    """Gives an event `dispatch`: on the class it takes the constructor's arguments, on an instance `session=`."""

    __slots__ = ()

    @dispatch_method
    def dispatch(self, *, session: "AnySession | None" = None) -> list[Any]:
        """Call the event's listeners and return their results. Queued ones join the transaction of `session`."""
        app = runtime.application()
        if session is None:
            return app.events.dispatch(self)
        with app.sessions.join(session):
            return app.events.dispatch(self)

    @dispatch_method
    async def adispatch(self, *, session: "AnySession | None" = None) -> list[Any]:
        """`dispatch` for async code. It awaits async listeners."""
        return await bridge.run_async(self.dispatch, session=session)

    dispatch_if = conditional(dispatch, when=True)
    dispatch_unless = conditional(dispatch, when=False)


class ShouldDispatchAfterCommit:
    """Marks an event whose listeners wait for the caller's commit, and never run if it rolls back."""

    __slots__ = ()


class ShouldHandleEventsAfterCommit:
    """Marks a listener that waits for the caller's commit, and never runs if it rolls back."""

    __slots__ = ()
