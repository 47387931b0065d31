"""The `cache_locks` table."""

from sqlalchemy import Text, bindparam, delete, or_

from artisan_py.storage.cache.expiry import ExpiringRows
from artisan_py.storage.database import Database


class DatabaseLocks(ExpiringRows):
    def __init__(self, database: Database) -> None:
        table = database.tables.cache_locks
        super().__init__(database, table)
        insert = self._upsert.values(owner=bindparam("token"))
        self._acquire = insert.on_conflict_do_update(
            index_elements=["key"],
            set_={"owner": insert.excluded.owner, "expires_at": insert.excluded.expires_at},
            where=or_(self._expired, table.c.owner == bindparam("replacing", type_=Text)),
        ).returning(table.c.key)
        self._release = delete(table).where(self._this, table.c.owner == bindparam("token"), ~self._expired)

    def acquire(self, key: str, owner: str, seconds: float, replacing: str) -> bool:
        row = {"name": key, "token": owner, "ttl": seconds, "replacing": replacing}
        return self._write(lambda connection: connection.scalar(self._acquire, row)) is not None

    def release(self, key: str, owner: str) -> bool:
        row = {"name": key, "token": owner}
        return self._database.write(lambda connection: connection.execute(self._release, row).rowcount) > 0
