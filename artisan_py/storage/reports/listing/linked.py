"""Listing the links that wait in their chains."""

import re
from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, tuple_

from artisan_py.model.flows import BATCH_BEGINS, BATCH_ENDS
from artisan_py.model.job import NewJob
from artisan_py.storage.reports.listing.lanes import (
    READ_CHARACTERS,
    SEARCHED_CHARACTERS,
    Lane,
    Lister,
)
from artisan_py.storage.reports.listing.pages import ListedJob, Position
from artisan_py.storage.reports.listing.search import escaped, in_payload


class LinkLister(Lister):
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

    def lanes(self, connection: Connection, now: float) -> Iterator[Lane]:
        # Further out lie only a batch's notes of what was added to it, whose places no `Position` could hold.
        yield Lane("linked", rows=self.database.tables.job_links.c.position + 0 < 2**53)

    def position(self, lane: Lane, row: Any) -> Position:
        return Position(lane.state, row[0], row[1], 1)

    def beyond(self, position: Position) -> ColumnElement[bool]:
        return tuple_(*self.place) > (position.queue, int(max(-(2**53), min(position.time, 2**53))))

    def listed(self, lane: Lane, row: Any) -> ListedJob | None:
        job, wanted = NewJob.load(row.job), self.wanted
        if job.name in (BATCH_BEGINS, BATCH_ENDS) or job == NewJob.corrupt(row.job):
            return None
        if wanted.queue not in ("", job.queue) or wanted.name.lower() not in job.name.lower():
            return None
        payload = None if '"encrypted"' in (job.options or "") else job.payload[:READ_CHARACTERS]
        link = ListedJob(
            lane.state, None, None, job.queue, job.name, 0, None, None, None, None, job.batch_id, row.chain_id, payload
        )
        words = re.findall(r"\w+", wanted.text.lower())
        own = f"{job.name} {payload} {link.arguments} {job.batch_id} {row.chain_id}".lower() if words else ""
        return link if all(word in own for word in words) else None
