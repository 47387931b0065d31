"""Core statements compiled once and run on the driver's own cursor, for the few that every job pays for."""

import copy
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Dialect, ScalarSelect, literal_column, select
from sqlalchemy.sql import ClauseElement

from artisan_py.database.engines import UNTRACKED
from artisan_py.database.pipeline import Pipeline, Reply

Answer = Callable[[], list[Any]]


class DriverSql(NamedTuple):
    text: str
    bound: dict[str, object]
    order: Sequence[str]
    """The parameters' names, if the text has them by position."""


def driver_sql(statement: ClauseElement, dialect: Dialect, style: str | None = None) -> DriverSql:
    """With named parameters, unless `style` names a positional kind."""
    if style := style or ("named" if dialect.name == "sqlite" else None):
        dialect = copy.copy(dialect)
        dialect.paramstyle, dialect.positional = style, style != "named"
    compiled: Any = statement.compile(dialect=dialect)
    # psycopg would send an enum's name.
    bound = {name: int(value) if isinstance(value, IntEnum) else value for name, value in compiled.params.items()}
    return DriverSql(str(compiled), bound, compiled.positiontup or ())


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
        self._compiled: dict[str | None, DriverSql] = {}

    def run(self, connection: Connection, parameters: Mapping[str, object]) -> Any:
        """The result has `rowcount` and `fetchall`. Values come as the driver gives them."""
        if UNTRACKED not in connection.get_execution_options():
            return connection.execute(self._statement, parameters)
        pipeline = Pipeline.of(connection)
        style = "numeric_dollar" if pipeline else None
        if style not in self._compiled:
            self._compiled[style] = driver_sql(self._statement, connection.dialect, style)
        text, bound, order = self._compiled[style]
        values = {**bound, **parameters}
        if pipeline:
            return pipeline.add(text, [values[name] for name in order])
        driver: Any = connection.connection.dbapi_connection
        return driver.execute(text, values)

    def column(self, connection: Connection, parameters: Mapping[str, object]) -> list[Any]:
        return [row[0] for row in self.run(connection, parameters).fetchall()]

    def ask(self, connection: Connection, parameters: Mapping[str, object]) -> Answer:
        """`column` for an answer that is needed later or never, so that a pipeline need not wait for it now."""
        result = self.run(connection, parameters)
        fetch = result.fetchall if isinstance(result, Reply) else result.fetchall().copy
        return lambda: [row[0] for row in fetch()]
