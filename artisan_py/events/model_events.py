"""Turns what a session flushes into events for the observers.

Importing this module installs a listener on SQLAlchemy's Session class. It acts for the running application only, so
there is nothing to remove when that closes.
"""

import functools
import os
import sys
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, event
from sqlalchemy.orm import InstanceState, Mapper, Session

from artisan_py import runtime
from artisan_py.orm import blocks, internals, model_changes
from artisan_py.project import Project
from artisan_py.queue.observer import Change

if TYPE_CHECKING:
    from artisan_py.events.dispatcher import Dispatcher


@dataclass
class _Flush:
    events: "Dispatcher"
    rows: list[tuple[list[str], InstanceState[Any], object, dict[str, object] | None]] = field(default_factory=list)
    """For each observed row: its events' names, its state, its model and, if it is updated, its old values."""


_flushes: WeakKeyDictionary[Session, _Flush] = WeakKeyDictionary()


@event.listens_for(Session, "before_flush")
def _before_flush(session: Session, *_: object) -> None:
    app = runtime.running() or (runtime.application() if _project_has_observers() else None)
    if app:
        app.events.finish_scans()
        if app.events.observed:
            _flushes[session] = _Flush(app.events)


@functools.cache
def watch_rows() -> None:
    """Not before there is an observer, since these listeners are called for every row."""
    for moment, kind in (("after_insert", "created"), ("before_update", "updated"), ("before_delete", "deleted")):
        event.listen(Mapper, moment, functools.partial(_note, kind), raw=True, retval=True)
    event.listen(Session, "after_flush_postexec", _after_flush)
    event.listen(Session, "after_soft_rollback", lambda session, _: _flushes.pop(session, None))


def is_observed(model: type) -> bool:
    events = runtime.application().events
    events.finish_scans()
    return any(issubclass(model, base) for _, base in events.observed)


def _project_has_observers() -> bool:
    """The project boots on first use, and for one with observers a flush is a use."""
    return _look_for_observers(os.getcwd(), os.environ.get("ARTISAN_PROJECT"), len(sys.modules))


@functools.lru_cache(maxsize=1)
def _look_for_observers(*what_decides_the_root: object) -> bool:
    folder = Project.find().package_path / "observers"
    return folder.is_dir() or folder.with_suffix(".py").is_file()


def _note(kind: str, mapper: object, connection: Connection, state: InstanceState[Any]) -> None:
    if not state.session or not (flush := _flushes.get(state.session)):
        return
    observed = flush.events.observed
    if names := [observed[kind, base] for base in state.class_.__mro__ if (kind, base) in observed]:
        if kind == "deleted":
            model_changes.load_columns(state)
        old = model_changes.old_values(state, connection) if kind == "updated" else None
        flush.rows.append((names, state, state.obj(), old))


def _after_flush(session: Session, context: object) -> None:
    flush = _flushes.pop(session, None)
    if flush is None or not flush.rows:
        return
    # All changes are read before any observer runs, which may make further ones.
    dispatches: list[tuple[str, tuple[object, ...]]] = []
    for names, state, model, old in flush.rows:
        if old is None:
            dispatches += [(name, (model,)) for name in names]
        elif changed := model_changes.differences(state, old):
            dispatches += [(name, (model, {key: Change(*pair) for key, pair in changed.items()})) for name in names]
    with blocks.lending(session), internals.free_to_flush(session):
        for name, payload in dispatches:
            flush.events.dispatch(name, *payload)
