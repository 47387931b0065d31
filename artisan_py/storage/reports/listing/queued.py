"""Listing the jobs that have not ended."""

from collections.abc import Iterator, Sequence

from sqlalchemy import Connection, func, null

from artisan_py.storage.reports.listing.lanes import ANY, Lane, Lister, Matches
from artisan_py.storage.reports.listing.pages import Position
from artisan_py.storage.reports.queues import queues_in
from artisan_py.storage.schema import CLAIMABLE, PARKED, State

_STORED_STATES: dict[str, Sequence[State]] = {
    "running": [State.RUNNING],
    "ready": CLAIMABLE,
    "waiting": PARKED,
    "delayed": [State.READY],
}


class QueuedLister(Lister):
    states = tuple(_STORED_STATES)

    def set_up(self) -> None:
        jobs = self.database.tables.jobs
        row = jobs.c
        self.place = [row.available_at, row.id]
        self.shown = [row.queue, row.name, row.attempts, row.started_at, row.waiting_for, null()]
        self.shown += [func.substr(row.last_error, 1, 300), row.batch_id, row.chain_id, self.shown_payload(jobs)]
        self.narrow(jobs, row.last_error)

    def lanes(self, connection: Connection, now: float) -> Iterator[Lane]:
        row = self.database.tables.jobs.c
        bounds = {"ready": (ANY, row.available_at <= now), "delayed": (row.available_at > now, ANY)}
        for state in self.states:
            found = (name for stored in _STORED_STATES[state] for name in queues_in(self.database, connection, stored))
            for queue in [self.wanted.queue] if self.wanted.queue else sorted(set(found)):
                yield Lane(state, queue, row.queue == queue, *bounds.get(state, ()))

    def step(self, connection: Connection, lane: Lane, start: Position | None, most: int) -> Matches:
        """A lane may be several stretches of the index, which are merged as far as all have been read."""
        state, step = self.database.tables.jobs.c.state, super().step
        lanes = (lane._replace(rows=lane.rows & (state == stored)) for stored in _STORED_STATES[lane.state])
        steps = [step(connection, one, start, most) for one in lanes]
        end = min((last for _, last in steps if last), default=None)
        found = (one for some, _ in steps for one in some if end is None or one[1] <= end)
        return sorted(found, key=lambda one: one[1]), end
