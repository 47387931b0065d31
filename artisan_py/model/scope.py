"""What the database layer needs to know of the job that the current thread or task runs."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from sqlalchemy.orm import Session


class JobScope(Protocol):
    worker_id: int | None
    opened_session: "Session | None"

    def session(self) -> "Session":
        """The job's one session, opened on first use."""

    def note_lost_connection(self, database: object) -> None:
        """A connection to the database with this identity broke, or could not be made."""

    def off_the_clock(self) -> AbstractContextManager[None]:
        """A stretch that does not count towards the job's timeout."""


job_scope: ContextVar[JobScope | None] = ContextVar("artisan_job_scope", default=None)


def keep_open(session: "Session") -> bool:
    """Make `close` do nothing, and say whether that is news.

    A job or a `DB` block lends its session to whatever it calls. A helper's `with DB.session() as session:`, which is
    right everywhere else, would silently discard the lender's writes.
    """
    is_news = "close" not in vars(session)
    vars(session)["close"] = lambda: None
    return is_news


def allow_closing(session: "Session") -> None:
    vars(session).pop("close", None)


def connection_tag(worker_id: int) -> str:
    """Marks a Postgres transaction as this worker's, so that a takeover can end it."""
    return f"artisan-py:{worker_id}"
