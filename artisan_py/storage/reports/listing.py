"""Pages of jobs, however many there are.

A listing walks stretches of an index, its lanes, from a position. What no index can answer, such as a search, is
tried on one step of rows after another until the time is up, and the page then says where to go on.
"""

import json
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, func, null, select, true, tuple_

from artisan_py.model.states import LISTED
from artisan_py.storage.database import Database
from artisan_py.storage.reports.failures import matching
from artisan_py.storage.reports.queues import queues_in
from artisan_py.storage.schema import State

PAGE_SIZE = 50
SEARCHED_CHARACTERS = 2000
_STEP = 2000
_LEAST_LANES = 20
_PATIENCE = 0.08
_ANY = true()
_STORED_STATES = {"running": State.RUNNING, "ready": State.READY, "waiting": State.WAITING, "delayed": State.READY}


class Filter(NamedTuple):
    """An empty field lets every job through, except that failed jobs must be asked for by their state."""

    state: str = ""
    queue: str = ""
    name: str = ""
    """Part of the class's name. With `exception`, all of it: the two then name a group of failures."""
    exception: str = ""
    text: str = ""
    """Part of the class's name, the payload's beginning, or the last error. Or a batch's whole id."""
    selectors: Mapping[str, str] | None = None
    """Of failed jobs: exactly those that a retry with these selectors takes."""


class Position(NamedTuple):
    """After this job, or with an id of 0 at the start of its lane."""

    state: str
    queue: str
    time: float
    id: int


class ListedJob(NamedTuple):
    state: str
    time: float
    """When it is or was due, or when it failed."""
    id: int
    queue: str
    name: str
    attempts: int
    started_at: float | None
    waiting_for: str | None
    exception: str | None
    message: str | None
    batch_id: str | None
    payload: str | None
    """Its beginning, or None if it is encrypted."""

    @property
    def error(self) -> str:
        return ": ".join(part for part in (self.exception, self.message) if part is not None)[:300]


class Page(NamedTuple):
    jobs: list[ListedJob]
    next: Position | None
    cut_short: bool
    """Whether the time was up before the page was full."""
    now: float


class _Lane(NamedTuple):
    state: str
    queue: str
    rows: ColumnElement[bool]
    since: ColumnElement[bool] = _ANY
    until: ColumnElement[bool] = _ANY


def browse(database: Database, wanted: Filter, after: Position | None = None, patience: float = _PATIENCE) -> Page:
    """By state, then queue, then in the order in which workers take them. Failed jobs come newest first."""
    return _Listing(database, wanted).page(after, patience, PAGE_SIZE)


def stream(database: Database, wanted: Filter) -> Iterator[ListedJob]:
    """Every page. No transaction stays open while the reader takes its time."""
    listing, after = _Listing(database, wanted), None
    while True:
        jobs, after, *_ = listing.page(after, _PATIENCE, _STEP)
        yield from jobs
        if after is None:
            return


def listed_queues(database: Database, state: str) -> list[str]:
    """The queues that a listing of this state can be narrowed to."""

    def read(connection: Connection) -> list[str]:
        if state == "failed":
            return sorted(connection.scalars(select(database.tables.failed_jobs.c.queue).distinct()))
        return sorted({name for stored in State for name in queues_in(database, connection, stored)})

    return database.read(read)


class _Listing:
    def __init__(self, database: Database, wanted: Filter) -> None:
        self._database, self._wanted = database, wanted
        self._of_failed = wanted.state == "failed"
        self._table: Table = database.tables.failed_jobs if self._of_failed else database.tables.jobs
        row = self._table.c
        details: list[Any]
        if self._of_failed:
            self._time, error = row.failed_at, row.exception + ": " + row.message
            self._order: list[Any] = [row.failed_at.desc(), row.id.desc()]
            details = [null(), null(), row.exception, row.message]
        else:
            self._time, error = row.available_at, row.last_error
            self._order = [row.available_at, row.id]
            details = [row.started_at, row.waiting_for, null(), func.substr(error, 1, 300)]
        readable = ~func.coalesce(row.options, "").contains('"encrypted"')
        payload = select(func.substr(row.payload, 1, SEARCHED_CHARACTERS)).where(readable).correlate(self._table)
        shown = [*details, row.batch_id, payload.scalar_subquery()]
        self._rows = select(self._time, row.id, row.queue, row.name, row.attempts, *shown).order_by(*self._order)

        self._tests = [matching(database, **wanted.selectors)] if wanted.selectors else []
        if self._of_failed and wanted.queue:
            self._tests.append(row.queue == wanted.queue)
        if wanted.name and not (self._of_failed and wanted.exception):
            self._tests.append(row.name.icontains(wanted.name, autoescape=True))
        if wanted.text:
            test = row.name.icontains(wanted.text, autoescape=True) | (row.batch_id == wanted.text)
            test |= func.substr(error, 1, SEARCHED_CHARACTERS).icontains(wanted.text, autoescape=True)
            for spelling in _spellings(wanted.text):
                test |= func.substr(row.payload, 1, SEARCHED_CHARACTERS).icontains(spelling, autoescape=True) & readable
            self._tests.append(test)

    def page(self, after: Position | None, patience: float, size: int) -> Page:
        database, wanted = self._database, self._wanted

        def read(connection: Connection) -> Page:
            give_up_at = time.monotonic() + patience
            now = connection.execute(select(database.now)).scalar_one()
            jobs: list[ListedJob] = []
            with database.backend.along_indexes(connection):
                for number, lane in enumerate(self._lanes(connection, now, after)):
                    if number >= _LEAST_LANES and (wanted.name or wanted.text) and time.monotonic() >= give_up_at:
                        return Page(jobs, Position(lane.state, lane.queue, 0, 0), True, now)
                    start = after if after and after[:2] == lane[:2] else None
                    while True:
                        found, start = self._step(connection, lane, start, size + 1 - len(jobs))
                        jobs += found
                        if len(jobs) > size:
                            return Page(jobs[:size], self._position(jobs[size - 1]), False, now)
                        if start is None:
                            break
                        if time.monotonic() >= give_up_at:
                            return Page(jobs, start, True, now)
            return Page(jobs, None, False, now)

        return database.read(read)

    def _lanes(self, connection: Connection, now: float, after: Position | None) -> Iterator[_Lane]:
        wanted, row = self._wanted, self._table.c
        if self._of_failed:
            group = (row.name == wanted.name) & (row.exception == wanted.exception)
            yield _Lane("failed", "", group if wanted.exception else _ANY)
            return
        bounds = {"ready": (_ANY, row.available_at <= now), "delayed": (row.available_at > now, _ANY)}
        for state in [wanted.state] if wanted.state else _STORED_STATES:
            stored = _STORED_STATES[state]
            for queue in [wanted.queue] if wanted.queue else queues_in(self._database, connection, stored):
                if not after or (LISTED.index(state), queue) >= (LISTED.index(after.state), after.queue):
                    yield _Lane(state, queue, (row.state == stored) & (row.queue == queue), *bounds.get(state, ()))

    def _step(
        self, connection: Connection, lane: _Lane, start: Position | None, most: int
    ) -> tuple[list[ListedJob], Position | None]:
        """The matches among the lane's next rows, and the last of those rows unless the lane ends there."""
        # Each side gets one bound: of two, SQLite may seek by the wider and read the whole lane.
        since = self._beyond(start) if start and start.id else lane.since
        until, end = lane.until, None
        if self._tests:
            places = select(self._time, self._table.c.id).where(lane.rows, since, until).order_by(*self._order)
            if last := connection.execute(places.offset(_STEP - 1).limit(1)).first():
                end = Position(lane.state, lane.queue, *last)
                until = ~self._beyond(end)
        found = connection.execute(self._rows.where(lane.rows, since, until, *self._tests).limit(most))
        return [ListedJob(lane.state, *row) for row in found], end

    def _position(self, job: ListedJob) -> Position:
        return Position(job.state, "" if self._of_failed else job.queue, job.time, job.id)

    def _beyond(self, position: Position) -> ColumnElement[bool]:
        place, given = tuple_(self._time, self._table.c.id), (position.time, position.id)
        return place < given if self._of_failed else place > given


def _spellings(text: str) -> set[str]:
    """How a payload, which is compact JSON in ASCII, may hold the text: as part of a string, or as pages show it."""
    spellings = {text, json.dumps(text)[1:-1]}
    pieces = re.split(r'(?<!\\)"', re.sub(r"[^\x00-\x7f]+", lambda match: json.dumps(match[0])[1:-1], text))
    # The text may begin inside a string or outside one.
    for outside in (0, 1):
        compact = pieces.copy()
        compact[outside::2] = [re.sub(r"\s*([][{}:,])\s*", r"\1", piece) for piece in pieces[outside::2]]
        spellings.add('"'.join(compact))
    return spellings
