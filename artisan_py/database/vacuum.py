"""Clears finished jobs out of Postgres's indexes, where every claim has to step over them.

Autovacuum comes once a minute at most, and a busy queue leaves a million dead rows in that time.
"""

import time

from sqlalchemy import Connection, func, select

from artisan_py.database.database import Database

MOST_DEAD_ROWS = 20_000
# A vacuum reads whole indexes, so a large backlog gets fewer of them.
_REST_PER_SECOND_SPENT = 9


class Vacuum:
    def __init__(self, database: Database) -> None:
        self._database = database
        quote = database.engine.dialect.identifier_preparer.format_table
        self._names = [quote(table) for table in (database.tables.jobs, database.tables.job_keys)]
        self._rests_until = 0.0

    def run_if_due(self) -> None:
        started = time.monotonic()
        if started >= self._rests_until:
            try:
                self._database.read(self._clear)
            finally:
                self._rests_until = time.monotonic() + _REST_PER_SECOND_SPENT * (time.monotonic() - started)

    def _clear(self, connection: Connection) -> None:
        for name in self._names:
            dead_rows = func.pg_stat_get_dead_tuples(func.to_regclass(name))
            if connection.scalar(select(dead_rows >= MOST_DEAD_ROWS)):
                # Giving pages back would lock the table. For a role that does not own it, Postgres does nothing.
                connection.exec_driver_sql(f"VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON, TRUNCATE OFF) {name}")
