"""Walking a table's lanes: the stretches of an index that a listing reads, one step of rows after another."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, case, func, or_, select, true, tuple_

from artisan_py.model.states import LISTED, QUEUED
from artisan_py.payload import describe
from artisan_py.payload.describing import SECRET
from artisan_py.storage.database import Database
from artisan_py.storage.reports.listing.pages import Filter, ListedJob, Position
from artisan_py.storage.reports.listing.search import in_payload

SEARCHED_CHARACTERS = 2000
READ_CHARACTERS = 16_000
"""Of a payload. Only a whole one can be described."""
_STEP = 2000
ANY = true()

Matches = tuple[list[tuple[ListedJob, Position]], Position | None]
"""Those among a lane's next rows, and the last of those rows unless the lane ends there."""


class Lane(NamedTuple):
    state: str
    queue: str = ""
    rows: ColumnElement[bool] = ANY
    since: ColumnElement[bool] = ANY
    until: ColumnElement[bool] = ANY

    def is_before(self, position: Position) -> bool:
        if self.state == position.state and self.state not in QUEUED:
            return False
        return (LISTED.index(self.state), self.queue) < (LISTED.index(position.state), position.queue)

    def has(self, position: Position) -> bool:
        return self.state == position.state and (self.state not in QUEUED or self.queue == position.queue)


class Lister:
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

    def lanes(self, connection: Connection, now: float) -> Iterator[Lane]:
        yield Lane(self.states[0])

    def step(self, connection: Connection, lane: Lane, start: Position | None, most: int) -> Matches:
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

    def end_of_step(self, connection: Connection, lane: Lane, since: ColumnElement[bool]) -> Position | None:
        places = select(*self.place).where(lane.rows, since, lane.until).order_by(*self.order)
        last = connection.execute(places.offset(_STEP - 1).limit(1)).first()
        return self.position(lane, last) if last else None

    def position(self, lane: Lane, row: Any) -> Position:
        return Position(lane.state, lane.queue, row[0], row[1])

    def beyond(self, position: Position) -> ColumnElement[bool]:
        place, given = tuple_(*self.place), (position.time, position.id)
        return place < given if self.newest_first else place > given

    def listed(self, lane: Lane, row: Any) -> ListedJob | None:
        return ListedJob(lane.state, *row)

    def is_shown_match(self, job: ListedJob) -> bool:
        """A search that matched inside a secret would give it away, letter by letter."""
        if not (self.wanted.text and job.payload and SECRET in job.payload):
            return True
        masked = json.dumps(describe(job.payload), ensure_ascii=False)
        shown = (f"#{job.id}", job.name, job.arguments, masked, job.error, job.batch_id, job.chain_id)
        return any(self.wanted.text.lower() in str(part).lower() for part in shown if part)

    def payload(self, table: Table, most: int) -> tuple[Any, Any]:
        """Its beginning, and whether it is not encrypted."""
        return func.substr(table.c.payload, 1, most), ~func.coalesce(table.c.options, "").contains('"encrypted"')

    def shown_payload(self, table: Table) -> Any:
        payload, is_clear = self.payload(table, READ_CHARACTERS)
        return case((is_clear, payload))

    def narrow(self, table: Table, error: Any, by_name: bool = True) -> None:
        row, wanted, holds = table.c, self.wanted, self.database.backend.holds
        if wanted.parent_id is not None:
            # As a sum, so that no planner leaves the lane for the index of parents.
            self.tests.append(row.parent_id + 0 == wanted.parent_id)
        if wanted.name and by_name:
            self.tests.append(holds(row.name, wanted.name))
        if text := wanted.text:
            payload, is_clear = self.payload(table, SEARCHED_CHARACTERS)
            ways = [holds(row.name, text), in_payload(text, lambda piece: holds(payload, piece)) & is_clear]
            ways.append(func.substr(error, 1, SEARCHED_CHARACTERS).icontains(text, autoescape=True))
            ways += [row.id + 0 == int(shown[1])] if (shown := re.fullmatch("#?([0-9]{1,18})", text)) else []
            self.tests.append(or_(*ways, row.batch_id == text, row.chain_id == text))
