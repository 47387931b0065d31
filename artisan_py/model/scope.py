"""What the lower layers need to know of the job that the current thread or task runs."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from artisan_py.model.parcel import Parcel

T = TypeVar("T")

_NO_CLOCK = nullcontext()


class JobScope(Protocol):
    worker_id: int | None
    opened_session: "Session | None"
    databases: Collection[object]
    """The identities of the job's database and the queue's."""
    held: "list[Parcel] | None"
    """What the job has dispatched since its last commit. None once the attempt is over."""
    open_step: str | None
    """The step whose function is running."""

    @property
    def job_id(self) -> int | None: ...

    @property
    def parent_id(self) -> int | None:
        """Of what is dispatched here. A job that runs at once has no id, and gives that of the job around it."""

    def session(self) -> "Session":
        """The job's one session, opened on first use."""

    def in_turn(self, operation: Callable[..., T], *arguments: Any) -> T:
        """Call it while no other task or thread of the job can use the job's session, be that open yet or not."""

    def note_lost_connection(self, database: object) -> None:
        """A connection to the database with this identity broke, or could not be made."""

    def off_the_clock(self) -> AbstractContextManager[None]:
        """A stretch that does not count towards the job's timeout."""


job_scope: ContextVar[JobScope | None] = ContextVar("artisan_job_scope", default=None)


def off_the_clock() -> AbstractContextManager[None]:
    scope = job_scope.get()
    return scope.off_the_clock() if scope else _NO_CLOCK
