"""Pages of jobs in any state, however many there are.

A listing walks stretches of an index, its lanes, from a position. What no index can answer, such as a search, is
tried on one step of rows after another until the time is up, and the page then says where to go on.
"""

import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, case, func, null, or_, select, true, tuple_

from artisan_py.model.flows import BATCH_BEGINS, BATCH_ENDS
from artisan_py.model.job import NewJob
from artisan_py.model.records import storable
from artisan_py.model.states import EVERY_STATE, IN_HISTORY, LISTED, QUEUED
from artisan_py.payload import describe, summarize
from artisan_py.payload.describing import SECRET
from artisan_py.storage.backends.statements import first
from artisan_py.storage.database import Database
from artisan_py.storage.reports.failures import has_failed, matching, was_cancelled
from artisan_py.storage.reports.queues import queues_in
from artisan_py.storage.reports.search import escaped, in_payload
from artisan_py.storage.schema import CLAIMABLE, PARKED, State

PAGE_SIZE = 50
SEARCHED_CHARACTERS = 2000
_READ_CHARACTERS = 16_000
"""Of a payload. Only a whole one can be described."""
_STREAMED = 500
_STEP, _HISTORY_STEP = 2000, 25_000
_LEAST_LANES = 20
_PATIENCE = 0.08
_OUT_OF_ORDER = 60.0
"""By how many seconds a record may be older than one that was numbered before it."""
_ANY = true()
_STORED_STATES: dict[str, Sequence[State]] = {
    "running": [State.RUNNING],
    "ready": CLAIMABLE,
    "waiting": PARKED,
    "delayed": [State.READY],
}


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


class _Lane(NamedTuple):
    state: str
    queue: str = ""
    rows: ColumnElement[bool] = _ANY
    since: ColumnElement[bool] = _ANY
    until: ColumnElement[bool] = _ANY

    def is_before(self, position: Position) -> bool:
        if self.state == position.state and self.state not in QUEUED:
            return False
        return (LISTED.index(self.state), self.queue) < (LISTED.index(position.state), position.queue)

    def has(self, position: Position) -> bool:
        return self.state == position.state and (self.state not in QUEUED or self.queue == position.queue)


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
    is_recent = records.c.position > first(records.c.position, descending=True) - _HISTORY_STEP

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
        self._sources = [
            kind(database, wanted, some)
            for kind in (_Queued, _Linked, _Failed, _Ended)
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
                lanes = ((source, lane) for source in self._sources for lane in source.lanes(connection, now))
                ahead = (each for each in lanes if not (after and each[1].is_before(after)))
                for number, (source, lane) in enumerate(ahead):
                    if number >= _LEAST_LANES and (wanted.name or wanted.text) and time.monotonic() >= give_up_at:
                        return page(Position(lane.state, lane.queue, 0, 0), True)
                    start = after if after and after.id and lane.has(after) else None
                    while True:
                        more, start = source.step(connection, lane, start, size + 1 - len(found))
                        found += more
                        if len(found) > size:
                            return page(found[size - 1][1], False)
                        if start is None:
                            break
                        if time.monotonic() >= give_up_at:
                            return page(start, True)
            return page(None, False)

        return database.read(read)


class _Source:
    """The jobs of one table. Each row is selected as its place in the order, and then what is shown of it."""

    states: Sequence[str]
    place: list[Any]
    shown: list[Any]
    newest_first = False

    def __init__(self, database: Database, wanted: Filter, states: Sequence[str]) -> None:
        self.database, self.wanted, self.states = database, wanted, states
        self.tests: list[ColumnElement[bool]] = []
        self.set_up()
        self.order = [column.desc() if self.newest_first else column for column in self.place]

    def set_up(self) -> None:
        raise NotImplementedError

    def lanes(self, connection: Connection, now: float) -> Iterator[_Lane]:
        yield _Lane(self.states[0])

    def step(
        self, connection: Connection, lane: _Lane, start: Position | None, most: int
    ) -> tuple[list[tuple[ListedJob, Position]], Position | None]:
        """The matches among the lane's next rows, and the last of those rows unless the lane ends there."""
        # Each side gets one bound: of two, SQLite may seek by the wider and read the whole lane.
        since = self.beyond(start) if start else lane.since
        end = self.end_of_step(connection, lane, since) if self.tests else None
        rows = select(*self.place, *self.shown).where(lane.rows, since, ~self.beyond(end) if end else lane.until)
        found, count, last = [], 0, None
        for count, row in enumerate(connection.execute(rows.where(*self.tests).order_by(*self.order).limit(most)), 1):  # noqa: B007
            last = self.position(lane, row)
            if (job := self.listed(lane, row)) and self.is_shown_match(job):
                found.append((job, last))
        return found, last if count == most else end

    def end_of_step(self, connection: Connection, lane: _Lane, since: ColumnElement[bool]) -> Position | None:
        places = select(*self.place).where(lane.rows, since, lane.until).order_by(*self.order)
        last = connection.execute(places.offset(_STEP - 1).limit(1)).first()
        return self.position(lane, last) if last else None

    def position(self, lane: _Lane, row: Any) -> Position:
        return Position(lane.state, lane.queue, row[0], row[1])

    def beyond(self, position: Position) -> ColumnElement[bool]:
        place, given = tuple_(*self.place), (position.time, position.id)
        return place < given if self.newest_first else place > given

    def listed(self, lane: _Lane, row: Any) -> ListedJob | None:
        return ListedJob(lane.state, *row)

    def is_shown_match(self, job: ListedJob) -> bool:
        """A search that matched inside a secret would give it away, letter by letter."""
        if not (self.wanted.text and job.payload and SECRET in job.payload):
            return True
        masked = json.dumps(describe(job.payload), ensure_ascii=False)
        shown = (f"#{job.id}", job.name, job.arguments, masked, job.error, job.batch_id, job.chain_id)
        return any(self.wanted.text.lower() in str(part).lower() for part in shown if part)

    def readable(self, table: Table) -> tuple[Any, Any]:
        """The beginning of a payload, and whether it is not encrypted."""
        is_clear = ~func.coalesce(table.c.options, "").contains('"encrypted"')
        return func.substr(table.c.payload, 1, SEARCHED_CHARACTERS), is_clear

    def narrow(self, table: Table, payload: Any, is_clear: Any, error: Any, by_name: bool = True) -> None:
        row, wanted, holds = table.c, self.wanted, self.database.backend.holds
        if wanted.parent_id is not None:
            # As a sum, so that no planner leaves the lane for the index of parents.
            self.tests.append(row.parent_id + 0 == wanted.parent_id)
        if wanted.name and by_name:
            self.tests.append(holds(row.name, wanted.name))
        if text := wanted.text:
            ways = [holds(row.name, text), in_payload(text, lambda piece: holds(payload, piece)) & is_clear]
            ways.append(func.substr(error, 1, SEARCHED_CHARACTERS).icontains(text, autoescape=True))
            ways += [row.id + 0 == int(shown[1])] if (shown := re.fullmatch("#?([0-9]{1,18})", text)) else []
            self.tests.append(or_(*ways, row.batch_id == text, row.chain_id == text))


class _Queued(_Source):
    states = tuple(_STORED_STATES)

    def set_up(self) -> None:
        jobs = self.database.tables.jobs
        row, (payload, is_clear) = jobs.c, self.readable(jobs)
        self.place = [row.available_at, row.id]
        self.shown = [row.queue, row.name, row.attempts, row.started_at, row.waiting_for, null()]
        self.shown += [
            func.substr(row.last_error, 1, 300),
            row.batch_id,
            row.chain_id,
            _payload_if(jobs, is_clear),
        ]
        self.narrow(jobs, payload, is_clear, row.last_error)

    def lanes(self, connection: Connection, now: float) -> Iterator[_Lane]:
        row = self.database.tables.jobs.c
        bounds = {"ready": (_ANY, row.available_at <= now), "delayed": (row.available_at > now, _ANY)}
        for state in self.states:
            found = (name for stored in _STORED_STATES[state] for name in queues_in(self.database, connection, stored))
            for queue in [self.wanted.queue] if self.wanted.queue else sorted(set(found)):
                yield _Lane(state, queue, row.queue == queue, *bounds.get(state, ()))

    def step(
        self, connection: Connection, lane: _Lane, start: Position | None, most: int
    ) -> tuple[list[tuple[ListedJob, Position]], Position | None]:
        """A lane may be several stretches of the index, which are merged as far as all have been read."""
        state, step = self.database.tables.jobs.c.state, super().step
        lanes = (lane._replace(rows=lane.rows & (state == stored)) for stored in _STORED_STATES[lane.state])
        steps = [step(connection, one, start, most) for one in lanes]
        end = min((last for _, last in steps if last), default=None)
        found = (one for some, _ in steps for one in some if end is None or one[1] <= end)
        return sorted(found, key=lambda one: one[1]), end


class _Linked(_Source):
    """The database finds the records that may match, and reading them decides."""

    states = ("linked",)

    def set_up(self) -> None:
        row, wanted, holds = self.database.tables.job_links.c, self.wanted, self.database.backend.holds
        self.place, self.shown = [row.chain_id, row.position], [row.job]
        # The payload is text within the record, and so is escaped once more.
        record = func.substr(row.job, 1, 2 * SEARCHED_CHARACTERS)
        self.tests += [holds(record, escaped(piece)) for piece in (wanted.queue, wanted.name) if piece]
        if wanted.parent_id is not None:
            self.tests.append(holds(row.job, f'"parent_id": {wanted.parent_id},'))
        if wanted.text:
            self.tests.append(
                in_payload(wanted.text, lambda piece: holds(record, escaped(piece))) | (row.chain_id == wanted.text)
            )

    def lanes(self, connection: Connection, now: float) -> Iterator[_Lane]:
        # Further out lie only a batch's notes of what was added to it, whose places no `Position` could hold.
        yield _Lane("linked", rows=self.database.tables.job_links.c.position + 0 < 2**53)

    def position(self, lane: _Lane, row: Any) -> Position:
        return Position(lane.state, row[0], row[1], 1)

    def beyond(self, position: Position) -> ColumnElement[bool]:
        return tuple_(*self.place) > (position.queue, int(max(-(2**53), min(position.time, 2**53))))

    def listed(self, lane: _Lane, row: Any) -> ListedJob | None:
        job, wanted = NewJob.load(row.job), self.wanted
        if job.name in (BATCH_BEGINS, BATCH_ENDS) or job == NewJob.corrupt(row.job):
            return None
        if wanted.queue not in ("", job.queue) or wanted.name.lower() not in job.name.lower():
            return None
        payload = None if '"encrypted"' in (job.options or "") else job.payload[:_READ_CHARACTERS]
        link = ListedJob(
            lane.state, None, None, job.queue, job.name, 0, None, None, None, None, job.batch_id, row.chain_id, payload
        )
        words = re.findall(r"\w+", wanted.text.lower())
        own = f"{job.name} {payload} {link.arguments} {job.batch_id} {row.chain_id}".lower() if words else ""
        return link if all(word in own for word in words) else None


class _Failed(_Source):
    states, newest_first = ("failed", "cancelled"), True

    def set_up(self) -> None:
        failed, wanted = self.database.tables.failed_jobs, self.wanted
        row, (payload, is_clear) = failed.c, self.readable(failed)
        self.place = [row.failed_at, row.id]
        self.shown = [row.queue, row.name, row.attempts, null(), null(), row.exception, row.message]
        self.shown += [row.batch_id, row.chain_id, _payload_if(failed, is_clear)]
        self.tests += [matching(self.database, **wanted.selectors)] if wanted.selectors else []
        self.tests += [row.queue == wanted.queue] if wanted.queue else []
        self.narrow(failed, payload, is_clear, row.exception + ": " + row.message, by_name=not wanted.exception)

    def lanes(self, connection: Connection, now: float) -> Iterator[_Lane]:
        row, wanted = self.database.tables.failed_jobs.c, self.wanted
        group = (row.name == wanted.name) & (row.exception == wanted.exception) if wanted.exception else _ANY
        until = _ANY if wanted.since is None else row.failed_at >= wanted.since
        for state in self.states:
            is_one = has_failed(self.database) if state == "failed" else was_cancelled(self.database)
            yield _Lane(state, "", group & is_one, until=until)


class _Ended(_Source):
    states, newest_first = IN_HISTORY, True

    def set_up(self) -> None:
        records, wanted = self.database.tables.job_history, self.wanted
        row = records.c
        self.place = [row.position]
        self.shown = [row.state, row.ended_at, row.id, row.queue, row.name, row.attempts, row.started_at, row.reason]
        self.shown += [null(), null(), row.batch_id, row.chain_id, row.arguments]
        self.tests += [row.state == self.states[0]] if len(self.states) == 1 else []
        self.tests += [row.queue == wanted.queue] if wanted.queue else []
        self.tests += [] if wanted.since is None else [row.ended_at >= wanted.since]
        self.narrow(records, row.arguments, _ANY, row.reason)

    def end_of_step(self, connection: Connection, lane: _Lane, since: ColumnElement[bool]) -> Position | None:
        row = self.database.tables.job_history.c
        further = row.position <= first(row.position, since, descending=True) - _HISTORY_STEP
        last = connection.execute(select(row.position).where(further).order_by(*self.order).limit(1)).first()
        return self.position(lane, last) if last else None

    def step(
        self, connection: Connection, lane: _Lane, start: Position | None, most: int
    ) -> tuple[list[tuple[ListedJob, Position]], Position | None]:
        if start and self.wanted.since is not None:
            row = self.database.tables.job_history.c
            ended_at = connection.scalar(select(row.ended_at).where(self.beyond(start)).order_by(*self.order).limit(1))
            if ended_at is None or ended_at < self.wanted.since - _OUT_OF_ORDER:
                return [], None
        return super().step(connection, lane, start, most)

    def position(self, lane: _Lane, row: Any) -> Position:
        return Position(lane.state, "", 0, row[0])

    def beyond(self, position: Position) -> ColumnElement[bool]:
        return self.database.tables.job_history.c.position < position.id

    def listed(self, lane: _Lane, row: Any) -> ListedJob:
        return ListedJob(*row[1:])


def _payload_if(table: Table, is_clear: Any) -> Any:
    return case((is_clear, func.substr(table.c.payload, 1, _READ_CHARACTERS)))
