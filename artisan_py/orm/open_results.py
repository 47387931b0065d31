"""A result that is still being read holds a snapshot in SQLite, which cannot write once anyone else has committed."""

from collections import deque
from typing import Any


class OpenResult:
    """Stands for a cursor, whose remaining rows can be moved to memory so that it lets go of its snapshot."""

    is_open = True
    _rows: Any = ()

    def __init__(self, cursor: Any) -> None:
        self._cursor = cursor

    @property
    def description(self) -> Any:
        return self._cursor.description

    def let_go(self) -> None:
        if self.is_open:
            self._rows, self.is_open = deque(self._cursor.fetchall()), False

    def fetchone(self) -> Any:
        return self._rows.popleft() if self._rows else self._cursor.fetchone()

    def fetchmany(self, size: int | None = None) -> Any:
        size = size or self._cursor.arraysize
        return self._buffered(size) or self._cursor.fetchmany(size)

    def fetchall(self) -> Any:
        return self._buffered(len(self._rows)) if self._rows else self._cursor.fetchall()

    def close(self) -> None:
        self.is_open = False
        self._cursor.close()

    def __iter__(self) -> Any:
        return iter(self.fetchone, None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)

    def _buffered(self, size: int) -> list[Any]:
        return [self._rows.popleft() for _ in range(min(size, len(self._rows)))]
