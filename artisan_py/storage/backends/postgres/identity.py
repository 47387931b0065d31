"""Whether two engines are on one Postgres database. The server is asked, since a URL has many spellings."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import URL

from artisan_py.storage.backends.postgres.urls import in_libpq_terms

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# A clone or a replica has every id that the original has stored, but it was started at another microsecond.
_QUESTION = (
    "SELECT datname::text, oid::text, to_char(pg_postmaster_start_time() AT TIME ZONE 'UTC', 'J SSSS US'), "
    "pg_is_in_recovery() FROM pg_catalog.pg_database WHERE datname = current_database()"
)


class ServerAnswer(NamedTuple):
    name: str
    oid: str
    started_at: str
    is_replica: bool


class PostgresIdentity:
    """Equal to another if their servers have ever given the same answer. Until both have, their URLs decide."""

    def __init__(self, url: URL) -> None:
        self.spelling: object = spelling(url)
        self.connect: Callable[[], object] | None = None
        """Opens a connection and has us `learn` from it. Only the application's and the queue's databases have it."""
        self.latest: ServerAnswer | None = None
        self.is_in_doubt = False
        self.asked_at = self._changed_at = -math.inf
        self._named = in_libpq_terms(url).database
        self._answers: frozenset[ServerAnswer] = frozenset()

    def learn(self, connection: Any) -> None:
        """Ask on a driver's connection. That may begin a transaction."""
        cursor = connection.cursor()
        cursor.execute(_QUESTION)
        answer = ServerAnswer(*cursor.fetchone())
        cursor.close()
        self.asked_at, self.is_in_doubt = time.monotonic(), False
        if answer != self.latest:
            # What the server said before a restart still counts, for the engines that have not asked since.
            self._answers = frozenset([answer, *(old for old in self._answers if old.name == answer.name)])
            self.latest, self._changed_at = answer, self.asked_at

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, PostgresIdentity):
            return False
        if not self._answers.isdisjoint(other._answers):
            return True
        if not (self.latest and other.latest) and self._is_spelled_like(other):
            return True
        self._catch_up_with(other)
        other._catch_up_with(self)
        if self.latest and other.latest:
            return not self._answers.isdisjoint(other._answers)
        return self.spelling is not None and self.spelling == other.spelling

    def __hash__(self) -> int:
        return hash(PostgresIdentity)

    def _is_spelled_like(self, other: "PostgresIdentity") -> bool:
        as_named = all(one.latest is None or one.latest.name == one._named for one in (self, other))
        return as_named and self.spelling is not None and self.spelling == other.spelling

    def _catch_up_with(self, other: "PostgresIdentity") -> None:
        if self.latest is None:
            self.is_in_doubt = bool(other.latest or other.connect)
        elif other.latest and other.latest.oid == self.latest.oid and self.asked_at < other._changed_at:
            self.is_in_doubt = True  # The other is on a copy, or our server has restarted since we asked.
        if self.is_in_doubt and self.connect:
            with suppress(Exception):  # Whoever uses the database next will report that.
                self.connect()


def spelling(url: URL) -> object:
    """None for a URL that says nothing, as that of an engine with a `creator`."""
    url = in_libpq_terms(url)
    host = url.query.get("host") or (url.host or "").lower()
    port = url.query.get("port") or str(url.port or 5432)
    name = url.database or url.username
    return ("localhost" if host in _LOOPBACK else host, port, name) if host or name else None
