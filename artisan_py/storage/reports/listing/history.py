"""Listing the jobs in history."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, null, select

from artisan_py.model.states import IN_HISTORY
from artisan_py.storage.backends.statements import first
from artisan_py.storage.reports.listing.lanes import ANY, Lane, Lister, Matches
from artisan_py.storage.reports.listing.pages import ListedJob, Position

HISTORY_STEP = 25_000
_OUT_OF_ORDER = 60.0
"""By how many seconds a record may be older than one that was numbered before it."""


class HistoryLister(Lister):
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
        self.narrow(records, row.reason)

    def payload(self, table: Table, most: int) -> tuple[Any, Any]:
        return table.c.arguments, ANY

    def end_of_step(self, connection: Connection, lane: Lane, since: ColumnElement[bool]) -> Position | None:
        row = self.database.tables.job_history.c
        further = row.position <= first(row.position, since, descending=True) - HISTORY_STEP
        last = connection.execute(select(row.position).where(further).order_by(*self.order).limit(1)).first()
        return self.position(lane, last) if last else None

    def step(self, connection: Connection, lane: Lane, start: Position | None, most: int) -> Matches:
        if start and self.wanted.since is not None:
            row = self.database.tables.job_history.c
            ended_at = connection.scalar(select(row.ended_at).where(self.beyond(start)).order_by(*self.order).limit(1))
            if ended_at is None or ended_at < self.wanted.since - _OUT_OF_ORDER:
                return [], None
        return super().step(connection, lane, start, most)

    def position(self, lane: Lane, row: Any) -> Position:
        return Position(lane.state, "", 0, row[0])

    def beyond(self, position: Position) -> ColumnElement[bool]:
        return self.database.tables.job_history.c.position < position.id

    def listed(self, lane: Lane, row: Any) -> ListedJob:
        return ListedJob(*row[1:])
