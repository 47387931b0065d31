"""The `cache` table."""

from functools import partial
from typing import Any

from sqlalchemy import (
    BigInteger,
    Connection,
    Numeric,
    Text,
    bindparam,
    case,
    cast,
    delete,
    false,
    func,
    null,
    or_,
    select,
)

from artisan_py.storage.backends.statements import Prepared
from artisan_py.storage.cache.expiry import ExpiringRows
from artisan_py.storage.database import Database
from artisan_py.storage.group_commit import GroupCommit

COUNTER_RANGE = range(-(2**63), 2**63)


class DatabaseValues(ExpiringRows):
    def __init__(self, database: Database) -> None:
        table = database.tables.cache
        super().__init__(database, table)
        self._group = GroupCommit(database)
        live = or_(table.c.expires_at.is_(None), ~self._expired)
        insert = self._upsert.values(value=bindparam("text"))
        upsert = partial(insert.on_conflict_do_update, index_elements=["key"])
        replace = {"value": insert.excluded.value, "expires_at": insert.excluded.expires_at}
        row = "name", "text", "ttl"
        self._get = Prepared(select(table.c.value).where(self._this, live), "name")
        self._has = Prepared(select(table.c.key).where(self._this, live), "name")
        self._put = Prepared(upsert(set_=replace), *row)
        self._add = Prepared(upsert(set_=replace, where=self._expired).returning(table.c.key), *row)
        self._pull = Prepared(delete(table).where(self._this, live).returning(table.c.value), "name")
        self._forget = Prepared(delete(table).where(self._this, live).returning(table.c.key), "name")

        count, step = cast(table.c.value, BigInteger), cast(insert.excluded.value, BigInteger)
        least, most = (bindparam(name, type_=BigInteger) for name in ("least", "most"))
        # In this order, since Postgres raises where a cast fails. SQLite would count text as 0, and round an overflow.
        can_be_counted = case(
            (func.ltrim(table.c.value, "-0123456789") != "", false()),
            (~cast(table.c.value, Numeric).between(least, most), false()),
            else_=cast(count, Text) == table.c.value,
        )
        counted = {
            "value": case((self._expired, insert.excluded.value), else_=cast(count + step, Text)),
            "expires_at": case((self._expired, null()), else_=table.c.expires_at),
        }
        increment = upsert(set_=counted, where=or_(self._expired, can_be_counted)).returning(table.c.value)
        self._increment = Prepared(increment, *row, "least", "most")

    def get(self, key: str) -> str | None:
        return _only(self._database.read(lambda connection: self._get.ask(connection, key)()))

    def has(self, key: str) -> bool:
        return bool(self._database.read(lambda connection: self._has.ask(connection, key)()))

    def put(self, key: str, text: str, ttl: float | None) -> None:
        self._change(self._put, key, text, ttl)

    def add(self, key: str, text: str, ttl: float | None) -> bool:
        return self._change(self._add, key, text, ttl) is not None

    def pull(self, key: str) -> str | None:
        return self._change(self._pull, key)

    def forget(self, key: str) -> bool:
        return self._change(self._forget, key) is not None

    def increment(self, key: str, by: int) -> int | None:
        least, most = COUNTER_RANGE[0] - min(by, 0), COUNTER_RANGE[-1] - max(by, 0)
        total = self._change(self._increment, key, str(by), None, least, most)
        return None if total is None else int(total)

    def _change(self, statement: Prepared, key: str, *values: object) -> str | None:
        def change(connection: Connection) -> str | None:
            return _only(statement.ask(connection, key, *values)())

        return self._write_and_prune(change) if self._is_time_to_prune() else self._group.write(key, change)


def _only(rows: list[Any]) -> str | None:
    return rows[0][0] if rows else None
