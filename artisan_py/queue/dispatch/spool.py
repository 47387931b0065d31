"""Holds any number of prepared jobs in bounded memory."""

import itertools
import marshal
import tempfile
from collections.abc import Iterable, Iterator
from typing import Self

from artisan_py.model.job import NewJob

_CHUNK = 500
_IN_MEMORY = 16 << 20


class Spool:
    """Reads the caller's iterable to its end before a transaction begins.

    So the iterable may itself use the database, a refused job leaves nothing behind, and SQLite's write lock is not
    held while the caller's code runs.
    """

    def __init__(self, jobs: Iterable[NewJob]) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115  (closed on leaving the block)
        self._sizes: list[int] = []
        self.count = 0
        remaining = iter(jobs)
        try:
            while chunk := list(map(tuple, itertools.islice(remaining, _CHUNK))):
                self._sizes.append(self._file.write(marshal.dumps(chunk)))
                self.count += len(chunk)
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[NewJob]:
        self._file.seek(0)
        for size in self._sizes:
            yield from map(NewJob._make, marshal.loads(self._file.read(size)))
