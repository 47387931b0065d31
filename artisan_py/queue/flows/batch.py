"""A batch as its users see it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Protocol

from artisan_py import bridge
from artisan_py.durations import Delay
from artisan_py.orm.job_session import session_with_snapshot
from artisan_py.storage.reports.batches import BatchRow

if TYPE_CHECKING:
    from artisan_py.orm.joining import AnySession
    from artisan_py.queue.flows.pending import Member


class BatchHome(Protocol):
    """Where a batch is kept: in a store, or by a test's fake."""

    def find(self, batch_id: str) -> "Batch | None": ...

    def add(self, batch_id: str, jobs: Iterable["Member"], delay: Delay | None, session: Any) -> "Batch | None": ...

    def cancel(self, batch_id: str) -> None: ...


@dataclass
class Batch:
    """A batch as it stood when it was read. `add` and `cancel` bring it up to date."""

    id: str
    name: str
    total_jobs: int
    pending_jobs: int
    """Those that are queued or running, or wait behind a link that is."""
    failed_jobs: int
    created_at: datetime
    cancelled_at: datetime | None
    finished_at: datetime | None
    _home: BatchHome = field(repr=False, compare=False)

    @classmethod
    def of(cls, row: BatchRow, home: BatchHome) -> "Batch":
        cancelled_at, finished_at = (None if at is None else datetime.fromtimestamp(at, UTC) for at in row[6:])
        return cls(*row[:5], datetime.fromtimestamp(row.created_at, UTC), cancelled_at, finished_at, home)

    @property
    def processed_jobs(self) -> int:
        """Those that are no longer pending, however they ended."""
        return self.total_jobs - self.pending_jobs

    @property
    def progress(self) -> int:
        """In per cent, and 100 only when no job is pending."""
        return 100 * self.processed_jobs // self.total_jobs if self.total_jobs else 100

    @property
    def finished(self) -> bool:
        return self.finished_at is not None

    @property
    def cancelled(self) -> bool:
        return self.cancelled_at is not None

    @property
    def has_failures(self) -> bool:
        return self.failed_jobs > 0

    def fresh(self) -> "Batch | None":
        """The batch as it stands now, or None if it was pruned."""
        return self._home.find(self.id)

    def add(
        self, jobs: "Iterable[Member] | Member", *, delay: Delay | None = None, session: "AnySession | None" = None
    ) -> "Batch":
        """Queue more members, in the transaction that a dispatch would join. A cancelled batch takes none."""
        members: Iterable[Member] = jobs if isinstance(jobs, Iterable) else [jobs]
        # A member that did not see its own additions would finish the batch without them.
        session = session_with_snapshot() if session is None else session
        return self._become(self._home.add(self.id, members, delay, session))

    def cancel(self) -> "Batch":
        """Skip the members that have not started. Those that are running finish."""
        self._home.cancel(self.id)
        return self._become(self._home.find(self.id))

    afresh = bridge.async_form(fresh)
    aadd = bridge.async_form(add)
    acancel = bridge.async_form(cancel)

    def _become(self, fresh: "Batch | None") -> "Batch":
        vars(self).update(vars(fresh or self))
        return self
