"""The `rate_limits` table: one row for each fixed window, which begins with its first hit."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, case, delete, or_, select, update

from artisan_py.storage.cache.expiry import ExpiringRows
from artisan_py.storage.database import Database


class Window(NamedTuple):
    key: str
    allow: int
    seconds: float


class DatabaseLimits(ExpiringRows):
    def __init__(self, database: Database) -> None:
        table = database.tables.rate_limits
        super().__init__(database, table)
        remaining = table.c.expires_at - database.now
        insert = self._upsert.values(hits=1)
        # A window whose only hit was refunded has not begun.
        over = or_(self._expired, table.c.hits == 0)
        self._hit = insert.on_conflict_do_update(
            index_elements=["key"],
            set_={
                "hits": case((over, 1), else_=table.c.hits + 1),
                "expires_at": case((over, insert.excluded.expires_at), else_=table.c.expires_at),
            },
        ).returning(table.c.hits, remaining)
        self._refund = update(table).where(self._this).values(hits=table.c.hits - 1)
        self._full = select(remaining).where(self._this, table.c.hits >= bindparam("allow"), ~self._expired)
        self._clear = delete(table).where(self._this)

    def charge(self, windows: Sequence[Window]) -> float:
        def hit_all_or_refund(connection: Connection) -> float:
            wait = 0.0
            # Rows are locked in the order of their keys, so that two callers cannot deadlock.
            for key, allow, seconds in sorted(windows):
                hits, remaining = connection.execute(self._hit, {"name": key, "ttl": seconds}).one()
                if hits > allow:
                    wait = max(wait, remaining)
            if wait:
                # Not a rollback, since the transaction may be the caller's.
                connection.execute(self._refund, [{"name": window.key} for window in windows])
            return wait

        # Looking first spares a backlog of refused jobs a commit each.
        return self.available_in(windows) or self._write(hit_all_or_refund)

    def available_in(self, windows: Sequence[Window]) -> float:
        def longest_wait(connection: Connection) -> float:
            return max(connection.scalar(self._full, {"name": key, "allow": allow}) or 0.0 for key, allow, _ in windows)

        return self._database.read(longest_wait)

    def clear(self, key: str) -> None:
        # Every successful job under ThrottlesExceptions comes here, and mostly has nothing to commit.
        if self.available_in([Window(key, 1, 0)]):
            self._database.write(lambda connection: connection.execute(self._clear, {"name": key}))
