"""Statements that every job pays for: compiled once, run on the driver, and for a whole list of jobs at a time."""

import copy
import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Integer,
    ScalarSelect,
    Text,
    bindparam,
    cast,
    literal_column,
    select,
)

from artisan_py.storage.backends.backend import Answer, Backend

# Finding a job's values in a list takes time in proportion to the list.
_MOST_LOOKED_UP = 200
_LONGEST_LIST = 4 << 20
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

_Compiled = tuple[str, tuple[object, ...], Callable[[Any], Any]]


def constant(value: int) -> ColumnElement[int]:
    return literal_column(str(int(value)), Integer)


def first(column: ColumnElement[Any], *conditions: Any, descending: bool = False) -> ScalarSelect[Any]:
    """The least value, read off an index. Without statistics, a planner may answer `min` by reading every match."""
    ordered = select(column).where(*conditions).order_by(column.desc() if descending else column)
    return ordered.limit(1).correlate_except(column.table).scalar_subquery()


def like_pattern(piece: str) -> str:
    """Matches any text that holds the piece. Its escape is the slash."""
    return "%" + re.sub("([%_/])", r"/\1", piece) + "%"


class OwnConnection(Connection):
    """A connection that runs only our statements, and so can take the short way to the driver."""

    collect: Callable[[str, Sequence[object]], Answer] | None = None
    """Takes the statements, while they are being collected to be sent together."""
    finish_collected: Callable[[], None]

    @cached_property
    def cursor(self) -> Any:
        return self.connection.cursor()


class Prepared:
    """A statement that takes the short way on a connection of our own, and Core's on any other."""

    def __init__(self, statement: Any, *names: str) -> None:
        """`names` are its parameters, in the order in which `ask` gets their values."""
        self._statement, self._names, self._returns_rows = statement, names, len(statement.exported_columns) > 0
        self._compiled: dict[bool, _Compiled] = {}

    def ask(self, connection: Connection, *values: object) -> Answer:
        """Values come as the driver gives them. In a pipeline nothing waits for them until they are asked for."""
        if type(connection) is not OwnConnection:
            result = connection.execute(self._statement, dict(zip(self._names, values, strict=True)))
            return list(result).copy if result.returns_rows else list
        collect = connection.collect
        text, constants, arrange = self._compiled.get(not collect) or self._compile(connection, not collect)
        if collect:
            return collect(text, arrange(values + constants))
        try:
            cursor = connection.cursor.execute(text, arrange(values + constants))
            return cursor.fetchall().copy if self._returns_rows else list
        except Exception:
            if getattr(connection.cursor.connection, "broken", False):
                connection.invalidate()  # As Core would. The pool logs a traceback if it finds that out by itself.
            raise

    def stream(self, connection: Connection, *values: object) -> Iterable[Any]:
        """The rows of a query, of which the driver loads only those that are taken before the next statement."""
        if type(connection) is not OwnConnection:
            return self.ask(connection, *values)()
        if connection.collect:
            connection.finish_collected()  # Behind unsent statements, the driver would wait for ever.
        text, constants, arrange = self._compiled.get(True) or self._compile(connection, True)
        rows: Iterable[Any] = connection.cursor.execute(text, arrange(values + constants))
        return rows

    def _compile(self, connection: Connection, for_cursor: bool) -> _Compiled:
        dialect = copy.copy(connection.dialect)
        dialect.paramstyle = "qmark" if dialect.name == "sqlite" else "format" if for_cursor else "numeric_dollar"
        dialect.positional = True
        compiled = self._statement.compile(dialect=dialect)
        # Not `params`, whose names SQLAlchemy 2.0 escapes, unlike those in `positiontup`.
        binds = compiled.bind_names.items()
        constants = {name: bind.effective_value for bind, name in binds if name not in self._names}
        places = list(map([*self._names, *constants].index, compiled.positiontup))
        arrange = itemgetter(*places) if len(places) > 1 else lambda values: [values[at] for at in places]
        self._compiled[for_cursor] = str(compiled), tuple(constants.values()), arrange
        return self._compiled[for_cursor]


class _Counted(Prepared):
    """Tells the ids of the jobs that it changes from the driver's count, where RETURNING costs as much as the change.

    The rows of an insert have consecutive ids. Any other change is of the one job that its first value names.
    """

    def ask(self, connection: Connection, *values: object) -> Answer:
        answer = super().ask(connection, *values)
        if type(connection) is not OwnConnection:
            return answer
        cursor = connection.cursor
        if self._statement.is_insert:
            return [*zip(range(cursor.lastrowid + 1 - cursor.rowcount, cursor.lastrowid + 1))].copy
        return ([values[:1]] * cursor.rowcount).copy

    def _compile(self, connection: Connection, for_cursor: bool) -> _Compiled:
        text, constants, arrange = super()._compile(connection, for_cursor)
        self._compiled[for_cursor] = text.rpartition(" RETURNING ")[0], constants, arrange
        return self._compiled[for_cursor]


class ForRows:
    """A statement that is written for one row of values, and runs once for a whole list of them.

    `build` gets the row, with an attribute for each of `columns`. It must select from it, and reach tables only through
    subqueries: in a join the planner could begin at the wrong end. `shared` names the parameters that all rows share.
    """

    def __init__(self, backend: Backend, build: Callable[[Any], Any], *shared: str, **columns: Any) -> None:
        self._backend, self._build, self._shared, self._columns = backend, build, shared, columns

    def ask(self, connection: Connection, rows: Sequence[Sequence[object]], *shared: object) -> Answer:
        if len(rows) == 1:
            return self._for_one.ask(connection, *rows[0], *shared)
        return self._ask_for_many(connection, rows, shared) if rows else list

    def _ask_for_many(self, connection: Connection, rows: Sequence[Any], shared: Sequence[object]) -> Answer:
        return self._ask_in_parts(connection, rows, shared, _to_json)

    def _ask_in_parts(
        self, connection: Connection, rows: Sequence[Any], shared: Sequence[object], dump: Callable[[Any], str]
    ) -> Answer:
        text = dump(rows)
        if len(text) <= _LONGEST_LIST or len(rows) == 1:
            return self._for_many.ask(connection, text, *shared)
        step = max(len(rows) * _LONGEST_LIST // len(text), 1)
        del text
        return _joined([self._ask_in_parts(connection, part, shared, dump) for part in _parts(rows, step)])

    @cached_property
    def _for_one(self) -> Prepared:
        row = {name: cast(bindparam(f"row_{name}", type_=kind), kind) for name, kind in self._columns.items()}
        return self._prepare(self._one_row(row), *(f"row_{name}" for name in row))

    @cached_property
    def _for_many(self) -> Prepared:
        return self._prepare(self._any_row(bindparam("rows", type_=Text)), "rows")

    def _prepare(self, row: object, *names: str) -> Prepared:
        statement, ids = self._build(row), self._backend.tables.jobs.c.id
        returns_ids = statement.is_dml and [column is ids for column in statement.exported_columns] == [True]
        can_count = returns_ids and self._backend.counts_changes and (statement.is_insert or names[0] == "row_job")
        return (_Counted if can_count else Prepared)(statement, *names, *self._shared)

    def _one_row(self, values: dict[str, Any]) -> object:
        return SimpleNamespace(**values)

    def _any_row(self, text: ColumnElement[str]) -> object:
        return self._backend.json_rows(text, self._columns).c


class ForJobs(ForRows):
    """A statement on a table's rows of some jobs, with values for each job.

    A row of values begins with the job's id. `build` gets the condition that picks the job's rows as `row.matches`.
    """

    def __init__(
        self, backend: Backend, job_id: Any, build: Callable[[Any], Any], *shared: str, **columns: Any
    ) -> None:
        super().__init__(backend, build, *shared, job=BigInteger, **columns)
        self._job_id, self._values = job_id, columns

    def _ask_for_many(self, connection: Connection, rows: Sequence[Any], shared: Sequence[object]) -> Answer:
        if not self._values:
            return self._for_many.ask(connection, str([job_id for (job_id,) in rows]), *shared)
        return _joined(
            [self._ask_in_parts(connection, part, shared, _by_job) for part in _parts(rows, _MOST_LOOKED_UP)]
        )

    def _one_row(self, values: dict[str, Any]) -> object:
        return SimpleNamespace(matches=self._job_id == values["job"], **values)

    def _any_row(self, text: ColumnElement[str]) -> object:
        matches, values = self._backend.json_lookup(text, self._job_id, self._values)
        return SimpleNamespace(matches=matches, **dict(zip(self._values, values, strict=True)))


def _by_job(rows: Sequence[Any]) -> str:
    return _to_json({row[0]: row[1:] for row in rows})


def _parts(rows: Sequence[Any], size: int) -> Iterable[Sequence[Any]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _joined(answers: Sequence[Answer]) -> Answer:
    return lambda: [row for answer in answers for row in answer()]
