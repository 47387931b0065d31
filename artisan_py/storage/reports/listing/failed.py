"""Listing failed and cancelled jobs."""

from collections.abc import Iterator

from sqlalchemy import Connection, null

from artisan_py.storage.columns import error_of
from artisan_py.storage.reports.failures import has_failed, matching, was_cancelled
from artisan_py.storage.reports.listing.lanes import ANY, Lane, Lister


class FailedLister(Lister):
    states, newest_first = ("failed", "cancelled"), True

    def set_up(self) -> None:
        failed, wanted = self.database.tables.failed_jobs, self.wanted
        row = failed.c
        self.place = [row.failed_at, row.id]
        self.shown = [row.queue, row.name, row.attempts, null(), null(), row.exception, row.message]
        self.shown += [row.batch_id, row.chain_id, self.shown_payload(failed)]
        self.tests += [matching(self.database, **wanted.selectors)] if wanted.selectors else []
        self.tests += [row.queue == wanted.queue] if wanted.queue else []
        self.narrow(failed, error_of(failed), by_name=not wanted.exception)

    def lanes(self, connection: Connection, now: float) -> Iterator[Lane]:
        row, wanted = self.database.tables.failed_jobs.c, self.wanted
        group = (row.name == wanted.name) & (row.exception == wanted.exception) if wanted.exception else ANY
        until = ANY if wanted.since is None else row.failed_at >= wanted.since
        for state in self.states:
            is_one = has_failed(self.database) if state == "failed" else was_cancelled(self.database)
            yield Lane(state, "", group & is_one, until=until)
