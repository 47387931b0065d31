"""Core statements compiled once and run on the driver's own cursor, for the few that every job pays for."""

import copy
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Dialect, ScalarSelect, literal_column, select
from sqlalchemy.sql import ClauseElement

from artisan_py.storage.backends.engines import UNTRACKED
from artisan_py.storage.backends.postgres.pipeline import Pipeline, Reply

Answer = Callable[[], list[Any]]


class Positional(NamedTuple):
    """A statement for the driver, which binds values faster by position than by name."""

    text: str
    arrange: Callable[[Any], tuple[object, ...]]


def positional(statement: ClauseElement, dialect: Dialect, names: Sequence[str]) -> Positional:
    """`arrange` takes values in the order of `names`. The statement must bind no others: use `constant`."""
    compiled = _compile(statement, dialect)
    return Positional(str(compiled), itemgetter(*map(names.index, compiled.positiontup)))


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
        self._compiled: dict[str | None, tuple[str, list[tuple[str, object]]]] = {}

    def run(self, connection: Connection, parameters: Mapping[str, object]) -> Any:
        """The result has `rowcount` and `fetchall`. Values come as the driver gives them."""
        if UNTRACKED not in connection.get_execution_options():
            return connection.execute(self._statement, parameters)
        pipeline = Pipeline.of(connection)
        style = "numeric_dollar" if pipeline else None
        if style not in self._compiled:
            compiled = _compile(self._statement, connection.dialect, style)
            # psycopg would send an enum's name.
            bound = {name: int(v) if isinstance(v, IntEnum) else v for name, v in compiled.params.items()}
            self._compiled[style] = str(compiled), [(name, bound[name]) for name in compiled.positiontup]
        text, slots = self._compiled[style]
        values = [parameters.get(name, default) for name, default in slots]
        if pipeline:
            return pipeline.add(text, values)
        driver: Any = connection.connection.dbapi_connection
        try:
            return driver.execute(text, values)
        except Exception:
            if getattr(driver, "broken", False):
                connection.invalidate()  # As Core would. The pool logs a traceback if it finds that out by itself.
            raise

    def column(self, connection: Connection, parameters: Mapping[str, object]) -> list[Any]:
        return self.ask(connection, parameters)()

    def ask(self, connection: Connection, parameters: Mapping[str, object]) -> Answer:
        """`column` for an answer that is needed later or never, so that a pipeline need not wait for it now."""
        result = self.run(connection, parameters)
        fetch = result.fetchall if isinstance(result, Reply) else result.fetchall().copy
        return lambda: [row[0] for row in fetch()]


def _compile(statement: ClauseElement, dialect: Dialect, style: str | None = None) -> Any:
    dialect = copy.copy(dialect)
    dialect.paramstyle, dialect.positional = style or ("qmark" if dialect.name == "sqlite" else "format"), True
    return statement.compile(dialect=dialect)
