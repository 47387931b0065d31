"""Reading and updating one row by its key, straight on the driver. Core would add a seventh to a short job's time."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Column, Connection, Dialect, bindparam, select, update

from artisan_py.storage.backends.statements import OwnConnection, Prepared


def can_serve(connection: Connection) -> bool:
    return type(connection) is OwnConnection and "schema_translate_map" not in connection.get_execution_options()


class _ByKey:
    def __init__(self, statement: Any, bound: Sequence[Column[Any]], dialect: Dialect) -> None:
        self._statement = Prepared(statement, *(f"value_{at}" for at in range(len(bound))))
        self._writers = [column.type.dialect_impl(dialect).bind_processor(dialect) for column in bound]

    def _run(self, connection: Connection, *values: object) -> Any:
        return self._statement.stream(connection, *_converted(self._writers, values))


class Reader(_ByKey):
    def __init__(self, key: Column[Any], columns: Sequence[Column[Any]], dialect: Dialect) -> None:
        super().__init__(select(*columns).where(key == _value(0, key)), [key], dialect)
        self._types = [column.type.dialect_impl(dialect) for column in columns]
        self._readers: list[Any] = []

    def read(self, connection: Connection, key: object) -> list[Sequence[Any]]:
        cursor = self._run(connection, key)
        if not self._readers:
            described = zip(self._types, cursor.description, strict=True)
            self._readers = [kind.result_processor(connection.dialect, about[1]) for kind, about in described]
        return [_converted(self._readers, row) for row in cursor.fetchall()]


class Updater(_ByKey):
    def __init__(self, key: Column[Any], names: Sequence[str], dialect: Dialect) -> None:
        columns = [key.table.c[name] for name in names]
        values = {column: _value(at, column) for at, column in enumerate(columns, 1)}
        super().__init__(update(key.table).where(key == _value(0, key)).values(values), [key, *columns], dialect)

    def update(self, connection: Connection, key: object, values: Mapping[str, object]) -> int:
        return int(self._run(connection, key, *values.values()).rowcount)


def _value(place: int, column: Column[Any]) -> Any:
    return bindparam(f"value_{place}", type_=column.type)


def _converted(converters: Sequence[Any], values: Sequence[object]) -> list[Any]:
    return [convert(value) if convert else value for convert, value in zip(converters, values, strict=True)]
