"""Whether the application has hooked into a session, its engine or a model. Its hooks must see each job by itself."""

import functools
from collections.abc import Iterable
from itertools import chain
from operator import attrgetter
from typing import Any

from sqlalchemy import Engine
from sqlalchemy.orm import Mapper, Session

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
_METHODS = attrgetter("get", "execute", "flush", "commit")
_OURS = ("artisan_py.orm.", "artisan_py.storage.", "artisan_py.events.model_events")


def on_session(session: Session) -> bool:
    if session.twophase or getattr(session, "execution_options", None) or _are_overridden(_METHODS(type(session))):
        return True
    return _any_foreign(_SESSION(session.dispatch))


def on_engine(engine: Engine) -> bool:
    return _any_foreign(_ENGINE(engine.dispatch) + _POOL(engine.pool.dispatch) + _DIALECT(engine.dialect.dispatch))


def on_model(mapper: Mapper[Any]) -> bool:
    return bool(mapper.class_manager.dispatch.load) or _any_foreign(_MAPPER(mapper.dispatch))


def _any_foreign(events: Iterable[Iterable[Any]]) -> bool:
    for hook in chain.from_iterable(events):  # noqa: SIM110  (a generator would double the time)
        if not getattr(hook, "func", hook).__module__.startswith(_OURS):
            return True
    return False


@functools.lru_cache(maxsize=64)
def _are_overridden(methods: tuple[Any, ...]) -> bool:
    return not all(method.__module__.startswith(("sqlalchemy.", "sqlmodel.")) for method in methods)
