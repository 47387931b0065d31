"""Makes an injected session, of whatever subclass, the same session as `DB.session()`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any

from sqlalchemy.exc import MissingGreenlet
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from artisan_py import bridge
from artisan_py.container import Container, Provider
from artisan_py.errors import DispatchError, ResolutionError
from artisan_py.orm.sessions import Sessions

_ENDED = nullcontext()
_unit: ContextVar["_Unit | None"] = ContextVar("artisan_unit_of_work", default=None)


class _Unit:
    """A listener's call. A session injected in it is the dispatcher's own, or else commits when the call returns."""

    __slots__ = ("_loan", "_token")

    def __enter__(self) -> None:
        self._loan: AbstractContextManager[object] | None = None
        self._token = _unit.set(self)

    def borrow(self, sessions: Sessions, is_async: bool) -> None:
        if self._loan is None:
            loan = sessions.lend(is_async and bridge.can_suspend())
            loan.__enter__()
            self._loan = loan

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        _unit.reset(self._token)
        # A task that the listener started still sees this unit, and must not open a loan that nobody would end.
        loan, self._loan = self._loan, _ENDED
        if loan:
            loan.__exit__(kind, error, traceback)
            if isinstance(getattr(error, "orig", error), MissingGreenlet) and not bridge.can_suspend():
                raise DispatchError(
                    "A listener has used the caller's session, which is async, and a plain call cannot do that, "
                    "from a thread either. Dispatch with `await event.adispatch()` or `await Event.adispatch(event)`."
                ) from error


class SessionContainer(Container):
    unit_of_work = _Unit

    def __init__(self, sessions: Callable[[], Sessions]) -> None:
        super().__init__()
        self._sessions = sessions
        self._bind_session(Session)
        self._bind_session(AsyncSession)

    def _provider_of(self, abstract: object) -> Provider | None:
        if isinstance(abstract, type) and not self.bound(abstract) and issubclass(abstract, Session | AsyncSession):
            self._bind_session(abstract)
        return super()._provider_of(abstract)

    def _bind_session(self, wanted: type[Any]) -> None:
        def provide() -> object:
            sessions = self._sessions()
            if unit := _unit.get():
                unit.borrow(sessions, issubclass(wanted, AsyncSession))
            if issubclass(wanted, AsyncSession):
                return sessions.source.as_async(sessions.async_session().sync_session, wanted)
            session = sessions.session()
            if not isinstance(session, wanted):
                raise ResolutionError(
                    f"A {wanted.__module__}.{wanted.__name__} is needed, but jobs get another kind of session. "
                    "Set `sessions` in [tool.artisan] to the factory that makes that kind."
                )
            return session

        self.bind(wanted, provide)
