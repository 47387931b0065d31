"""Loading the models of a turn's jobs in one query, and storing the changes and outcomes of many in one commit.

It is only a short cut. After any error, each job does the same in its own session, where the error is its own.
"""

import logging
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from typing import TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.orm import Session

from artisan_py import payload
from artisan_py.model.job import Claim
from artisan_py.model.outcome import Settlement
from artisan_py.orm import internals
from artisan_py.orm.engines import relay
from artisan_py.orm.job import hooks, plain_models
from artisan_py.orm.job.plain_models import PlainModel, RowChange
from artisan_py.orm.sources.source import SessionSource
from artisan_py.storage.backends import engines
from artisan_py.storage.backends.statements import OwnConnection
from artisan_py.storage.jobs.claim import Claims, Turn
from artisan_py.storage.jobs.store import JobStore

T = TypeVar("T")

logger = logging.getLogger("artisan_py.worker")

FRESH_FOR = 0.25
"""A job that starts later than this, behind one that blocks the event loop, loads its models itself."""
LONGEST_IDLE = 30.0
"""A firewall may drop an idle connection in silence, and the application's `pool_recycle` does not reach this one."""
_MOST_KEYS = 10_000


class Fetched:
    """Rows for the jobs of one claim. Each is given out once, since its values may be lists or dicts."""

    def __init__(self, connection: Connection, wanted: dict[PlainModel, set[object]]) -> None:
        self._rows = {model: model.find(connection, keys) for model, keys in wanted.items() if keys}
        self._stale_at = time.monotonic() + FRESH_FOR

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


class TurnData:
    """The changes that a turn stores, and then the rows that it has loaded."""

    fetched: Fetched | None = None

    def __init__(self, changes: dict[int, Sequence[RowChange]]) -> None:
        self.writers: Collection[int] = changes.keys()
        self._changes = list(changes.values())

    def store(self, connection: Connection) -> None:
        plain_models.store(connection, self._changes)

    def load(self, connection: Connection, claims: Sequence[Claim]) -> None:
        self.fetched = Fetched(connection, _wanted_by(claims))


class Grouping:
    """It belongs to a worker's loop, and has a connection of the application's to itself."""

    def __init__(self, source: SessionSource, store: JobStore, worker_id: int) -> None:
        self._source, self._store, self._worker_id = source, store, worker_id
        self._claims: Claims | None = None
        self._used_at = 0.0
        self.is_possible = source.identity == store.database.identity and not store.database.in_memory

    def fetch(self, claims: Sequence[Claim]) -> Fetched | None:
        wanted = self.is_possible and _wanted_by(claims)
        return self._try(partial(self._find, wanted)) if wanted and not hooks.on_engine(self._source.engine) else None

    def turn(self, finished: Sequence[Settlement], queues: Sequence[str], room: int, data: TurnData) -> Turn | None:
        """None after an error, which may have hit the commit or its reply."""
        return self._try(lambda own: own.turn(finished, queues, room, data=data))

    def close(self) -> None:
        claims, self._claims = self._claims, None
        if claims:
            self._call(claims.close)

    @cached_property
    def _engine(self) -> Engine | None:
        return self._source.unpooled_engine()

    def _find(self, wanted: dict[PlainModel, set[object]], own: Claims) -> Fetched:
        with self._store.database.backend.reading_briefly(own.connection):
            return Fetched(own.connection, wanted)

    def _call(self, function: Callable[[], T]) -> T:
        return relay.on_background_loop(function) if self._engine and self._engine.dialect.is_async else function()

    def _try(self, operation: Callable[[Claims], T]) -> T | None:
        used_at, self._used_at = self._used_at, time.monotonic()
        if self._used_at - used_at > LONGEST_IDLE:
            self.close()
        try:
            claims = self._claims or self._call(self._connect)
            return self._call(partial(operation, claims)) if claims else None
        except Exception as error:
            logger.debug("Jobs load or store their models one by one, after %s.", type(error).__name__)
            self.close()
            return None

    def _connect(self) -> Claims | None:
        if engine := self._engine:
            kind = OwnConnection if engines.takes_the_short_way(engine) else Connection
            with ExitStack() as undo:
                connection = undo.enter_context(internals.without_listeners(kind, engine))
                is_usual = connection.default_isolation_level == self._store.database.backend.usual_isolation
                connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql("SELECT 1").close()
                # A driver that always keeps a transaction open would show the same old rows again and again.
                if is_usual and not internals.is_in_transaction(connection.connection.driver_connection):
                    self._claims = Claims(self._store, self._worker_id, connection)
                    undo.pop_all()
        self.is_possible = self._claims is not None
        return self._claims


def _wanted_by(claims: Sequence[Claim]) -> dict[PlainModel, set[object]]:
    wanted: dict[PlainModel, set[object]] = {}
    for claim in claims:
        if payload.MODEL_MARK not in claim.payload:
            continue
        with suppress(Exception):  # The job will say what is wrong with its payload or its model.
            for cls, key in payload.references(claim.payload):
                if (model := plain_models.plain(cls)) and len(wanted.setdefault(model, set())) < _MOST_KEYS:
                    wanted[model].add(key[0])
    return wanted
