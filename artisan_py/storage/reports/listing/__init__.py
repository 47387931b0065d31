"""Pages of jobs in any state, however many there are.

A listing walks stretches of an index, its lanes, from a position. What no index can answer, such as a search, is
tried on one step of rows after another until the time is up, and the page then says where to go on.
"""

import time
from collections.abc import Iterator

from sqlalchemy import Connection, select

from artisan_py.model.records import storable
from artisan_py.model.states import EVERY_STATE, IN_HISTORY, LISTED, QUEUED
from artisan_py.storage.backends.statements import first
from artisan_py.storage.database import Database
from artisan_py.storage.reports.listing.failed import FailedLister
from artisan_py.storage.reports.listing.history import HISTORY_STEP, HistoryLister
from artisan_py.storage.reports.listing.lanes import SEARCHED_CHARACTERS
from artisan_py.storage.reports.listing.linked import LinkLister
from artisan_py.storage.reports.listing.pages import Filter, ListedJob, Page, Position
from artisan_py.storage.reports.listing.queued import QueuedLister
from artisan_py.storage.reports.queues import queues_in
from artisan_py.storage.schema import State

PAGE_SIZE = 50
_STREAMED = 500
_LEAST_LANES = 20
_PATIENCE = 0.08


def browse(database: Database, wanted: Filter, after: Position | None = None, patience: float = _PATIENCE) -> Page:
    """By state, then queue, then in the order in which they are due. Jobs that have ended come newest first."""
    return _Listing(database, wanted).page(after, patience, PAGE_SIZE)


def stream(database: Database, wanted: Filter, size: int | None = None) -> Iterator[ListedJob]:
    """Every page. No transaction stays open while the reader takes its time."""
    listing, after = _Listing(database, wanted), None
    while True:
        jobs, after, *_ = listing.page(after, _PATIENCE, min(size or _STREAMED, _STREAMED))
        yield from jobs
        if after is None:
            return


def listed_queues(database: Database, state: str) -> list[str]:
    """The queues that a listing of this state can be narrowed to. Of history, only the latest records count."""
    records = database.tables.job_history
    is_recent = records.c.position > first(records.c.position, descending=True) - HISTORY_STEP

    def read(connection: Connection) -> list[str]:
        names = set[str]()
        if state in ("failed", "cancelled", EVERY_STATE):
            names.update(connection.scalars(select(database.tables.failed_jobs.c.queue).distinct()))
        if state in (*IN_HISTORY, EVERY_STATE):
            names.update(connection.scalars(select(records.c.queue).where(is_recent).distinct()))
        if state not in ("failed", "cancelled", *IN_HISTORY):
            names.update(name for stored in State for name in queues_in(database, connection, stored))
        return sorted(names)

    return database.read(read)


class _Listing:
    def __init__(self, database: Database, wanted: Filter) -> None:
        queue, name, exception, text = (storable(one, SEARCHED_CHARACTERS) for one in wanted[1:5])
        wanted = wanted._replace(queue=queue, name=name, exception=exception, text=text)
        self._database, self._wanted = database, wanted
        states = LISTED if wanted.state == EVERY_STATE else (wanted.state,) if wanted.state else QUEUED
        self._listers = [
            kind(database, wanted, some)
            for kind in (QueuedLister, LinkLister, FailedLister, HistoryLister)
            if (some := [state for state in kind.states if state in states])
        ]

    def page(self, after: Position | None, patience: float, size: int) -> Page:
        database, wanted = self._database, self._wanted

        def read(connection: Connection) -> Page:
            give_up_at = time.monotonic() + patience
            now = connection.execute(select(database.now)).scalar_one()
            found: list[tuple[ListedJob, Position]] = []

            def page(following: Position | None, cut_short: bool) -> Page:
                return Page([job for job, _ in found[:size]], following, cut_short, now)

            with database.backend.along_indexes(connection):
                lanes = ((lister, lane) for lister in self._listers for lane in lister.lanes(connection, now))
                ahead = (each for each in lanes if not (after and each[1].is_before(after)))
                for number, (lister, lane) in enumerate(ahead):
                    if number >= _LEAST_LANES and (wanted.name or wanted.text) and time.monotonic() >= give_up_at:
                        return page(Position(lane.state, lane.queue, 0, 0), True)
                    start = after if after and after.id and lane.has(after) else None
                    while True:
                        more, start = lister.step(connection, lane, start, size + 1 - len(found))
                        found += more
                        if len(found) > size:
                            return page(found[size - 1][1], False)
                        if start is None:
                            break
                        if time.monotonic() >= give_up_at:
                            return page(start, True)
            return page(None, False)

        return database.read(read)
