"""SQLite: one writer at a time, on one host."""

import os
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import (
    CTE,
    ColumnElement,
    Connection,
    Double,
    Select,
    Subquery,
    Table,
    Text,
    cast,
    column,
    false,
    func,
    select,
    table,
)
from sqlalchemy import literal_column as sql
from sqlalchemy.dialects.sqlite import insert

from artisan_py.storage.backends.backend import Backend, Columns, T, Turns, WakeUps
from artisan_py.storage.backends.sqlite import statistics
from artisan_py.storage.backends.sqlite.turns import SqliteTurns
from artisan_py.storage.backends.sqlite.wakeups import SqliteWakeUps
from artisan_py.storage.backends.sqlite.write_lock import take_write_lock, when_free
from artisan_py.storage.backends.statements import like_pattern


class SqliteBackend(Backend):
    now = sql("((julianday('now') - 2440587.5) * 86400.0)", Double)
    row_address = sql("rowid")
    keeps_snapshot = false()
    has_one_writer, spans_hosts, works_apart, migrates_itself = True, False, False, True
    counts_changes = True
    usual_isolation = "SERIALIZABLE"
    _file: os.stat_result | None = None

    def is_outage(self, error: BaseException) -> bool:
        return type(error) is sqlite3.DatabaseError  # The file is damaged.

    def is_out_of_room(self, error: BaseException) -> bool:
        # Past a quota or a limit on the size of files, SQLite reports an I/O error.
        return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)

    def has_lost_its_file(self) -> bool:
        try:
            file = os.stat(self.url.database or "")
        except FileNotFoundError:
            return True
        self._file = self._file or file
        return not os.path.samestat(file, self._file)

    def upsert(self, table: Table) -> Any:
        return insert(table)

    def rarely(self, condition: ColumnElement[bool]) -> ColumnElement[bool]:
        return func.unlikely(condition)

    def holds(self, text: ColumnElement[str], piece: str) -> ColumnElement[bool]:
        return text.like(like_pattern(piece), escape="/")

    def among(self, column: ColumnElement[Any], values: Select[Any]) -> ColumnElement[bool]:
        return column.in_(values.correlate(None))

    def for_each(self, rows: CTE, values: Select[Any]) -> Select[Any]:
        listed = select(func.json_group_array(*values.correlate(rows).subquery().c)).scalar_subquery()
        return select(func.json_each(listed).table_valued("value", joins_implicitly=True).c.value).select_from(rows)

    def json_rows(self, text: ColumnElement[str], columns: Columns) -> Subquery:
        row = func.json_each(text).table_valued("value").c.value
        fields = (func.json_extract(row, sql(f"'$[{at}]'"), type_=kind) for at, kind in enumerate(columns.values()))
        return select(*(field.label(name) for name, field in zip(columns, fields, strict=True))).subquery()

    def json_lookup(self, text: ColumnElement[str], key: ColumnElement[Any], columns: Columns) -> tuple[Any, list[Any]]:
        entry = func.json_each(text).table_valued("key", "value").c
        keys = select(cast(entry.key, key.type) if columns else entry.value)
        paths = [sql("'$.'", Text) + cast(key, Text) + sql(f"'[{at}]'", Text) for at in range(len(columns))]
        fields = [func.json_extract(text, path, type_=kind) for path, kind in zip(paths, columns.values(), strict=True)]
        return self.among(key, keys), fields

    def reserve_ids(self, connection: Connection, count: int) -> tuple[Sequence[int], float]:
        sequences, name = table("sqlite_sequence", column("name"), column("seq")), self.tables.jobs.name
        ours = sequences.c.name == name
        last, now = connection.execute(select(select(sequences.c.seq).where(ours).scalar_subquery(), self.now)).one()
        if count:
            first_use = sequences.insert().values(name=name, seq=count)
            connection.execute(first_use if last is None else sequences.update().where(ours).values(seq=last + count))
        return range((last or 0) + bool(count), (last or 0) + count + 1), now

    def begin(self, connection: Connection, worker_id: int | None) -> None:
        take_write_lock(connection, self.before_waiting)

    def join(self, connection: Connection) -> None:
        take_write_lock(connection, self.before_waiting)

    def run_alone(self, statement: Callable[[], T]) -> T:
        return when_free(statement, self.before_waiting)

    def turns(self, connection: Connection, worker_id: int) -> Turns:
        self.vacuum(connection)
        return SqliteTurns(self, connection, worker_id)

    def listener(self, connection: Connection) -> WakeUps:
        return SqliteWakeUps(self.url.database or "", connection)

    def vacuum(self, connection: Connection) -> None:
        statistics.forget_those_of_few_rows(connection, self)

    def liveness_folder(self) -> Path | None:
        return Path(f"{self.url.database}-workers") if self.url.database else None
