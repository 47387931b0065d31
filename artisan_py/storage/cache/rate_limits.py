"""The `rate_limits` table: one row for each fixed window, which begins with its first hit."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Connection, Double, Text, bindparam, case, delete, or_, select, true, update

from artisan_py.storage.backends.statements import ForRows, Prepared, constant
from artisan_py.storage.cache.expiry import ExpiringRows
from artisan_py.storage.database import Database

_INSTANT = 1e-6


class Window(NamedTuple):
    key: str
    allow: int
    seconds: float


class DatabaseLimits(ExpiringRows):
    def __init__(self, database: Database) -> None:
        table = database.tables.rate_limits
        super().__init__(database, table)
        remaining = table.c.expires_at - database.now
        self._hit = ForRows(database.backend, self._hitting, name=Text, hits=BigInteger, ttl=Double)
        count = bindparam("count", type_=BigInteger)
        refunding = update(table).where(self._this, table.c.hits >= count).values(hits=table.c.hits - count)
        self._take_back = Prepared(refunding, "name", "count")
        self._refund = refunding.where(remaining <= bindparam("left", type_=Double))
        self._full = select(remaining).where(self._this, table.c.hits >= bindparam("allow"), ~self._expired)
        self._clear = delete(table).where(self._this)

    def charge(self, windows: Sequence[Window]) -> float:
        # Looking first spares a backlog of refused jobs a commit each.
        return self.available_in(windows) or self._write(lambda connection: self.charge_each(connection, [windows])[0])

    def charge_each(self, connection: Connection, wanted: Sequence[Sequence[Window]]) -> list[float]:
        """Counts all hits in one statement, and takes back those that were too many."""
        surplus = Counter(window.key for windows in wanted for window in windows)
        seconds = {window.key: window.seconds for windows in wanted for window in windows}
        # Rows are locked in the order of their keys, so that two callers cannot deadlock.
        rows = self._hit.ask(connection, [(key, count, seconds[key]) for key, count in sorted(surplus.items())])()
        totals, remaining = {key: hits for key, hits, _ in rows}, {key: max(left, _INSTANT) for key, _, left in rows}
        waits = []
        for windows in wanted:
            full = (key for key, allow, _ in windows if totals[key] - surplus[key] >= allow)
            waits.append(max(map(remaining.__getitem__, full), default=0.0))
            if not waits[-1]:
                surplus.subtract(window.key for window in windows)
        # Not a rollback, since the transaction may be the caller's.
        for key, count in (+surplus).items():
            self._take_back.ask(connection, key, count)
        return waits

    def refund(self, windows: Sequence[Window], age: float) -> None:
        counted = sorted(Counter(windows).items())
        rows = [{"name": one.key, "count": count, "left": one.seconds - age} for one, count in counted]
        self._database.write(lambda connection: connection.execute(self._refund, rows))

    def available_in(self, windows: Sequence[Window]) -> float:
        def longest_wait(connection: Connection) -> float:
            return max(connection.scalar(self._full, {"name": key, "allow": allow}) or 0.0 for key, allow, _ in windows)

        return self._database.read(longest_wait)

    def clear(self, key: str) -> None:
        # Every successful job under ThrottlesExceptions comes here, and mostly has nothing to commit.
        if self.available_in([Window(key, 1, 0)]):
            self._database.write(lambda connection: connection.execute(self._clear, {"name": key}))

    def _hitting(self, row: Any) -> Any:
        table, now = self._table, self._database.now
        values = select(row.name, row.hits, now + row.ttl).where(true())
        insert = self._database.backend.upsert(table).from_select(["key", "hits", "expires_at"], values)
        # A window whose hits were all taken back has not begun.
        over = or_(self._expired, table.c.hits == constant(0))
        return insert.on_conflict_do_update(
            index_elements=["key"],
            set_={
                "hits": case((over, insert.excluded.hits), else_=table.c.hits + insert.excluded.hits),
                "expires_at": case((over, insert.excluded.expires_at), else_=table.c.expires_at),
            },
        ).returning(table.c.key, table.c.hits, table.c.expires_at - now)
