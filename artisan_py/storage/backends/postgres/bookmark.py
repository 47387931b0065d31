"""Lets a busy worker's claims begin behind the finished jobs that an old transaction keeps from being vacuumed."""

import time

from sqlalchemy import Connection, Text, bindparam, case, func, select
from sqlalchemy import literal_column as sql

from artisan_py.storage.backends.backend import Backend
from artisan_py.storage.backends.claim_statements import plain
from artisan_py.storage.backends.statements import Prepared, constant

FEWEST_DEAD_ROWS = 10_000
LIFETIME = 0.25
"""For this long, a job that comes into view with an older time, as from a slow transaction, may be passed over."""
CLAIMS_BETWEEN = 50


class Bookmark:
    def __init__(self, backend: Backend, connection: Connection) -> None:
        jobs = backend.tables.jobs
        self._connection, self._table = connection, connection.dialect.identifier_preparer.format_table(jobs)
        names = func.string_to_array(bindparam("queues", type_=Text), sql("','"))
        queues = func.unnest(names).table_valued("name").render_derived("queues")
        head = plain(backend, jobs, queues.c.name, jobs.c.available_at).limit(constant(1)).correlate_except(jobs)
        oldest = select(func.min(head.scalar_subquery())).select_from(queues).scalar_subquery()
        dead = func.pg_stat_get_dead_tuples(func.to_regclass(bindparam("table", type_=Text)))
        self._finding = Prepared(select(case((dead >= constant(FEWEST_DEAD_ROWS), oldest))), "queues", "table")
        self._time, self._expires_at, self._full_claims = 0.0, 0.0, 0

    def read(self, queues: str) -> float:
        """No plain job that is ready in these queues was due before this time."""
        if self._full_claims >= CLAIMS_BETWEEN:
            [(oldest,)] = self._finding.ask(self._connection, queues, self._table)()
            self._time, self._expires_at, self._full_claims = oldest or 0.0, time.monotonic() + LIFETIME, 0
        return self._time if self._time and time.monotonic() < self._expires_at else 0.0

    def note_claim(self, *, is_full: bool) -> None:
        if is_full:
            self._full_claims += 1
        else:
            self.drop()

    def drop(self) -> None:
        self._time, self._full_claims = 0.0, 0
