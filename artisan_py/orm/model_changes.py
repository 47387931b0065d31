"""What a flush does to a model: the columns it changes, and what is left of a row it deletes."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from sqlalchemy import Column, Connection, inspect, select
from sqlalchemy.exc import InvalidRequestError
from sqlalchemy.orm import InstanceState, make_transient_to_detached

from artisan_py import payload
from artisan_py.errors import PayloadError


def old_values(state: InstanceState[Any], connection: Connection) -> dict[str, object]:
    """Before an UPDATE: what the row holds in each column that has been assigned."""
    histories = {name: state.attrs[name].history for name in _columns(state) if name in state.committed_state}
    old = {name: history.deleted[0] for name, history in histories.items() if history.deleted}
    # SQLAlchemy never saw the old value of a column that was expired, as all are after a commit, or changed in place.
    if unseen := [name for name, history in histories.items() if history.added and not history.deleted]:
        key = (column == value for column, value in zip(state.mapper.primary_key, state.identity or (), strict=True))
        row = connection.execute(select(*(getattr(state.class_, name) for name in unseen)).where(*key)).first()
        old.update(zip(unseen, row or (), strict=False))
    return old


def differences(state: InstanceState[Any], old: dict[str, object]) -> dict[str, tuple[object, object]]:
    """After the flush: the old and the new value of the columns that really changed."""
    pairs = {name: (_plain(value), _plain(state.attrs[name].value)) for name, value in old.items()}
    columns = state.mapper.columns
    return {name: pair for name, pair in pairs.items() if columns[name].type.compare_values(*pair) is not True}


def load_columns(state: InstanceState[Any]) -> None:
    """Before a DELETE, after which an expired or deferred column could not be read any more."""
    if state.session and (unloaded := state.unloaded.intersection(_columns(state))):
        # Somebody else may have deleted the row already, which SQLAlchemy's own DELETE tolerates.
        with suppress(InvalidRequestError):
            state.session.refresh(state.obj(), unloaded)


@dataclass(frozen=True)
class DeletedRow:
    model: str
    columns: dict[str, object]

    # Stored payloads name it so, also encrypted ones, which no migration can rewrite.
    aliases = ("artisan_py.database.model_changes:DeletedRow",)

    @classmethod
    def of(cls, model: object) -> Self:
        """Without the columns that cannot be stored: reading one then raises, where refusing would stop the delete."""
        state: Any = inspect(model)
        columns = {}
        for name in filter(state.dict.__contains__, _columns(state)):
            with suppress(PayloadError):
                payload.encode([value := _plain(state.dict[name])])
                columns[name] = value
        return cls(payload.class_name(state.class_), columns)

    def as_model(self) -> object:
        """Detached, so that a relationship raises and does not pass for empty."""
        mapper: Any = inspect(payload.find_class(self.model), raiseerr=False)
        if mapper is None:
            raise PayloadError(f"{self.model} is stored as a model, but is not a mapped class.")
        mapper.registry.configure(cascade=True)
        model = mapper.class_manager.new_instance()
        vars(model).update({name: value for name, value in self.columns.items() if name in mapper.column_attrs})
        make_transient_to_detached(model)
        return model


payload.register_aliases(DeletedRow)


def _columns(state: InstanceState[Any]) -> list[str]:
    return [each.key for each in state.mapper.column_attrs if isinstance(each.columns[0], Column)]


def _plain(value: Any) -> object:
    """SQLAlchemy's change-tracking containers as ordinary ones."""
    mutable = sys.modules.get("sqlalchemy.ext.mutable")
    if mutable and isinstance(value, mutable.Mutable):
        return next((kind(value) for kind in (dict, list, set) if isinstance(value, kind)), value)
    return value
