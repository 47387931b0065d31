"""Makes an injected session, of whatever subclass, the same session as `DB.session()`."""

from collections.abc import Callable
from typing import Any, TypeVar

from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from artisan_py.container import Container
from artisan_py.database.sessions import Sessions
from artisan_py.errors import ResolutionError

T = TypeVar("T")


class SessionContainer(Container):
    def __init__(self, sessions: Callable[[], Sessions]) -> None:
        super().__init__()
        self._sessions = sessions
        self._bind_session(Session)
        self._bind_session(AsyncSession)

    def make(self, abstract: Callable[..., T], /, **overrides: object) -> T:
        if isinstance(abstract, type) and not self.bound(abstract) and issubclass(abstract, Session | AsyncSession):
            self._bind_session(abstract)
        return super().make(abstract, **overrides)

    def _bind_session(self, wanted: type[Any]) -> None:
        def provide() -> object:
            sessions = self._sessions()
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
