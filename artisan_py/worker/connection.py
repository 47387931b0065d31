"""The loop's connection to the database, mended when it breaks."""

import logging
import random
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from artisan_py.errors import DatabaseUnavailableError
from artisan_py.model.job import Queued
from artisan_py.model.outcome import Settlement
from artisan_py.payload import display_name
from artisan_py.queue.manager import QueueManager
from artisan_py.storage.jobs.claim import Claims, Turn
from artisan_py.storage.jobs.next_due import Forecaster, Outlook
from artisan_py.storage.workers.register import WorkerStore
from artisan_py.worker import recovery
from artisan_py.worker.board import Board

T = TypeVar("T")

logger = logging.getLogger("artisan_py.worker")

REMINDER_INTERVAL = 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class GaveUp(Exception):
    """The database is away, and the worker, which holds no job, has been asked to stop."""


class SettledApart(NamedTuple):
    stored: dict[int, Settlement]
    """By job. The others were refused."""
    queued: list[Queued]


class WorkerConnection:
    def __init__(self, queue: QueueManager, worker_id: int, board: Board, may_quit: Callable[[], bool]) -> None:
        self._queue, self._store, self._database = queue, queue.store, queue.store.database
        self._worker_id, self._board, self._may_quit = worker_id, board, may_quit
        self._forecaster = Forecaster(self._database)
        self._claims: Claims | None = None
        self._may_have_strays = False
        self._failures, self._logged_at = 0, 0.0
        self._refused: dict[int, float] = {}
        """The jobs whose outcomes the database will not take, and when that was last logged."""

    def call(self, operation: Callable[..., T], *arguments: object) -> T:
        """Call `operation(claims, *arguments)` until it gets through. A failed poll is never an empty queue."""
        while True:
            try:
                result = operation(self._claims or self._connect(), *arguments)
            except Exception as error:
                self._back_off(error)
                continue
            if self._failures:
                logger.warning("The database is back.")
                self._board.outage_seen_at = time.monotonic()  # A job may have begun since the last try that failed.
                self._failures, self._board.in_trouble = 0, bool(self._refused)
                self._queue.sessions.source.close()  # Its idle connections may lead to a server that only reads.
            return result

    def turn(
        self, settlements: Sequence[Settlement], queues: Sequence[str], room: int, meanwhile: Callable[[], None]
    ) -> Turn | SettledApart:
        """If it fails, nothing is claimed, and each outcome gets a transaction of its own."""
        if not settlements:
            return self.call(Claims.turn, (), queues, room, meanwhile)
        if not self._refused or self._refused.keys().isdisjoint(one.claim.id for one in settlements):
            try:
                return (self._claims or self._connect()).turn(settlements, queues, room, meanwhile)
            except Exception as error:
                self.close()
                if self._trouble(error):
                    self._back_off(error)
        apart = SettledApart({}, [])
        self.call(Claims.probe)
        for settlement in settlements:
            self._settle_alone(settlement, apart)
        self._board.in_trouble = bool(self._refused)
        return apart

    def outlook(self) -> Outlook:
        def look(claims: Claims) -> Outlook:
            claims.listener.before_looking()
            return self._forecaster.outlook(claims.connection, self._worker_id)

        return self.call(look)

    def expects_more(self, queues: Sequence[str]) -> bool:
        return self.call(lambda claims: self._forecaster.expects_more(claims.connection, queues))

    def close(self) -> None:
        self._may_have_strays = True
        if self._claims:
            self._claims.close()
            self._claims = None

    def take_back_strays(self) -> None:
        """A claim may have been committed whose reply never came."""
        held = {reading.job_id for reading in self._board.readings()}
        WorkerStore(self._store).take_back(self._worker_id, recovery.never_started, lambda claim: claim.id in held)

    def _settle_alone(self, settlement: Settlement, apart: SettledApart) -> None:
        claim, error = settlement.claim, self._try_to_store(settlement, apart)
        if error is None:
            return
        # A timeout, a lock or a full disk may pass, and is no reason to fail a job.
        for lesser in () if self._trouble(error) else recovery.lesser_outcomes(settlement, error):
            if (again := self._try_to_store(lesser, apart)) is None:
                return
            if self._trouble(again):
                break
        self.call(Claims.probe)
        if time.monotonic() > self._refused.setdefault(claim.id, -REMINDER_INTERVAL) + REMINDER_INTERVAL:
            self._refused[claim.id] = time.monotonic()
            message = "The outcome of %s (job %s) cannot be stored: %s. The worker keeps trying."
            logger.error(message, display_name(claim.name), claim.id, _one_line(error))

    def _try_to_store(self, settlement: Settlement, apart: SettledApart) -> Exception | None:
        try:
            turn = (self._claims or self._connect()).turn([settlement], [], 0)
        except Exception as error:
            self.close()
            return error
        apart.stored[settlement.claim.id] = settlement
        apart.queued.extend(turn.queued)
        self._refused.pop(settlement.claim.id, None)
        return None

    def _connect(self) -> Claims:
        self._claims = claims = Claims(self._store, self._worker_id)
        if self._may_have_strays:
            self.take_back_strays()
        return claims

    def _trouble(self, error: Exception) -> Exception | None:
        return error if isinstance(error, DatabaseUnavailableError) else self._database.translate(error)

    def _back_off(self, error: Exception) -> None:
        trouble = self._trouble(error)
        if trouble is None and not self._database.is_drivers(error):
            raise error
        self.close()
        now = self._board.outage_seen_at = time.monotonic()
        self._board.in_trouble = True
        if self._may_quit():
            raise GaveUp from None
        if not self._failures or now > self._logged_at + REMINDER_INTERVAL:
            self._logged_at = now
            cause = _one_line(trouble) if trouble else f"The database refuses a statement: {_one_line(error)}"
            logger.warning("%s. The worker keeps trying.", cause)
        time.sleep(min(_FIRST_PAUSE * 2.0 ** min(self._failures, 10), _LONGEST_PAUSE) * random.uniform(0.7, 1))
        self._failures += 1


def _one_line(error: Exception) -> str:
    return " ".join(str(getattr(error, "orig", None) or error).split()).rstrip(".")
