"""Whether the application has hooked into a session, its engine or a model. Its hooks must see each job by itself."""

import functools
from collections.abc import Callable, Iterable
from itertools import chain
from operator import attrgetter
from typing import Any, cast

from sqlalchemy import Engine, NullPool
from sqlalchemy.orm import Mapper, Session

from artisan_py.orm import internals

_SESSION = attrgetter(
    *("do_orm_execute", "loaded_as_persistent", "pending_to_persistent"),
    *("before_flush", "after_flush", "after_flush_postexec", "before_commit", "after_commit"),
    *("after_begin", "after_transaction_create", "after_transaction_end"),
)
_ENGINE = attrgetter(
    *("engine_connect", "begin", "commit"),
    *("before_execute", "after_execute", "before_cursor_execute", "after_cursor_execute"),
)
_POOL, _DIALECT = attrgetter("checkout", "checkin", "reset"), attrgetter("do_execute", "do_executemany")
_MAPPER = attrgetter("before_insert", "after_insert", "before_update", "after_update")
_METHODS = attrgetter("get", "execute", "flush", "commit", "get_bind", "connection")
_LIBRARIES = ("sqlalchemy.", "sqlmodel.", "flask_sqlalchemy.")
_OURS = ("artisan_py.orm.", "artisan_py.storage.", "artisan_py.events.model_events")
_BEFORE = "artisan_listeners_before"


class _Unhooked:
    kind: object = None
    """The class, engine and state of the listeners with which a session was last found to have no hook."""


def new_session(make: Callable[[], Session]) -> Session:
    """Looking for hooks is a seventh of a short job's time, and is needed again only once some hook was added."""
    before = internals.state_of_listeners()
    session = make()
    session.info[_BEFORE] = before
    return session


def on_session(session: Session) -> bool:
    """Or on its engine."""
    if not isinstance(bind := session.bind, Engine) or session.twophase or getattr(session, "execution_options", None):
        return True
    if _are_overridden(_METHODS(type(session))):
        return True
    now = internals.state_of_listeners()
    kind = (type(session), bind, now) if now == session.info.get(_BEFORE) else None
    if kind is not None and kind == _Unhooked.kind:
        return False
    if _any_foreign(_SESSION(session.dispatch)) or on_engine(bind):
        return True
    _Unhooked.kind = kind
    return False


def on_engine(engine: Engine) -> bool:
    pool = cast(Any, engine.pool.status).__self__  # The application's own, if a relay stands in front of it.
    # With this pool, each job would connect for itself.
    if isinstance(pool, NullPool) and _any_foreign([pool.dispatch.connect], _OURS + _LIBRARIES):
        return True
    return _any_foreign(_ENGINE(engine.dispatch) + _POOL(pool.dispatch) + _DIALECT(engine.dialect.dispatch))


def on_model(mapper: Mapper[Any]) -> bool:
    instances = mapper.class_manager.dispatch
    return bool(instances.load or instances.refresh_flush) or _any_foreign(_MAPPER(mapper.dispatch))


def on_teardown(surroundings: Callable[[], object] | None) -> bool:
    """Whether leaving Flask's `app_context` runs the application's code, which may expect the job's rows."""
    flask = getattr(surroundings, "__self__", None)
    return flask is not None and _any_foreign([flask.teardown_appcontext_funcs], _OURS + _LIBRARIES)


def _any_foreign(events: Iterable[Iterable[Any]], known: tuple[str, ...] = _OURS) -> bool:
    for hook in chain.from_iterable(events):
        if not (getattr(getattr(hook, "func", hook), "__module__", None) or "").startswith(known):
            return True
    return False


@functools.lru_cache(maxsize=64)
def _are_overridden(methods: tuple[Any, ...]) -> bool:
    # `functools.wraps` gives an application's wrapper the library's `__module__`, but not its globals.
    return not all(getattr(one, "__globals__", {}).get("__name__", "").startswith(_LIBRARIES) for one in methods)
