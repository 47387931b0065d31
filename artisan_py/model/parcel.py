"""A submission's rows, ready to be stored now or held for later."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from artisan_py.model.flows import BatchOptions
from artisan_py.model.job import NewJob
from artisan_py.model.steps import WakeEvent

_MOST_JOBS, _MOST_BYTES = 1000, 1 << 20


@dataclass(eq=False)
class Parcel:
    chunks: Iterable[Sequence[NewJob]]
    is_flow: bool = False
    batch_id: str | None = None
    batch_name: str = ""
    batch_options: BatchOptions | None = None
    """Only if the parcel creates the batch."""
    only: NewJob | None = None
    """The job, if the parcel is just that."""
    event: WakeEvent | None = None
    """In the place of jobs. It is placed as they are, and so shares its dispatcher's fate."""
    ids: Sequence[int] = ()
    """Reserved for its jobs while it is held, so that `dispatch` can return one."""
    dispatched_at: float | None = None
    is_held: bool = False
    is_cancelled: bool = False
    """A held job is then dropped, and a held batch is cancelled as it is created."""


def in_chunks(jobs: Iterable[NewJob]) -> Iterator[list[NewJob]]:
    """Lists that are bounded in rows and in bytes. There is at least one."""
    chunk, size = list[NewJob](), 0
    for job in jobs:
        if len(chunk) >= _MOST_JOBS or size >= _MOST_BYTES:
            yield chunk
            chunk, size = [], 0
        chunk.append(job)
        size += len(job.payload) + len(job.context or "")
    yield chunk
