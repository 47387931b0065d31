"""The loop's connection to the database, mended when it breaks."""

import logging
import random
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from artisan_py.errors import DatabaseUnavailableError
from artisan_py.storage.jobs.claim import Claims
from artisan_py.storage.jobs.next_due import Forecaster, Outlook
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.workers.register import WorkerStore
from artisan_py.worker import recovery
from artisan_py.worker.board import Board

T = TypeVar("T")

logger = logging.getLogger("artisan_py.worker")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class GaveUp(Exception):
    """The database is away, and the worker, which holds no job, has been asked to stop."""


class WorkerConnection:
    def __init__(self, store: JobStore, worker_id: int, board: Board, may_quit: Callable[[], bool]) -> None:
        self._store, self._database, self._worker_id = store, store.database, worker_id
        self._board, self._may_quit = board, may_quit
        self._forecaster = Forecaster(self._database)
        self._claims: Claims | None = None
        self._failures = 0
        self.retried = False
        """Whether the last call failed at first, perhaps after its commit."""

    def call(self, operation: Callable[..., T], *arguments: object) -> T:
        """Call `operation(claims, *arguments)` until it gets through. A failed poll is never an empty queue."""
        self.retried = False
        while True:
            try:
                result = operation(self._claims or self._connect(), *arguments)
            except Exception as error:
                self._back_off(error)
                continue
            if self._failures:
                logger.warning("The database is back.")
                self._failures = self._board.in_trouble = 0
            return result

    def outlook(self) -> Outlook:
        def look(claims: Claims) -> Outlook:
            claims.listener.before_looking()
            return self._forecaster.outlook(claims.connection, self._worker_id)

        return self.call(look)

    def expects_more(self, queues: Sequence[str]) -> bool:
        return self.call(lambda claims: self._forecaster.expects_more(claims.connection, queues))

    def close(self) -> None:
        if self._claims:
            self._claims.close()
            self._claims = None

    def _connect(self) -> Claims:
        self._claims = claims = Claims(self._store, self._worker_id)
        if self._failures:
            # A claim may have been committed whose reply never came.
            held = {reading.job_id for reading in self._board.readings()}
            WorkerStore(self._store).take_back(self._worker_id, recovery.never_started, lambda claim: claim.id in held)
        return claims

    def _back_off(self, error: Exception) -> None:
        trouble = error if isinstance(error, DatabaseUnavailableError) else self._database.translate(error)
        if trouble is None:
            raise error
        self.close()
        self.retried = True
        self._board.in_trouble = True
        if self._may_quit():
            raise GaveUp from None
        if not self._failures:
            logger.warning("%s. The worker keeps trying.", str(trouble).rstrip("."))
        time.sleep(min(_FIRST_PAUSE * 2.0 ** min(self._failures, 10), _LONGEST_PAUSE) * random.uniform(0.7, 1))
        self._failures += 1
