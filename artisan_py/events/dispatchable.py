"""What an event's or a listener's class can inherit."""

from typing import TYPE_CHECKING, Any

import artisan_py.orm.caller.listeners  # noqa: F401  (writes made before the first dispatch must be seen too)
from artisan_py import bridge, laravel, runtime
from artisan_py.errors import DispatchError
from artisan_py.orm import blocks
from artisan_py.orm.caller import joining
from artisan_py.queue.dispatch.methods import conditional, dispatch_method
from artisan_py.queue.job import Job, ShouldBeEncrypted, ShouldBeUnique, ShouldQueue

if TYPE_CHECKING:
    from artisan_py.orm.caller.joining import AnySession


@laravel.explained
class Dispatchable:
    """Gives an event `dispatch`: on the class it takes the constructor's arguments, on an instance `session=`."""

    __slots__ = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if Job in cls.__mro__[: cls.__mro__.index(Dispatchable)]:
            return  # Its `dispatch` is a job's.
        if issubclass(cls, ShouldQueue):
            raise DispatchError(
                f"{cls.__name__} would be fired as an event, and never queued: `Dispatchable` is for events. "
                f"A job is `class {cls.__name__}(Job)`. To queue the work of an event, give its listener `ShouldQueue`."
            )
        for marker in (ShouldBeEncrypted, ShouldBeUnique, ShouldHandleEventsAfterCommit):
            if issubclass(cls, marker):
                raise DispatchError(
                    f"{marker.__name__} does nothing on the event {cls.__name__}. Give it to a listener."
                )
        laravel.check_body(cls, "Dispatchable")

    @dispatch_method
    def dispatch(self, *, session: "AnySession | None" = None, detached: bool = False) -> list[Any]:
        """Call the event's listeners and return their results. Queued ones join the transaction of `session`."""
        app = runtime.application()
        if joining.chosen(session, detached) is None:
            return app.events.dispatch(self)
        with blocks.lending(blocks.lent(), is_detached=True) if detached else app.sessions.join(session):
            return app.events.dispatch(self)

    @dispatch_method
    async def adispatch(self, *, session: "AnySession | None" = None, detached: bool = False) -> list[Any]:
        """`dispatch` for async code. It awaits async listeners."""
        return await bridge.run_async(self.dispatch, session=session, detached=detached)

    dispatch_if = conditional(dispatch, when=True)
    dispatch_unless = conditional(dispatch, when=False)


class ShouldDispatchAfterCommit:
    """Marks an event whose listeners wait for the caller's commit, and never run if it rolls back."""

    __slots__ = ()


class ShouldHandleEventsAfterCommit:
    """Marks a listener that waits for the caller's commit, and never runs if it rolls back."""

    __slots__ = ()
