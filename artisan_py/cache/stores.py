"""What the cache, locks and rate limits need from the place that keeps them. Every operation is atomic."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from artisan_py.settings import Settings
from artisan_py.storage.cache.locks import DatabaseLocks
from artisan_py.storage.cache.rate_limits import DatabaseLimits, Window
from artisan_py.storage.cache.values import DatabaseValues
from artisan_py.storage.database import Database
from artisan_py.storage.keys.rate_gate import Meter


class Values(Protocol):
    def get(self, key: str) -> str | None: ...
    def has(self, key: str) -> bool: ...
    def put(self, key: str, text: str, ttl: float | None) -> None: ...
    def add(self, key: str, text: str, ttl: float | None) -> bool: ...
    def pull(self, key: str) -> str | None: ...
    def forget(self, key: str) -> bool: ...
    def flush(self) -> None: ...

    def increment(self, key: str, by: int) -> int | None:
        """None, with nothing changed, unless both the value and the sum are 64-bit integers."""


class Locks(Protocol):
    def acquire(self, key: str, owner: str, seconds: float, replacing: str) -> bool:
        """Take a lock that is free, or that the owner `replacing` holds."""

    def release(self, key: str, owner: str) -> bool: ...
    def flush(self) -> None: ...


class Limits(Meter, Protocol):
    def charge(self, windows: Sequence[Window]) -> float:
        """Count a hit in every window and return 0, or in none and return the seconds until all have room."""

    def available_in(self, windows: Sequence[Window]) -> float: ...
    def clear(self, key: str) -> None: ...


@dataclass(frozen=True)
class Store:
    values: Values
    locks: Locks
    limits: Limits
    caller_blocks_writers: Callable[[], bool]
    prune: Callable[[], int] = lambda: 0
    """Deletes whatever has expired, and counts it. Redis does that itself."""
    close: Callable[[], None] = lambda: None


def open_store(settings: Settings, database: Database) -> Store:
    """The store that CACHE_STORE names. Nothing connects before its first use."""

    def blocks_writers() -> bool:
        return database.is_locked_by_caller()

    if settings.cache_store != "redis":
        tables = DatabaseValues(database), DatabaseLocks(database), DatabaseLimits(database)
        return Store(*tables, blocks_writers, prune=lambda: sum(table.prune() for table in tables))

    from artisan_py.cache.redis_server import RedisServer
    from artisan_py.cache.redis_store import RedisLimits, RedisLocks, RedisValues

    server = RedisServer(settings.redis_url)
    prefix = f"artisan:{settings.queue_table_prefix}:"
    return Store(
        RedisValues(server, prefix + "cache:"),
        RedisLocks(server, prefix + "lock:"),
        RedisLimits(server, prefix + "limit:"),
        blocks_writers,
        close=server.close,
    )
