"""Models that are just a row each, in sessions that nothing hooks into. A worker can load and store many at once.

Whatever is not surely so is left to the job's own session.
"""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple, cast

from sqlalchemy import ClauseElement, Column, Connection, Engine, Table, bindparam, insert, inspect, select, update
from sqlalchemy.orm import InstanceState, Mapper, Session
from sqlalchemy.orm.exc import StaleDataError

from artisan_py.orm import hooks, internals, tracking
from artisan_py.orm.job import single_rows

_KEY = "artisan_key"
_ON_DEMAND = ("select", True, "raise", "raise_on_sql", "dynamic", "write_only")


class _NotPlain(Exception):
    pass


class Change(NamedTuple):
    model: "PlainModel"
    key: object
    """None for a new row."""
    values: dict[str, object]


class PlainModel:
    def __init__(self, mapper: Mapper[Any], table: Table) -> None:
        self.mapper, self.table = mapper, table
        self._columns: dict[str, Any] = {each.key: each.columns[0] for each in mapper.column_attrs}
        key: Any = mapper.primary_key[0]
        self._key_name = mapper.get_property_by_column(key).key
        self._key_place = list(self._columns).index(self._key_name)
        self._find_many = select(*self._columns.values()).where(key.in_(bindparam(_KEY, expanding=True)))
        self._insert, self._update = insert(self.table).inline(), update(self.table).where(key == bindparam(_KEY))
        self._on_insert, self._on_update = _functions(self.table, "default"), _functions(self.table, "onupdate")
        self._reader = functools.lru_cache(4)(functools.partial(single_rows.Reader, key, [*self._columns.values()]))
        self._updater = functools.lru_cache(64)(functools.partial(single_rows.Updater, key))
        on_update: list[Any] = [column.onupdate for column in table.c if column.onupdate is not None]
        # Only Core gives the driver the values that a column's own `onupdate` holds.
        self._needs_core = not all(
            one.is_callable or (one.is_clause_element and not one.arg.compile().params) for one in on_update
        )

    def find(self, connection: Connection, keys: Collection[object]) -> dict[object, Sequence[Any]]:
        rows: Sequence[Sequence[Any]]
        if len(keys) == 1 and single_rows.can_serve(connection):
            rows = self._reader(connection.dialect).read(connection, *keys)
        else:
            rows = connection.execute(self._find_many, {_KEY: list(keys)}).all()
        return {row[self._key_place]: row for row in rows}

    def attach(self, session: Session, row: Sequence[Any]) -> object:
        values = zip(self._columns, row, strict=True)
        return internals.as_if_loaded(session, self.mapper, (row[self._key_place],), values)

    def change_of(self, state: InstanceState[Any]) -> Change | None:
        """What a flush would send for it."""
        values, now, is_new = dict[str, object](), state.dict, state.identity is None
        for name, old in state.committed_state.items():
            if name not in self._columns or name not in now or (name == self._key_name and not is_new):
                raise _NotPlain
            column, value = self._columns[name], now[name]
            if isinstance(value, ClauseElement) or hasattr(value, "__clause_element__"):
                raise _NotPlain
            if is_new:
                is_sent = value is not None or column.type.should_evaluate_none
            else:
                is_sent = column.type.compare_values(value, old) is not True
            if is_sent:
                values[column.key] = value
        if not (values or is_new):
            return None
        # Here, since they may read the job's context. One that asks about its statement raises.
        for name, function in self._on_insert if is_new else self._on_update:
            if name not in values:
                values[name] = function(object())
        return Change(self, state.identity and state.identity[0], values)

    def store(self, connection: Connection, changes: Sequence[Change]) -> None:
        """All are new rows or all are old ones, and they have the same columns."""
        first = changes[0]
        if first.key is None:
            connection.execute(self._insert, [change.values for change in changes])
            return
        if len(changes) == 1 and single_rows.can_serve(connection) and not self._needs_core:
            updated = self._updater(tuple(first.values), connection.dialect).update(connection, first.key, first.values)
        else:
            rows = [{**change.values, _KEY: change.key} for change in changes]
            lists = [rows] if connection.dialect.supports_sane_multi_rowcount else [[row] for row in rows]
            updated = sum(connection.execute(self._update, some).rowcount for some in lists)
        if updated != len(changes):
            raise StaleDataError(f"The {self.mapper.class_.__name__} that the job has changed no longer exists.")

    def refers_to(self, other: "PlainModel") -> bool:
        return any(key.references(other.table) for key in self.table.foreign_keys)


@functools.lru_cache(maxsize=1024)
def plain(model: type) -> PlainModel | None:
    mapper: Any = inspect(model, raiseerr=False)
    if mapper is None or not isinstance(table := mapper.persist_selectable, Table) or len(mapper.primary_key) != 1:
        return None
    if mapper.inherits or mapper.polymorphic_on is not None or mapper.version_id_col is not None or mapper.composites:
        return None
    if any(each.lazy not in _ON_DEMAND or not each.passive_updates for each in mapper.relationships):
        return None
    for attribute in mapper.column_attrs:
        column = attribute.columns[0]
        if attribute.deferred or not isinstance(column, Column) or column.table is not table:
            return None
        # A type of the application's may read the job's context, as for a tenant's encryption key.
        if not type(column.type).__module__.startswith(("sqlalchemy.", "sqlmodel.")):
            return None
    return PlainModel(mapper, table)


def is_usable(session: Session, model: PlainModel) -> bool:
    return not hooks.on_model(model.mapper) and session.get_bind(model.mapper) is session.bind


def is_untouched(session: Session) -> bool:
    """Whether the session has run no statement of its own, and would run ours as they are."""
    record = tracking.session_work.get(session)
    return not (record and record.works) and not session.in_nested_transaction() and not hooks.on_session(session)


def pending_changes(session: Session, is_observed: Callable[[type], bool]) -> list[Change] | None:
    """All that a commit would write, or None if the session has to do that itself."""
    changed, added, deleted = internals.pending_states(session)
    if deleted or not is_untouched(session) or not isinstance(session.bind, Engine) or hooks.on_engine(session.bind):
        return None
    changes = []
    try:
        for state in (*changed, *added):
            model = plain(cast(type, state.class_))
            if model is None or not is_usable(session, model) or is_observed(state.class_):
                return None
            if change := model.change_of(state):
                changes.append(change)
    except Exception:  # If it is a fault of the job's, the flush will raise it too.
        return None
    return None if added and len(changes) > 1 and _need_an_order(changes) else changes


def store(connection: Connection, jobs: Sequence[Sequence[Change]]) -> None:
    """Store each job's changes in their order, and those of different jobs together."""
    rows = [(change.model, change.key) for changes in jobs for change in changes if change.key is not None]
    if len(jobs) > 1 and len(set(rows)) < len(rows) and max(map(len, jobs)) > 1:
        for changes in jobs:  # Mixing them could leave one row as the first job wrote it, and another as the second.
            store(connection, [changes])
        return
    alike: dict[tuple[int, int], list[Change]] = {}
    kinds: dict[object, int] = {}
    for changes in jobs:
        last, step = None, 0
        for change in changes:
            kind = kinds.setdefault((change.model, change.key is None, *change.values), len(kinds))
            last, step = kind, step + (kind != last)
            alike.setdefault((step, kind), []).append(change)
    for _, some in sorted(alike.items()):
        some[0].model.store(connection, some)


def _need_an_order(changes: Sequence[Change]) -> bool:
    inserted = {change.model for change in changes if change.key is None}
    return any(model.refers_to(new) for model in {change.model for change in changes} for new in inserted)


def _functions(table: Table, kind: str) -> list[tuple[str, Callable[[object], object]]]:
    defaults: Iterable[tuple[str, Any]] = ((column.key, getattr(column, kind)) for column in table.c)
    return [(name, default.arg) for name, default in defaults if default is not None and default.is_callable]
