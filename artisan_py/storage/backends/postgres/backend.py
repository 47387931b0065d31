"""Postgres: many writers, on many hosts."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from sqlalchemy import (
    ARRAY,
    CTE,
    URL,
    BigInteger,
    Boolean,
    ColumnElement,
    Connection,
    Double,
    Select,
    Subquery,
    Table,
    Text,
    any_,
    bindparam,
    cast,
    column,
    func,
    select,
    table,
)
from sqlalchemy import literal_column as sql
from sqlalchemy.dialects.postgresql import JSONB, insert

from artisan_py.storage.backends.backend import Answer, Backend, Columns, SearchPath, Turns, WakeUps, connection_tag
from artisan_py.storage.backends.postgres import endings, schemas, wakeups
from artisan_py.storage.backends.postgres.turns import BE_BRIEF, PostgresTurns
from artisan_py.storage.backends.postgres.vacuum import Vacuum
from artisan_py.storage.backends.statements import Prepared, constant, like_pattern
from artisan_py.storage.schema import Tables

_READ_ONLY, _ENDED_FOR_IDLING, _DISK_FULL = "25006", "25P03", "53100"
_MIGRATION_LOCK = 0x6172746973616E
# A plan that was kept while the queue was empty would read the whole backlog for each job of a list.
_NO_SCANS = "SET LOCAL enable_seqscan = off; SET LOCAL jit = off"


class PostgresBackend(Backend):
    # Times come back as tokens and cursors, and under `extra_float_digits = 0` only 15 digits survive the trip.
    now = sql("(round(date_part('epoch', statement_timestamp()) * 1e5) / 1e5)", Double)
    row_address = sql("ctid")
    keeps_snapshot = sql("(current_setting('transaction_isolation') IN ('repeatable read', 'serializable'))", Boolean)
    has_one_writer, spans_hosts, works_apart, migrates_itself = False, True, True, False
    writes_in_subqueries = True
    usual_isolation = "READ COMMITTED"

    def __init__(self, url: URL, tables: Tables) -> None:
        super().__init__(url, tables)
        numbers = func.unnest(bindparam("numbers", type_=ARRAY(BigInteger))).column_valued()
        self._locking = Prepared(select(self.keeps_snapshot, func.pg_advisory_xact_lock(numbers)), "numbers")
        self._notifying = Prepared(select(func.pg_notify(wakeups.channel(tables), "")))
        self._vacuum, self._quiet_until = Vacuum(tables), 0.0

    def on_lent_connection(self) -> Backend:
        from artisan_py.storage.backends.postgres.lent import LentPostgresBackend

        return LentPostgresBackend(self.url, self.tables)

    def search_path(self, connection: Connection) -> SearchPath:
        return schemas.search_path(connection, self.url)

    def find_tables(self, connection: Connection, path: SearchPath) -> None:
        self.tables.place_in(schemas.find(connection, path, self.tables.version_table))

    def in_our_schema(self, connection: Connection) -> AbstractContextManager[object]:
        assert self.tables.schema
        return schemas.only(connection, self.tables.schema)

    def is_outage(self, error: BaseException) -> bool:
        return _code(error) in (_READ_ONLY, _ENDED_FOR_IDLING)

    def is_out_of_room(self, error: BaseException) -> bool:
        return _code(error) == _DISK_FULL

    def upsert(self, table: Table) -> Any:
        return insert(table)

    def holds(self, text: ColumnElement[str], piece: str) -> ColumnElement[bool]:
        # Under any other collation, lowering a text takes several times as long.
        return func.lower(text.collate("C")).like(like_pattern(piece).encode().lower().decode(), escape="/")

    def among(self, column: ColumnElement[Any], values: Select[Any]) -> ColumnElement[bool]:
        # The planner could turn IN around, and scan the column's table.
        return column == any_(func.array(values.correlate(None).scalar_subquery()))

    def for_each(self, rows: CTE, values: Select[Any]) -> Select[Any]:
        return select(func.unnest(func.array(values.correlate(rows).scalar_subquery()))).select_from(rows)

    def json_rows(self, text: ColumnElement[str], columns: Columns) -> Subquery:
        row = func.jsonb_array_elements(cast(text, JSONB)).column_valued()
        fields = zip(columns, _fields(row, columns), strict=True)
        return select(*(field.label(name) for name, field in fields)).subquery()

    def json_lookup(self, text: ColumnElement[str], key: ColumnElement[Any], columns: Columns) -> tuple[Any, list[Any]]:
        if not columns:
            return self.among(key, select(func.unnest(cast(func.translate(text, "[]", "{}"), ARRAY(BigInteger))))), []
        # As a subquery the text is parsed once, and not for each row.
        parsed = select(
            select(cast(text, JSONB).label("rows")).cte("given").prefix_with("MATERIALIZED")
        ).scalar_subquery()
        keys = select(cast(func.jsonb_object_keys(parsed), key.type))
        return self.among(key, keys), _fields(parsed.op("->")(cast(key, Text)), columns)

    def reserve_ids(self, connection: Connection, count: int) -> tuple[Sequence[int], float]:
        jobs = connection.dialect.identifier_preparer.format_table(self.tables.jobs)
        sequence = select(func.pg_get_serial_sequence(jobs, "id")).scalar_subquery()
        ids = select(func.nextval(sequence)).select_from(func.generate_series(1, count)).scalar_subquery()
        reserved, now = connection.execute(select(func.array(ids), self.now)).one()
        return reserved, now

    def begin(self, connection: Connection, worker_id: int | None) -> None:
        tag = f"; SET LOCAL application_name = '{connection_tag(worker_id)}'" if worker_id else ""
        # Our statements rely on seeing what was committed just before them, whatever the server's default is.
        driver: Any = connection.connection.driver_connection
        driver.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED; {_NO_SCANS}{tag}", prepare=False)

    def limit_waits(self, connection: Connection, seconds: float) -> None:
        limits = {"lock_timeout": f"{seconds * 1000:.0f}ms", "idle_in_transaction_session_timeout": "3s"}
        connection.execute(select(*(func.set_config(name, value, True) for name, value in limits.items())))

    @contextmanager
    def reading_briefly(self, connection: Connection) -> Iterator[None]:
        # Behind a pooler, a setting that outlived the transaction would reach the application's other connections.
        connection.exec_driver_sql("BEGIN")
        connection.exec_driver_sql(BE_BRIEF).close()
        yield
        connection.exec_driver_sql("COMMIT")

    def lock(self, connection: Connection, numbers: Iterable[int]) -> Answer:
        if not (ordered := sorted(set(numbers))):
            return list
        answer = self._locking.ask(connection, ordered)
        return lambda: [row[0] for row in answer()]

    def lock_migrations(self, connection: Connection) -> None:
        connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))

    @contextmanager
    def along_indexes(self, connection: Connection) -> Iterator[None]:
        # A queue grows faster than the statistics follow, and a million rows would then be sorted for one page.
        connection.exec_driver_sql("BEGIN")
        try:
            for setting in ("enable_seqscan", "enable_bitmapscan", "enable_sort", "jit"):
                connection.exec_driver_sql(f"SET LOCAL {setting} = off")
            yield
        finally:
            connection.rollback()

    def wake_up(self) -> Prepared | None:
        if (now := time.monotonic()) < self._quiet_until:
            return None
        self._quiet_until = now + wakeups.QUIET_AFTER_RING
        return self._notifying

    def announcing(self, job_id: ColumnElement[int]) -> ColumnElement[int]:
        return endings.announcing(self.tables, job_id)

    def ends_listener(self, connection: Connection) -> WakeUps:
        return endings.EndingWakeUps(self.tables, connection)

    def turns(self, connection: Any, worker_id: int) -> Turns:
        return PostgresTurns(self, connection, worker_id)

    def listener(self, connection: Connection) -> WakeUps:
        return wakeups.PostgresWakeUps(wakeups.channel(self.tables), connection)

    def end_transactions_of(self, connection: Connection, worker_id: int, job_id: int | None = None) -> None:
        activity = table("pg_stat_activity", column("pid"), column("application_name"), column("usename"))
        # Ending the connection of another role would be an error, unless ours has that right.
        allowed = func.pg_has_role(activity.c.usename, "USAGE") | func.pg_has_role("pg_signal_backend", "USAGE")
        tagged = activity.c.application_name.like(connection_tag(worker_id, job_id) + ("" if job_id else "%"))
        connection.execute(select(func.pg_terminate_backend(activity.c.pid)).where(tagged, allowed))

    def vacuum(self, connection: Connection) -> None:
        self._vacuum.run_if_due(connection)


def _code(error: BaseException) -> object:
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)


def _fields(row: ColumnElement[Any], columns: Columns) -> list[Any]:
    return [cast(row.op("->>")(constant(at)), kind) for at, kind in enumerate(columns.values())]
