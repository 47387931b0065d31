"""Clears finished jobs out of Postgres's indexes, where every claim has to step over them.

Autovacuum comes once a minute at most, and a busy queue leaves a million dead rows in that time.
"""

import time

from sqlalchemy import Connection, column, func, select, table

from artisan_py.storage.schema import Tables

MOST_DEAD_ROWS = 20_000
# A vacuum reads whole indexes, so a large backlog gets fewer of them.
_REST_PER_SECOND_SPENT = 9


class Vacuum:
    def __init__(self, tables: Tables) -> None:
        self._left = dict.fromkeys((tables.jobs, tables.job_keys), 0)
        """The dead rows that the last vacuum had to leave, for the sake of some old transaction."""
        self._rests_until = 0.0

    def run_if_due(self, connection: Connection) -> None:
        started = time.monotonic()
        if started >= self._rests_until:
            try:
                self.clear(connection)
            finally:
                self._rests_until = time.monotonic() + _REST_PER_SECOND_SPENT * (time.monotonic() - started)

    def clear(self, connection: Connection) -> None:
        for relation, left in self._left.items():
            name = connection.dialect.identifier_preparer.format_table(relation)
            dead = _dead_rows(connection, name)
            self._left[relation] = min(left, dead)
            if dead - left >= MOST_DEAD_ROWS:
                # Giving pages back would lock the table.
                connection.exec_driver_sql(f"VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON, TRUNCATE OFF) {name}")
                self._left[relation] = _dead_rows(connection, name)


def _dead_rows(connection: Connection, name: str) -> int:
    """None count in a table that this role does not own, since it may not vacuum that."""
    relation = table("pg_class", column("oid"), column("relowner")).c
    is_ours = (relation.oid == func.to_regclass(name), func.pg_has_role(relation.relowner, "USAGE"))
    return connection.scalar(select(func.pg_stat_get_dead_tuples(relation.oid)).where(*is_ours)) or 0
