"""Holds any number of prepared jobs in bounded memory."""

import marshal
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

from artisan_py.model.job import NewJob
from artisan_py.model.parcel import in_chunks

_IN_MEMORY = 16 << 20


class Spool:
    """Reads the caller's iterable to its end before a transaction begins, and gives it back a chunk at a time.

    So the iterable may itself use the database, a refused job leaves nothing behind, and no lock is held while the
    caller's code runs.
    """

    _file: IO[bytes] | None = None

    def __init__(self, jobs: Iterable[NewJob]) -> None:
        self._sizes: list[int] = []
        chunks = in_chunks(jobs)
        self._last = next(chunks)
        for chunk in chunks:
            self._file = self._file or tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
            self._sizes.append(self._file.write(marshal.dumps(list(map(tuple, self._last)))))
            self._last = chunk

    def __del__(self) -> None:
        # Not a block's end: held jobs are read long after their dispatch.
        if self._file:
            self._file.close()

    def __iter__(self) -> Iterator[list[NewJob]]:
        if self._file:
            self._file.seek(0)
            for size in self._sizes:
                yield list(map(NewJob._make, marshal.loads(self._file.read(size))))
        yield self._last
