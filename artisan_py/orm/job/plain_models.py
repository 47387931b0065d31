"""Models that are just a row each, in sessions that nothing hooks into. A worker can load and store many at once.

Whatever is not surely so is left to the job's own session.
"""

import functools
import marshal
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, cast

from sqlalchemy import (
    JSON,
    ClauseElement,
    Column,
    Connection,
    PickleType,
    Table,
    bindparam,
    insert,
    inspect,
    select,
    update,
)
from sqlalchemy.orm import MANYTOMANY, MANYTOONE, NO_VALUE, InstanceState, Mapper, Session
from sqlalchemy.orm.exc import StaleDataError

from artisan_py.orm import internals
from artisan_py.orm.caller import tracking
from artisan_py.orm.job import hooks, single_rows

_KEY = "artisan_key"
_MUTABLE = (dict, list, tuple, set, bytearray, memoryview)
_ON_DEMAND = ("select", True, "raise", "raise_on_sql", "dynamic", "write_only")


class _NotPlain(Exception):
    pass


class RowChange(NamedTuple):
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
        self._on_insert, self._on_update = _functions(self._columns, "default"), _functions(self._columns, "onupdate")
        self.has_functions = bool(self._on_insert or self._on_update)
        self._nulls = dict.fromkeys(internals.inserted_as_null(mapper, table))
        self.has_json = any(isinstance(kind, JSON) for column in table.c for kind in internals.types_in(column.type))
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

    def change_of(self, state: InstanceState[Any]) -> RowChange | None:
        """What a flush would send for it, but for what `add_defaults` adds."""
        now, is_new = state.dict, state.identity is None
        values: dict[str, object] = self._nulls.copy() if is_new else {}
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
                # Others may alter it before it is stored. The copy raises for any class of the application's in it.
                values[column.key] = marshal.loads(marshal.dumps(value)) if isinstance(value, _MUTABLE) else value
        return RowChange(self, state.identity and state.identity[0], values) if values or is_new else None

    def add_defaults(self, state: InstanceState[Any], change: RowChange) -> None:
        """In the job, since they may read its context. The model gets them too, so that a flush calls none again."""
        for name, column_key, function in self._on_insert if change.key is None else self._on_update:
            if column_key not in change.values:
                change.values[column_key] = state.dict[name] = function(None)
                state.committed_state[name] = NO_VALUE

    def store(self, connection: Connection, changes: Sequence[RowChange]) -> None:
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


def plain(model: type) -> PlainModel | None:
    mapper: Any = inspect(model, raiseerr=False)
    return None if mapper is None else _plain(mapper, mapper.attrs)


@functools.lru_cache(maxsize=1024)
def _plain(mapper: Any, attributes: object) -> PlainModel | None:
    """A module that is imported later may map more `attributes`."""
    if not isinstance(table := mapper.persist_selectable, Table) or len(mapper.primary_key) != 1:
        return None
    if mapper.inherits or mapper.polymorphic_on is not None or mapper.version_id_col is not None or mapper.composites:
        return None
    if any(each.lazy not in _ON_DEMAND or not each.passive_updates for each in mapper.relationships):
        return None
    columns = [attribute.columns[0] for attribute in mapper.column_attrs if not attribute.deferred]
    if len(columns) != len(mapper.column_attrs) or set(columns) != set(table.c):
        return None
    return PlainModel(mapper, table) if all(map(_is_plain_column, columns)) else None


def _is_plain_column(column: Column[Any]) -> bool:
    # A type of the application's may read the job's context, as for a tenant's encryption key.
    for kind in internals.types_in(column.type):
        if isinstance(kind, PickleType) or not type(kind).__module__.startswith(("sqlalchemy.", "sqlmodel.")):
            return False
    return not any(map(internals.takes_its_statement, (column.default, column.onupdate)))


def is_usable(session: Session, model: PlainModel) -> bool:
    bind = session.get_bind(model.mapper)
    if bind is not session.bind or (model.has_json and internals.has_own_json(bind.dialect)):
        return False
    return not hooks.on_model(model.mapper)


def is_untouched(session: Session) -> bool:
    """Whether the session has run no statement of its own, and would run ours as they are."""
    return not (tracking.works_of(session) or session.in_nested_transaction() or hooks.on_session(session))


def pending_changes(session: Session, is_observed: Callable[[type], bool]) -> list[RowChange] | None:
    """All that a commit would write, or None if the session has to do that itself."""
    changed, added, deleted = pending = internals.pending_states(session)
    # Whoever has kept a new model would miss the key that the database gives it.
    if deleted or not is_untouched(session) or (added and internals.are_new_models_kept(session)):
        return None
    changes = []
    try:
        for state in _in_flush_order([*changed, *added]):
            model = plain(cast(type, state.class_))
            if model is None or not is_usable(session, model) or is_observed(state.class_):
                return None
            if change := model.change_of(state):
                changes.append((state, change))
        if any(change.model.has_functions for _, change in changes):
            with internals.as_if_flushing(session):
                for state, change in changes:
                    change.model.add_defaults(state, change)
            # A default may have used the session, as to draw the next number from a table.
            if not is_untouched(session) or internals.pending_states(session) != pending:
                return None
    except Exception:  # If it is a fault of the job's, the flush will raise it too.
        return None
    return [change for _, change in changes]


def store(connection: Connection, jobs: Sequence[Sequence[RowChange]]) -> None:
    """Store each job's changes in their order, and those of different jobs together."""
    rows = [(change.model, change.key) for changes in jobs for change in changes if change.key is not None]
    if len(jobs) > 1 and len(set(rows)) < len(rows) and max(map(len, jobs)) > 1:
        for changes in jobs:  # Mixing them could leave one row as the first job wrote it, and another as the second.
            store(connection, [changes])
        return
    alike: dict[tuple[int, int], list[RowChange]] = {}
    kinds: dict[object, int] = {}
    for changes in jobs:
        last, step = None, 0
        for change in changes:
            kind = kinds.setdefault((change.model, change.key is None, *change.values), len(kinds))
            last, step = kind, step + (kind != last)
            alike.setdefault((step, kind), []).append(change)
    for _, some in sorted(alike.items()):
        some[0].model.store(connection, some)


def _in_flush_order(states: list[InstanceState[Any]]) -> list[InstanceState[Any]]:
    """Triggers and foreign keys can tell the order. A flush goes by name, but takes a parent before its child."""
    if len(states) < 2:
        return states
    mappers = internals.by_name({state.mapper for state in states})
    links = [link for one in mappers for link in one.relationships if link.mapper in mappers and not link.viewonly]
    if links:
        orders = {(one.mapper, one.parent) if one.direction is MANYTOONE else (one.parent, one.mapper) for one in links}
        is_simple = not any(one.post_update or one.direction is MANYTOMANY or one.mapper is one.parent for one in links)
        if not (is_simple and len(orders) == 1 and len(mappers) == 2):
            raise _NotPlain
        mappers = list(orders.pop())
    return sorted(states, key=lambda state: mappers.index(state.mapper))


def _functions(columns: dict[str, Any], kind: str) -> list[tuple[str, str, Callable[[None], object]]]:
    defaults = ((name, column.key, getattr(column, kind)) for name, column in columns.items())
    return [(name, key, default.arg) for name, key, default in defaults if default is not None and default.is_callable]
