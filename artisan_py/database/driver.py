"""Core statements compiled once and run on the driver's own cursor, for the few that every job pays for."""

import copy
from collections.abc import Mapping
from enum import IntEnum
from typing import Any

from sqlalchemy import ColumnElement, Connection, Dialect, ScalarSelect, literal_column, select
from sqlalchemy.sql import ClauseElement

from artisan_py.database.engines import UNTRACKED


def driver_sql(statement: ClauseElement, dialect: Dialect) -> str:
    """The statement with named parameters. It must have no values bound: write constants with `constant`."""
    return str(_compile(statement, dialect))


def constant(value: int) -> ColumnElement[Any]:
    return literal_column(str(int(value)))


def first(column: ColumnElement[Any], *conditions: Any, descending: bool = False) -> ScalarSelect[Any]:
    """The least value, read off an index. Without statistics, Postgres answers `min` by reading every match."""
    return (
        select(column).where(*conditions).order_by(column.desc() if descending else column).limit(1).scalar_subquery()
    )


class Prepared:
    """A statement that takes the short way on a connection of our own, and Core's on any other."""

    def __init__(self, statement: Any) -> None:
        self._statement = statement
        self._compiled: tuple[str, dict[str, object]] | None = None

    def run(self, connection: Connection, parameters: Mapping[str, object]) -> Any:
        """The result has `rowcount` and `fetchall`. Values come as the driver gives them."""
        if UNTRACKED not in connection.get_execution_options():
            return connection.execute(self._statement, parameters)
        if self._compiled is None:
            compiled = _compile(self._statement, connection.dialect)
            # psycopg would send an enum's name.
            bound = {name: int(v) if isinstance(v, IntEnum) else v for name, v in compiled.params.items()}
            self._compiled = str(compiled), bound
        driver: Any = connection.connection.dbapi_connection
        return driver.execute(self._compiled[0], {**self._compiled[1], **parameters})

    def column(self, connection: Connection, parameters: Mapping[str, object]) -> list[Any]:
        return [row[0] for row in self.run(connection, parameters).fetchall()]


def _compile(statement: ClauseElement, dialect: Dialect) -> Any:
    if dialect.name == "sqlite":
        dialect = copy.copy(dialect)
        dialect.paramstyle, dialect.positional = "named", False
    return statement.compile(dialect=dialect)
