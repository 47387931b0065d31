"""Waiting for jobs to leave the queue. All the waiters of a process share one thread and one connection."""

import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress

from sqlalchemy import Connection, event, select

from artisan_py.storage.backends.descriptors import readable
from artisan_py.storage.backends.statements import ForJobs
from artisan_py.storage.database import Database

logger = logging.getLogger("artisan_py")

_LONGEST_WAIT = 1.0
_LINGER = 2.0
"""For how long the connection is kept for the next waiter."""
_PAUSE_AFTER_ERROR = 0.1


class Endings:
    def __init__(self, database: Database) -> None:
        self._database, jobs = database, database.tables.jobs
        self._queued = ForJobs(database.backend, jobs.c.id, lambda row: select(jobs.c.id).where(row.matches))
        self._lock, self._process = threading.Lock(), os.getpid()
        self._waiters: dict[Future[None], int] = {}
        self._bell: socket.socket | None = None
        """Interrupts the thread, while there is one."""
        self._lingers_until = 0.0
        event.listen(database.engine, "engine_disposed", self._stop_lingering)

    @contextmanager
    def watching(self, job_id: int) -> Iterator[Future[None]]:
        """The future is done once it is worth looking at the job again."""
        if self._process != os.getpid():  # A forked process has neither the thread nor its waiters.
            self._lock, self._process, self._waiters, self._bell = threading.Lock(), os.getpid(), {}, None
        future = Future[None]()
        future.set_running_or_notify_cancel()
        with self._lock:
            self._waiters[future] = job_id
            if self._bell is None:
                self._bell, ear = socket.socketpair()
                self._bell.setblocking(False)
                ear.setblocking(False)
                threading.Thread(target=self._run, args=[ear], name="artisan-results", daemon=True).start()
            self._ring()
        try:
            yield future
        finally:
            with self._lock:
                self._waiters.pop(future, None)
                self._lingers_until = time.monotonic() + _LINGER

    def _ring(self) -> None:
        with suppress(BlockingIOError):
            if self._bell:
                self._bell.send(b"!")

    def _stop_lingering(self, engine: object) -> None:
        if self._process == os.getpid():
            with self._lock:
                self._lingers_until = 0.0
                self._ring()

    def _run(self, ear: socket.socket) -> None:
        with ear:
            while self._goes_on():
                try:
                    with self._database.connect() as connection:
                        self._watch(connection, ear)
                except Exception as error:
                    # The waiters look for themselves, and so learn of an outage.
                    logger.debug("Cannot watch for the ends of jobs: %s", error)
                    time.sleep(_PAUSE_AFTER_ERROR)
                    self._wake(dict(self._waiters))

    def _is_wanted(self) -> bool:
        return bool(self._waiters) or time.monotonic() < self._lingers_until

    def _goes_on(self) -> bool:
        with self._lock:
            if self._bell and not self._is_wanted():
                self._bell.close()
                self._bell = None
            return self._bell is not None

    def _watch(self, connection: Connection, ear: socket.socket) -> None:
        with ExitStack() as stack:
            stack.callback(connection.invalidate)  # It must not go back to the pool as a listener.
            listener = self._database.backend.ends_listener(connection)
            stack.callback(listener.close)
            while self._is_wanted():
                with suppress(BlockingIOError):
                    ear.recv(4096)
                waiters = dict(self._waiters)
                listener.listen_for(ids := set(waiters.values()))
                listener.before_looking()
                queued = {job_id for (job_id,) in self._queued.ask(connection, [(one,) for one in ids])()}
                self._wake({future: job_id for future, job_id in waiters.items() if job_id not in queued})
                if queued:
                    listener.wait(min(listener.patience(), _LONGEST_WAIT), ear.fileno())
                else:
                    listener.listen_for(())
                    readable([ear.fileno()], _LINGER)

    def _wake(self, waiters: dict[Future[None], int]) -> None:
        for future in waiters:
            with self._lock:
                is_waiting = self._waiters.pop(future, None) is not None
                self._lingers_until = time.monotonic() + _LINGER
            if is_waiting:
                future.set_result(None)
