"""How much one statement may touch, however many jobs there are."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from sqlalchemy import Column, ColumnElement, delete, select

from artisan_py.storage.database import Database

T = TypeVar("T")

ROWS = 500
BYTES = 1 << 20


def of(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + ROWS] for start in range(0, len(items), ROWS))


def fitting(sized: Iterable[Any], most: int) -> list[Any]:
    """Of (key, size) pairs, the first keys whose sizes fill `most`. One that is larger by itself is taken too."""
    keys = []
    for key, size in sized:
        keys.append(key)
        if (most := most - size) <= 0:
            break
    return keys


def delete_all(database: Database, key: Column[Any], *conditions: ColumnElement[bool]) -> None:
    """In short transactions, and in none if there is nothing to delete."""
    found = select(key).where(*conditions)
    deleting = delete(key.table).where(database.backend.among(key, found.limit(ROWS)))
    while database.read(lambda connection: connection.scalar(found.limit(1))):
        database.write(lambda connection: connection.execute(deleting))
