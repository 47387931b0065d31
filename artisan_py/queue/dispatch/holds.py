"""Jobs that cannot be stored in their owner's transaction are held: they have their ids, but wait for its decision.

A job's dispatches are held in its worker's memory, and so go if that dies. Any other owner's are also copied to the
database, and start if it dies: losing a job is worse than running one whose data is missing.
"""

import atexit
import logging
import os
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from weakref import WeakValueDictionary

from sqlalchemy import Connection
from sqlalchemy.exc import IntegrityError

from artisan_py.errors import ConfigurationError, DatabaseUnavailableError
from artisan_py.model.flows import is_catch
from artisan_py.model.guards import Guards
from artisan_py.model.parcel import Parcel
from artisan_py.orm.caller.transactions import Work
from artisan_py.storage.jobs.held import HeldJobs
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.jobs.transitions import Transitions
from artisan_py.storage.workers.liveness import LifeLocks

logger = logging.getLogger("artisan_py")

_WATCH_INTERVAL = 1.0
# How far ahead ids are guessed that cannot be reserved. Others have only an instant to use that many.
_GUESS_MARGIN = 1000


@dataclass(eq=False)
class Hold:
    parcel: Parcel
    work: Work
    goes_on: Callable[[], bool]
    """Whether the jobs start even though the transaction ended without a commit."""
    is_copied: bool
    is_decided: bool = False
    starts: bool = False


class Holds:
    def __init__(self, store: JobStore, lease: float) -> None:
        self._store, self._database, self._copies, self._lease = store, store.database, HeldJobs(store), lease
        self._parcels: WeakValueDictionary[object, Parcel] = WeakValueDictionary()
        self._open: set[Hold] = set()
        self._is_watched = False
        self._lock, self._process, self._last_guess = threading.Lock(), 0, 0

    def find(self, key: int | str) -> Parcel | None:
        """The parcel that this process holds, by its first job's id or by the batch that it creates."""
        parcel = self._parcels.get(key)
        return parcel if parcel and parcel.is_held else None

    def reserve(self, parcel: Parcel, owner: object, *, copy: bool = False) -> list[int | None]:
        """Give the parcel its ids. Returns them, with None for a job that looks like a duplicate so far."""
        owner_id = self._owner_id() if copy else 0

        def reserve(connection: Connection) -> list[int | None]:
            parcel.ids, parcel.dispatched_at = self._database.backend.reserve_ids(connection, _rows(parcel) or 1)
            if copy:
                self._copies.keep(connection, parcel, owner_id, self._lease)
            return self._register(connection, parcel, owner)

        needs_transaction = copy or self._database.backend.has_one_writer
        return (self._database.write if needs_transaction else self._database.read)(reserve)

    def guess(self, parcel: Parcel, owner: object) -> list[int | None]:
        """`reserve` for a caller that holds the write lock, and whose rollback would undo a reservation."""

        def guess(connection: Connection) -> list[int | None]:
            [last], parcel.dispatched_at = self._database.backend.reserve_ids(connection, 0)
            first = max(last + _GUESS_MARGIN, self._last_guess) + 1
            parcel.ids = range(first, first + (_rows(parcel) or 1))
            self._last_guess = parcel.ids[-1]
            return self._register(connection, parcel, owner)

        return self._database.read(guess)

    def until_the_end(self, hold: Hold, depth: int = 0) -> None:
        """Start the jobs when the transaction commits, unless the savepoint at `depth` was rolled back."""
        commit = partial(self.decide, hold, True)
        hold.work.when_committed.append((depth, commit))
        hold.work.when_ended.append(lambda: self.decide(hold, hold.goes_on()))
        if hold.is_copied:
            with self._lock:
                self._open.add(hold)
                if not self._is_watched:
                    self._is_watched = True
                    threading.Thread(target=self._watch, name="artisan-holds", daemon=True).start()

    def decide(self, hold: Hold, starts: bool) -> None:
        """Only the first decision counts. It never raises for an outage: the owner's own commit has worked."""
        with self._lock:
            if hold.is_decided:
                return
            hold.is_decided, hold.starts = True, starts
        try:
            self._carry_out(hold)
        except DatabaseUnavailableError as error:
            if not hold.is_copied:
                raise
            logger.warning("%s The jobs that waited for a transaction's end are queued once it is back.", error)

    def _carry_out(self, hold: Hold) -> None:
        def finish(parcel: Parcel, transitions: Transitions) -> None:
            if (not hold.is_copied or self._copies.take(transitions.connection, parcel.ids[0])) and hold.starts:
                transitions.submit([parcel])

        hold.parcel.is_held = False
        if hold.is_copied:
            self._store.change(partial(finish, hold.parcel))
            self._open.discard(hold)
        elif hold.starts:
            try:
                self._store.change(partial(finish, hold.parcel))
            except (IntegrityError, self._database.engine.dialect.loaded_dbapi.IntegrityError):
                self._store.change(partial(finish, replace(hold.parcel, ids=())))  # A guessed id has been taken.

    def _register(self, connection: Connection, parcel: Parcel, owner: object) -> list[int | None]:
        parcel.is_held = True
        self._parcels[parcel.batch_id if parcel.batch_options else parcel.ids[0]] = parcel
        found, ids = list[int | None](), iter(parcel.ids)
        for chunk in parcel.chunks:
            guards = () if parcel.is_flow else enumerate(Guards.load(job.guards).unique for job in chunk)
            uniques = {at: unique for at, unique in guards if unique}
            duplicates = self._store.uniqueness.duplicates(connection, uniques) if uniques else set()
            for at, unique in uniques.items():
                twin = self._parcels.get((id(owner), unique.number))
                duplicates |= {at} if twin and twin.is_held and not twin.is_cancelled else set()
                self._parcels[id(owner), unique.number] = parcel
            jobs = zip(enumerate(chunk), ids, strict=False)
            found += [None if at in duplicates else job_id for (at, job), job_id in jobs if not is_catch(job)]
        return found

    def _owner_id(self) -> int:
        """Under which this process proves that it lives: by a lock file on its host, and by a lease to others."""
        with self._lock:
            if self._process != os.getpid():
                self._process, self._id = os.getpid(), secrets.randbits(52) + 1
                self._open, self._is_watched = set(), False
                locks = LifeLocks(self._database)
                try:
                    self._life = locks.hold(self._id)
                except ConfigurationError:
                    if not self._database.backend.spans_hosts:
                        raise
                atexit.register(self._leave, locks, self._id, self._process)
            return self._id

    def _leave(self, locks: LifeLocks, owner_id: int, process: int) -> None:
        if process == os.getpid() and not self._open:
            locks.remove(owner_id)

    def _watch(self) -> None:
        """Keeps the lease, and sees to the holds whose transaction was dropped, or whose decision met an outage."""
        unfinished: set[Hold] = set()
        while True:
            time.sleep(min(_WATCH_INTERVAL, self._lease / 5))
            with self._lock:
                holds = list(self._open)
                if not holds:
                    self._is_watched = False
                    return
            try:
                for hold in holds:
                    if hold in unfinished:
                        self._carry_out(hold)
                    elif hold.work.open and hold.work.connection() is None:
                        self.decide(hold, hold.goes_on())
                if self._database.backend.spans_hosts:
                    self._copies.renew(self._id, self._lease)
            except DatabaseUnavailableError:
                pass
            except Exception:
                logger.exception("Held jobs could not be seen to, which will be tried again.")
            unfinished = {hold for hold in holds if hold.is_decided}


def _rows(parcel: Parcel) -> int:
    return sum(map(len, parcel.chunks))
