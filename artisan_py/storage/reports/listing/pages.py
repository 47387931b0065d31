"""What a listing is asked for, and what it answers with."""

from collections.abc import Mapping
from typing import NamedTuple

from artisan_py.payload import summarize


class Filter(NamedTuple):
    """An empty field lets every job through, except that an empty state means the jobs that are queued."""

    state: str = ""
    """One of `LISTED`, or "all"."""
    queue: str = ""
    name: str = ""
    """Part of the class's name. With `exception`, all of it: the two then name a group of failures."""
    exception: str = ""
    text: str = ""
    """Part of the class's name, the arguments or the last error. Or the whole id of the job, its batch or its chain."""
    selectors: Mapping[str, str] | None = None
    """Of failed jobs: exactly those that a retry with these selectors takes."""
    since: float | None = None
    """Leaves out the jobs that ended before then."""
    parent_id: int | None = None


class Position(NamedTuple):
    """After this job, or with an id of 0 at the start of its lane."""

    state: str
    queue: str
    time: float
    id: int


class ListedJob(NamedTuple):
    state: str
    time: float | None
    """When it is or was due, or when it ended. A link has neither a time nor an id yet."""
    id: int | None
    queue: str
    name: str
    attempts: int
    started_at: float | None
    waiting_for: str | None
    """Or why it was skipped."""
    exception: str | None
    message: str | None
    batch_id: str | None
    chain_id: str | None
    payload: str | None
    """Its beginning, or None if it is encrypted or was not kept. Show `arguments`, in which secrets are masked."""

    @property
    def error(self) -> str:
        return ": ".join(part for part in (self.exception, self.message) if part is not None)[:300]

    @property
    def arguments(self) -> str | None:
        return None if self.payload is None else summarize(self.payload)


class Page(NamedTuple):
    jobs: list[ListedJob]
    next: Position | None
    cut_short: bool
    """Whether the time was up before the page was full."""
    now: float
