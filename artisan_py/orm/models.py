"""SQLAlchemy models in payloads: stored as class and key, and loaded again when the job runs."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from sqlalchemy import TypeDecorator, inspect
from sqlalchemy.exc import InvalidRequestError
from sqlalchemy.orm import InstanceState, Session, class_mapper, make_transient_to_detached, selectinload
from sqlalchemy.orm.attributes import instance_state, set_committed_value

from artisan_py import payload
from artisan_py.errors import DispatchError, ModelNotFoundError, PayloadError
from artisan_py.orm import internals
from artisan_py.orm.caller import joining
from artisan_py.orm.sources.source import SessionSource
from artisan_py.storage.backends import urls

Key = tuple[object, ...]

# No part of a key is a dict, so this marks one that is stored as its column holds it.
_IN_COLUMN = "column"


class References:
    """Turns the models of one dispatch into references, and remembers their sessions."""

    __slots__ = ("_source", "sessions")

    def __init__(self, source: SessionSource) -> None:
        self._source = source
        self.sessions: list[Session] = []

    def __call__(self, value: object) -> tuple[type, Key] | None:
        if (state := internals.state_of(value)) is None:
            return None
        session, name = state.session, type(value).__name__
        if session is not None:
            bind = session.get_bind(state.mapper)
            if not self._source.covers(bind):
                raise DispatchError(
                    f"This {name} lives in {urls.describe(bind.engine.url)}, but workers load models from "
                    f"{urls.describe(self._source.url)}. Point DATABASE_URL, or `sessions` or `flask` in "
                    "[tool.artisan], at the application's database."
                )
            if session not in self.sessions:
                self.sessions.append(session)
        if state.identity is not None:
            return state.class_, self._stored_key(state, state.identity)
        if session is None:
            raise PayloadError(f"this {name} is not saved, so a worker could not load it. Add it to a session first.")
        if None in state.mapper.primary_key_from_instance(value):
            joining.require_usable(bind)
            if internals.is_flushing(session):
                raise DispatchError(f"This {name} gets its key in the flush under way. Dispatch from `after_flush`.")
            session.flush()
        return state.class_, self._stored_key(state, state.mapper.primary_key_from_instance(value))

    def _stored_key(self, state: InstanceState[Any], key: Sequence[object]) -> Key:
        """A `TypeDecorator` may give a key any class. Then what it sends to the database is stored."""
        parts = list(key)
        for position, (column, part) in enumerate(zip(state.mapper.primary_key, key, strict=True)):
            if isinstance(column.type, TypeDecorator) and not isinstance(part, UUID) and not _comes_back(part):
                with suppress(NotImplementedError):
                    dialect = self._source.url.get_dialect()()
                    parts[position] = {_IN_COLUMN: column.type.process_bind_param(part, dialect)}
        return tuple(parts)


def _comes_back(value: object) -> bool:
    try:
        return type(payload.decode(payload.encode(value))) is type(value)
    except PayloadError:
        return False


def _identity(session: Session, mapper: Any, key: Key) -> Key:
    if len(key) != len(mapper.primary_key):
        raise PayloadError(f"{mapper.class_.__name__} is stored with the key {key!r}, which does not fit its table.")
    return tuple(
        column.type.process_result_value(part[_IN_COLUMN], session.get_bind(mapper).dialect)
        if isinstance(part, dict)
        else part
        for column, part in zip(mapper.primary_key, key, strict=True)
    )


class Snapshots:
    """For fakes: a test looks at a job's models after the request has committed them and closed their session."""

    def __init__(self) -> None:
        self._columns: list[tuple[object, dict[str, object]]] = []

    def take(self, subject: object, depth: int = 4) -> None:
        if state := internals.state_of(subject):
            self._columns.append((subject, {name: state.dict[name] for name in state.manager.keys() & state.dict}))
        elif depth:
            named = subject if isinstance(subject, dict) else getattr(subject, "__dict__", {})
            for value in subject if isinstance(subject, list | tuple | set) else named.values():
                self.take(value, depth - 1)

    def restore(self) -> None:
        """Give models that can no longer load their expired values the ones they had when they were dispatched."""
        for model, values in reversed(self._columns):
            state = instance_state(model)
            for name in values.keys() - state.dict.keys() if state.session is None else ():
                set_committed_value(model, name, values[name])


def sessions_of(subject: object) -> list[Session]:
    """The sessions of the models among an object's own attributes."""
    states = map(internals.state_of, getattr(subject, "__dict__", {}).values())
    return list({state.session for state in states if state and state.session})


def load(session: Session, model: type, key: Key, relationships: Mapping[type, Sequence[str]] = {}) -> object:
    mapper: Any = inspect(model, raiseerr=False)
    if mapper is None:
        raise PayloadError(f"{model.__name__} is stored as a model, but is not a mapped class.")
    paths = [path for base, names in relationships.items() if issubclass(model, base) for path in names]
    key = _identity(session, mapper, key)
    found = session.get(model, key, options=[_eager(model, path) for path in paths])
    if found is None and (found := _load_hidden(session, mapper, key, paths)) is None:
        raise ModelNotFoundError(f"There is no {model.__name__} with the key {key[0] if len(key) == 1 else key!r}.")
    return found


def load_or_placeholder(session: Session, model: type, key: Key) -> object:
    """For `failed`: a model whose row is gone comes as an unsaved instance that has only its key."""
    try:
        return load(session, model, key)
    except ModelNotFoundError:
        mapper: Any = inspect(model)
        return _with_only_its_key(mapper, _identity(session, mapper, key))


def _load_hidden(session: Session, mapper: Any, key: Key, paths: Sequence[str]) -> object | None:
    """A row that the application's criteria hide, as when it is soft-deleted. They do not apply to a refresh."""
    make_transient_to_detached(model := _with_only_its_key(mapper, key))
    session.add(model)
    try:
        session.refresh(model)
    except InvalidRequestError:
        session.expunge(model)
        return None
    for path in paths:
        reached = [model]
        for name in path.split("."):
            values = [getattr(one, name) for one in reached]
            reached = [one for value in values for one in (value if isinstance(value, Collection) else [value]) if one]
    return model


def _with_only_its_key(mapper: Any, key: Key) -> object:
    model = mapper.class_manager.new_instance()
    for column, value in zip(mapper.primary_key, key, strict=True):
        model.__dict__[mapper.get_property_by_column(column).key] = value
    return model


def _eager(model: type, path: str) -> Any:
    option = None
    for name in path.split("."):
        relationship = class_mapper(model).relationships.get(name)
        if relationship is None:
            raise PayloadError(f"{model.__name__} has no relationship named {name!r}.")
        attribute = getattr(model, name)
        option = selectinload(attribute) if option is None else option.selectinload(attribute)
        model = relationship.mapper.class_
    return option
