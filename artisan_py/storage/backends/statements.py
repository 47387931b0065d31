"""Statements that every job pays for: compiled once, run on the driver, and for a whole list of jobs at a time."""

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from sqlalchemy import ColumnElement, Connection, Integer, ScalarSelect, Text, bindparam, cast, literal_column, select
from sqlalchemy.types import TypeEngine

from artisan_py.storage.backends.backend import Answer, Backend

UNTRACKED = "artisan_untracked"
"""The execution option of the connections that run only our own statements."""

# Finding a job's values in a list takes time in proportion to the list.
_MOST_LOOKED_UP = 200
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

pipelines: dict[Connection, Callable[[str, Sequence[object]], Answer]] = {}
"""The connections that are collecting statements just now, to send them together."""


def constant(value: int) -> ColumnElement[int]:
    return literal_column(str(int(value)), Integer)


def first(column: ColumnElement[Any], *conditions: Any, descending: bool = False) -> ScalarSelect[Any]:
    """The least value, read off an index. Without statistics, a planner may answer `min` by reading every match."""
    ordered = select(column).where(*conditions).order_by(column.desc() if descending else column)
    return ordered.limit(1).correlate_except(column.table).scalar_subquery()


class Prepared:
    """A statement that takes the short way on a connection of our own, and Core's on any other."""

    def __init__(self, statement: Any) -> None:
        self._statement = statement
        self._compiled: dict[bool, tuple[str, list[tuple[str, object]]]] = {}

    def ask(self, connection: Connection, parameters: Mapping[str, object]) -> Answer:
        """Values come as the driver gives them. In a pipeline nothing waits for them until they are asked for."""
        if UNTRACKED not in connection.get_execution_options():
            result = connection.execute(self._statement, parameters)
            return list(result).copy if result.returns_rows else list
        collect = pipelines.get(connection)
        text, slots = self._compiled.get(collect is not None) or self._compile(connection, collect is not None)
        values = [parameters.get(name, default) for name, default in slots]
        if collect:
            return collect(text, values)
        driver: Any = connection.connection.dbapi_connection
        try:
            cursor = driver.execute(text, values)
            return cursor.fetchall().copy if self._returns_rows else list
        except Exception:
            if getattr(driver, "broken", False):
                connection.invalidate()  # As Core would. The pool logs a traceback if it finds that out by itself.
            raise

    @cached_property
    def _returns_rows(self) -> bool:
        return bool(len(self._statement.exported_columns))

    def _compile(self, connection: Connection, for_pipeline: bool) -> tuple[str, list[tuple[str, object]]]:
        dialect = copy.copy(connection.dialect)
        dialect.paramstyle = "numeric_dollar" if for_pipeline else "qmark" if dialect.name == "sqlite" else "format"
        dialect.positional = True
        compiled = self._statement.compile(dialect=dialect)
        bound = compiled.construct_params(_check=False)
        self._compiled[for_pipeline] = str(compiled), [(name, bound[name]) for name in compiled.positiontup]
        return self._compiled[for_pipeline]


class ForRows:
    """A statement that is written for one row of values, and runs once for a whole list of them.

    `build` gets the row, with an attribute for each of `columns`. It must select from it, and reach tables only through
    subqueries: in a join the planner could begin at the wrong end.
    """

    def __init__(self, backend: Backend, build: Callable[[Any], Any], **columns: type[TypeEngine[Any]]) -> None:
        self._backend, self._build, self._columns = backend, build, columns
        self._names = [f"row_{name}" for name in columns]

    def ask(self, connection: Connection, rows: Sequence[Sequence[object]], **parameters: object) -> Answer:
        if len(rows) == 1:
            parameters.update(zip(self._names, rows[0], strict=True))
            return self._for_one.ask(connection, parameters)
        return self._ask_for_many(connection, rows, parameters) if rows else list

    def _ask_for_many(self, connection: Connection, rows: Sequence[Any], parameters: dict[str, object]) -> Answer:
        return self._for_many.ask(connection, {"rows": _to_json(rows), **parameters})

    @cached_property
    def _for_one(self) -> Prepared:
        row = {name: cast(bindparam(f"row_{name}", type_=kind), kind) for name, kind in self._columns.items()}
        return Prepared(self._statement_for_one(SimpleNamespace(**row)))

    def _statement_for_one(self, row: SimpleNamespace) -> Any:
        return self._build(row)

    @cached_property
    def _for_many(self) -> Prepared:
        return Prepared(self._build(self._backend.json_rows(bindparam("rows", type_=Text), self._columns).c))


class ForJobs(ForRows):
    """A statement on the table's rows of some jobs, with values for each job.

    A row of values begins with the job's id. `build` gets the condition that picks the job's rows as `row.matches`.
    """

    def __init__(
        self,
        backend: Backend,
        job_id: ColumnElement[Any],
        build: Callable[[Any], Any],
        **columns: type[TypeEngine[Any]],
    ) -> None:
        super().__init__(backend, build, job=type(job_id.type), **columns)
        self._job_id, self._values = job_id, columns

    def _ask_for_many(self, connection: Connection, rows: Sequence[Any], parameters: dict[str, object]) -> Answer:
        chunks = (rows[start : start + _MOST_LOOKED_UP] for start in range(0, len(rows), _MOST_LOOKED_UP))
        texts = [_to_json({row[0]: row[1:] for row in chunk}) for chunk in chunks]
        answers = [self._for_many.ask(connection, {"rows": text, **parameters}) for text in texts]
        return lambda: [row for answer in answers for row in answer()]

    def _statement_for_one(self, row: SimpleNamespace) -> Any:
        return self._build(SimpleNamespace(matches=self._job_id == row.job, **vars(row)))

    @cached_property
    def _for_many(self) -> Prepared:
        matches, values = self._backend.json_lookup(bindparam("rows", type_=Text), self._job_id, self._values)
        return Prepared(self._build(SimpleNamespace(matches=matches, **dict(zip(self._values, values, strict=True)))))
