"""Holds any number of prepared jobs in bounded memory."""

import marshal
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Self

from artisan_py.model.job import NewJob

_MOST_JOBS, _MOST_BYTES = 1000, 1 << 20
_IN_MEMORY = 16 << 20


class Spool:
    """Reads the caller's iterable to its end before a transaction begins, and gives it back a chunk at a time.

    So the iterable may itself use the database, a refused job leaves nothing behind, and no lock is held while the
    caller's code runs.
    """

    _file: IO[bytes] | None = None

    def __init__(self, jobs: Iterable[NewJob]) -> None:
        self._sizes: list[int] = []
        self._last: list[NewJob] = []
        size = 0
        try:
            for job in jobs:
                if len(self._last) >= _MOST_JOBS or size >= _MOST_BYTES:
                    self._file = self._file or tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
                    self._sizes.append(self._file.write(marshal.dumps(list(map(tuple, self._last)))))
                    self._last, size = [], 0
                self._last.append(job)
                size += len(job.payload) + len(job.context or "")
        except BaseException:
            self.__exit__()
            raise
        self.only = self._last[0] if len(self._last) == 1 and not self._sizes else None
        """The job, if there is just one."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def __iter__(self) -> Iterator[list[NewJob]]:
        if self._file:
            self._file.seek(0)
            for size in self._sizes:
                yield list(map(NewJob._make, marshal.loads(self._file.read(size))))
        yield self._last
