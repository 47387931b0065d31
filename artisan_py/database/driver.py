"""Core statements compiled once and run on the driver's own cursor, for the few that every job pays for."""

import copy
from typing import Any

from sqlalchemy import ColumnElement, Dialect, literal_column
from sqlalchemy.sql import ClauseElement


def driver_sql(statement: ClauseElement, dialect: Dialect) -> str:
    """The statement with named parameters. It must have no values bound: write constants with `constant`."""
    if dialect.name == "sqlite":
        dialect = copy.copy(dialect)
        dialect.paramstyle, dialect.positional = "named", False
    return str(statement.compile(dialect=dialect))


def constant(value: int) -> ColumnElement[Any]:
    return literal_column(str(int(value)))
