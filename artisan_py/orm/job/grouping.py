"""Loading the models of a turn's jobs in one query, and storing the changes and outcomes of many in one commit.

It is only a short cut. After any error, each job does the same in its own session, where the error is its own.
"""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from sqlalchemy import Connection
from sqlalchemy.orm import Session

from artisan_py import payload
from artisan_py.model.outcome import Settlement
from artisan_py.orm import hooks, internals
from artisan_py.orm.job import plain_models
from artisan_py.orm.job.plain_models import Change, PlainModel
from artisan_py.orm.sources.source import SessionSource
from artisan_py.storage.backends.statements import OwnConnection
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.jobs.transitions import Transitions

T = TypeVar("T")

logger = logging.getLogger("artisan_py.worker")

FRESH_FOR = 0.25
"""A job that starts later than this, behind one that blocks the event loop, loads its models itself."""
_MOST_KEYS = 10_000


class Fetched:
    """Rows for the jobs of one claim. Each is given out once, since its values may be lists or dicts."""

    def __init__(self, rows: dict[PlainModel, dict[object, Any]]) -> None:
        self._rows, self._stale_at = rows, time.monotonic() + FRESH_FOR

    def take(self, session: Session, cls: type, key: tuple[object, ...]) -> object | None:
        model = plain_models.plain(cls)
        if model not in self._rows or len(key) != 1 or time.monotonic() > self._stale_at:
            return None
        if not (plain_models.is_untouched(session) and plain_models.is_usable(session, model)):
            return None
        known: object = session.identity_map.get(model.mapper.identity_key_from_primary_key(key))
        if known is not None:
            return known
        row = self._rows[model].pop(key[0], None)
        return None if row is None else model.attach(session, row)


class Grouping:
    """It belongs to a worker's loop, and has a connection of the application's to itself."""

    def __init__(self, source: SessionSource, store: JobStore, worker_id: int) -> None:
        self._source, self._store, self._worker_id = source, store, worker_id
        self._backend = store.database.backend
        self._connection: Connection | None = None
        self.is_possible = source.identity == store.database.identity and not store.database.in_memory

    def fetch(self, payloads: Iterable[str]) -> Fetched | None:
        def find(connection: Connection) -> Fetched:
            with self._backend.reading_briefly(connection):
                return Fetched({model: model.find(connection, keys) for model, keys in wanted.items()})

        wanted: dict[PlainModel, set[object]] = {}
        for text in payloads if self.is_possible else ():
            with suppress(Exception):  # The job will say what is wrong with its payload or its model.
                for cls, key in payload.references(text):
                    if (model := plain_models.plain(cls)) and len(wanted.setdefault(model, set())) < _MOST_KEYS:
                        wanted[model].add(key[0])
        return self._try(find) if wanted and not hooks.on_engine(self._source.engine) else None

    def store(self, settlements: Sequence[Settlement], changes: Sequence[Sequence[Change]]) -> Transitions | None:
        """All or nothing."""

        def write(connection: Connection) -> Transitions:
            transitions = Transitions(self._store, connection)
            with self._backend.writing_briefly(connection, self._worker_id):
                plain_models.store(connection, changes)
                if len(transitions.settle(settlements, self._worker_id)()) < len(settlements):
                    raise LookupError("A job is no longer this worker's.")
            return transitions

        return self._try(write)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(Exception):
                connection.close()

    def _try(self, operation: Callable[[Connection], T]) -> T | None:
        try:
            connection = self._connection or self._connect()
            return operation(connection) if connection else None
        except Exception as error:
            logger.debug("Jobs load or store their models one by one, after %s.", type(error).__name__)
            if self._connection and not internals.is_idle(self._connection):
                self.close()
            return None

    def _connect(self) -> Connection | None:
        if engine := self._source.unpooled_engine():
            is_native = engine.dialect.driver == self._store.database.engine.dialect.driver
            kind = OwnConnection if is_native and engine.pool.__module__.startswith("sqlalchemy.") else Connection
            self._connection = connection = internals.without_listeners(kind, engine)
            is_usual = connection.default_isolation_level == self._backend.usual_isolation
            connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql("SELECT 1").close()
            # A driver that always keeps a transaction open would show the same old rows again and again.
            if is_usual and internals.is_idle(connection):
                return connection
        self.is_possible = False
        self.close()
        return None
