"""The `cache` table."""

import re
from functools import partial

from sqlalchemy import Connection, bindparam, case, delete, null, or_, select, update

from artisan_py.storage.cache.expiry import ExpiringRows
from artisan_py.storage.database import Database

COUNTER_RANGE = range(-(2**63), 2**63)
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,19}")


class DatabaseValues(ExpiringRows):
    def __init__(self, database: Database) -> None:
        table = database.tables.cache
        super().__init__(database, table)
        live = or_(table.c.expires_at.is_(None), ~self._expired)
        insert = self._upsert.values(value=bindparam("text"))
        upsert = partial(insert.on_conflict_do_update, index_elements=["key"])
        replace = {"value": insert.excluded.value, "expires_at": insert.excluded.expires_at}
        restart_if_expired = {
            "value": case((self._expired, insert.excluded.value), else_=table.c.value),
            "expires_at": case((self._expired, null()), else_=table.c.expires_at),
        }
        self._get = select(table.c.value).where(self._this, live)
        self._has = select(table.c.key).where(self._this, live)
        self._put = upsert(set_=replace)
        self._add = upsert(set_=replace, where=self._expired).returning(table.c.key)
        self._pull = delete(table).where(self._this, live).returning(table.c.value)
        self._forget = delete(table).where(self._this, live)
        self._lock_counter = upsert(set_=restart_if_expired).returning(table.c.value)
        self._set_counter = update(table).where(self._this).values(value=bindparam("text"))

    def get(self, key: str) -> str | None:
        text: str | None = self._database.read(lambda connection: connection.scalar(self._get, {"name": key}))
        return text

    def has(self, key: str) -> bool:
        return self._database.read(lambda connection: connection.scalar(self._has, {"name": key})) is not None

    def put(self, key: str, text: str, ttl: float | None) -> None:
        self._write(lambda connection: connection.execute(self._put, {"name": key, "text": text, "ttl": ttl}))

    def add(self, key: str, text: str, ttl: float | None) -> bool:
        row = {"name": key, "text": text, "ttl": ttl}
        return self._write(lambda connection: connection.scalar(self._add, row)) is not None

    def pull(self, key: str) -> str | None:
        text: str | None = self._database.write(lambda connection: connection.scalar(self._pull, {"name": key}))
        return text

    def forget(self, key: str) -> bool:
        return self._database.write(lambda connection: connection.execute(self._forget, {"name": key}).rowcount) > 0

    def increment(self, key: str, by: int) -> int | None:
        # Adding in SQL would turn text into 0 on SQLite, and a 64-bit overflow into a float.
        def add_under_row_lock(connection: Connection) -> int | None:
            text = connection.scalar(self._lock_counter, {"name": key, "text": "0", "ttl": None})
            if not _WHOLE_NUMBER.fullmatch(text) or (total := int(text) + by) not in COUNTER_RANGE:
                return None
            connection.execute(self._set_counter, {"name": key, "text": str(total)})
            return total

        return self._write(add_under_row_lock)
