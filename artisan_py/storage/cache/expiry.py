"""What cached values, locks and rate limits have in common: a key, an expiry, and pruning."""

import os
import random
from collections.abc import Callable
from typing import TypeVar

from sqlalchemy import Connection, Double, Table, bindparam, delete, select

from artisan_py.storage.database import Database

T = TypeVar("T")

_PRUNE_BATCH = 1000
_PRUNE_CHANCE = 0.01
# Chance, not a count, so that processes which write once prune too; our own, so that no seed is disturbed.
_dice = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_dice.seed)


class ExpiringRows:
    def __init__(self, database: Database, table: Table) -> None:
        self._database = database
        self._table = table
        self._expired = table.c.expires_at <= database.now
        self._this = table.c.key == bindparam("name")
        self._upsert = database.backend.upsert(table).values(
            key=bindparam("name"), expires_at=database.now + bindparam("ttl", type_=Double)
        )
        # Never waiting for a row keeps pruning out of any deadlock with a writer of several.
        batch = select(table.c.key).where(self._expired).limit(_PRUNE_BATCH).with_for_update(skip_locked=True)
        self._pruning = delete(table).where(table.c.key.in_(batch))

    def flush(self) -> None:
        self._database.write(lambda connection: connection.execute(delete(self._table)))

    def prune(self) -> int:
        """Delete the expired rows, in short transactions, and count them."""
        any_expired = select(self._table.c.key).where(self._expired).limit(1)
        if self._database.read(lambda connection: connection.scalar(any_expired)) is None:
            return 0
        total = 0
        while (count := self._database.write(self._prune_batch)) == _PRUNE_BATCH:
            total += count
        return total + count

    def _write(self, operation: Callable[[Connection], T]) -> T:
        """For writes that may add a row. Now and then they prune, which bounds the table without a worker."""
        return self._write_and_prune(operation) if self._is_time_to_prune() else self._database.write(operation)

    def _is_time_to_prune(self) -> bool:
        return _dice.random() < _PRUNE_CHANCE

    def _write_and_prune(self, operation: Callable[[Connection], T]) -> T:
        def write_and_prune(connection: Connection) -> T:
            result = operation(connection)
            self._prune_batch(connection)
            return result

        return self._database.write(write_and_prune)

    def _prune_batch(self, connection: Connection) -> int:
        return connection.execute(self._pruning).rowcount
