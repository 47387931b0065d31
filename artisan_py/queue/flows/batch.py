"""A batch as its users see it."""

import opcode
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from types import FrameType
from typing import TYPE_CHECKING, Any, Protocol

from artisan_py import bridge, laravel
from artisan_py.durations import Delay
from artisan_py.orm.caller import joining
from artisan_py.queue.job import Job
from artisan_py.storage.reports.batches import BatchRow

if TYPE_CHECKING:
    from artisan_py.orm.caller.joining import AnySession
    from artisan_py.queue.flows.pending import Member


class BatchHome(Protocol):
    """Where a batch is kept: in a store, or by a test's fake."""

    def find(self, batch_id: str) -> "Batch | None": ...

    def add(self, batch_id: str, jobs: Iterable[Any], delay: Delay | None, session: Any) -> "Batch | None": ...

    def cancel(self, batch_id: str) -> None: ...


@dataclass
class Batch(laravel.Explained):
    """A batch as it stood when it was read. `add` and `cancel` bring it up to date.

    Its fields are plain values, so web frameworks turn it into JSON as they do any dataclass.
    """

    id: str
    name: str
    total_jobs: int
    pending_jobs: int
    """Those that are queued or running, or wait behind a link that is."""
    processed_jobs: int
    """Those that are no longer pending: done, failed, cancelled or skipped."""
    done_jobs: int
    failed_jobs: int
    cancelled_jobs: int
    skipped_jobs: int
    progress: int
    """In per cent, and 100 only when no job is pending."""
    finished: bool
    cancelled: bool
    has_failures: bool
    created_at: datetime
    cancelled_at: datetime | None
    finished_at: datetime | None

    @classmethod
    def of(cls, row: BatchRow, home: BatchHome) -> "Batch":
        processed = row.total_jobs - row.pending_jobs
        batch = cls(
            id=row.id,
            name=row.name,
            total_jobs=row.total_jobs,
            pending_jobs=row.pending_jobs,
            processed_jobs=processed,
            done_jobs=row.done_jobs,
            failed_jobs=row.failed_jobs,
            cancelled_jobs=row.cancelled_jobs,
            skipped_jobs=row.skipped_jobs,
            progress=100 * processed // row.total_jobs if row.total_jobs else 100,
            finished=row.finished_at is not None,
            cancelled=row.cancelled_at is not None,
            has_failures=row.failed_jobs > 0,
            created_at=datetime.fromtimestamp(row.created_at, UTC),
            cancelled_at=None if row.cancelled_at is None else datetime.fromtimestamp(row.cancelled_at, UTC),
            finished_at=None if row.finished_at is None else datetime.fromtimestamp(row.finished_at, UTC),
        )
        vars(batch)["_home"] = home
        return batch

    if TYPE_CHECKING:

        @property
        def _home(self) -> BatchHome: ...

    else:

        def __getattribute__(self, name):
            # These are methods in Laravel. A callable value would no longer be a bool, in JSON for instance.
            if name in Batch.__dataclass_fields__ and _is_about_to_call(sys._getframe(1)):
                raise TypeError(f"`{name}` is a value, not a method. Write `batch.{name}`, without the parentheses.")
            return super().__getattribute__(name)

    def fresh(self) -> "Batch | None":
        """The batch as it stands now, or None if it was pruned."""
        return self._home.find(self.id)

    def add(
        self,
        jobs: "Iterable[Member | None] | Member",
        *,
        delay: Delay | None = None,
        session: "AnySession | None" = None,
        detached: bool = False,
    ) -> "Batch":
        """Queue more members, in the transaction that a dispatch would join. A cancelled batch skips them."""
        members = jobs if isinstance(jobs, Iterable) and not isinstance(jobs, Job | Mapping | str) else [jobs]
        return self._become(self._home.add(self.id, members, delay, joining.chosen(session, detached)))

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


def _is_about_to_call(frame: FrameType) -> bool:
    """Whether the frame is looking up the `name` of `thing.name()`, for which Python has an instruction of its own."""
    operation, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    if sys.version_info < (3, 12):
        return opcode.opname[operation] == "LOAD_METHOD"
    return opcode.opname[operation] == "LOAD_ATTR" and bool(argument & 1)
