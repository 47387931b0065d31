"""Clears finished jobs out of Postgres's indexes, where every claim has to step over them.

Autovacuum comes once a minute at most, and a busy queue leaves a million dead rows in that time.
"""

import time

from sqlalchemy import Connection, column, func, select, table

from artisan_py.database.database import Database

MOST_DEAD_ROWS = 20_000
# A vacuum reads whole indexes, so a large backlog gets fewer of them.
_REST_PER_SECOND_SPENT = 9


class Vacuum:
    def __init__(self, database: Database) -> None:
        self._database = database
        quote = database.engine.dialect.identifier_preparer.format_table
        self._names = [quote(one) for one in (database.tables.jobs, database.tables.job_keys)]
        self._rests_until = 0.0

    def run_if_due(self) -> None:
        started = time.monotonic()
        if started >= self._rests_until:
            try:
                self._database.read(self._clear)
            finally:
                self._rests_until = time.monotonic() + _REST_PER_SECOND_SPENT * (time.monotonic() - started)

    def _clear(self, connection: Connection) -> None:
        relations = table("pg_class", column("oid"), column("relowner")).c
        is_due = select(func.pg_stat_get_dead_tuples(relations.oid) >= MOST_DEAD_ROWS)
        for name in self._names:
            is_ours = (relations.oid == func.to_regclass(name), func.pg_has_role(relations.relowner, "USAGE"))
            if connection.scalar(is_due.where(*is_ours)):
                # Giving pages back would lock the table.
                connection.exec_driver_sql(f"VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON, TRUNCATE OFF) {name}")
