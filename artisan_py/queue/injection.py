"""Makes an injected `Session` or `AsyncSession` the same session as `DB.session()`."""

from collections.abc import Callable

from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from artisan_py.container import Container
from artisan_py.database.sessions import Sessions


def bind_sessions(container: Container, sessions: Callable[[], Sessions]) -> None:
    container.bind(Session, lambda: sessions().session())
    container.bind(AsyncSession, lambda: sessions().async_session())
