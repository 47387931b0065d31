"""A job's one session, which commits together with the job's outcome and only while the job is its worker's."""

import logging
import math
from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from sqlalchemy import Connection, event
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.orm import Session

from artisan_py.errors import ClaimLostError, DatabaseBusyError, StepError
from artisan_py.model.job import Claim
from artisan_py.model.outcome import Settlement
from artisan_py.model.parcel import Parcel
from artisan_py.model.scope import JobScope
from artisan_py.orm import internals, roles, write_lock
from artisan_py.orm.caller import tracking
from artisan_py.orm.caller.transactions import Work, run_plainly, work_of
from artisan_py.payload import display_name
from artisan_py.storage.backends import urls
from artisan_py.storage.backends.sqlite.write_lock import break_write_lock
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.jobs.transitions import Transitions

logger = logging.getLogger("artisan_py")

_GUARD = "artisan_guard"
_CONFLICTS = ("40001", "40P01")  # A serialization failure; a deadlock.


class CommitGuard:
    """Each commit of a job's session checks that the job is still its worker's, and starts what it has dispatched."""

    _step: Callable[[Transitions], None] | None = None
    has_committed = False
    """Whether a commit has had writes or dispatches in it. Steps reset it."""

    def __init__(self, session: Session, store: JobStore, claim: Claim | None, scope: JobScope) -> None:
        """A job that runs in its dispatcher has no `claim`."""
        self._session, self._store, self._claim, self._scope = session, store, claim, scope
        self._outcome: Settlement | None = None
        self._stored: Transitions | None = None
        self._last: tracking.SessionWork | None = None
        self.is_active, self.is_broken_off = True, False
        session.info[_GUARD] = self
        # On the instance, so that it follows the application's own hooks, which must still see what is unflushed.
        internals.listen_before_commit(session, self._before_commit)

    @staticmethod
    def of(session: Session | None) -> "CommitGuard | None":
        return session.info.get(_GUARD) if session else None

    def commit_step(self, record: Callable[[Transitions], None]) -> bool:
        """Says whether `record` and the job's children went with its writes. If not, they are left to the caller."""
        self._step = record
        try:
            self._session.commit()
            return self._step is None
        finally:
            self._step = None

    def commit_with(self, settlement: Settlement) -> Transitions | None:
        """Commit the job's writes. If they are in the queue's database, the outcome is stored with them."""
        self._outcome = settlement
        commit_keeping_values(self._session)
        return self._stored

    def had_nothing_to_commit(self) -> bool:
        """Ask once `commit_with` has failed."""
        last = self._last
        return last is not None and not any(
            work.seen_to_write or work.may_have_written or work.when_committed for work in last.works
        )

    def _before_commit(self, session: Session) -> None:
        if not self.is_active or session.in_nested_transaction():
            return
        if self.is_broken_off:
            raise ClaimLostError("The job overran or was cancelled, so its writes are rolled back.")
        session.flush()
        self._last = tracking.session_work.get(session) if self._outcome else None
        written = [connection for work in tracking.works_of(session) if (connection := _if_written(work))]
        if written or self._scope.held:
            if self._scope.open_step:
                raise StepError(
                    f"The step [{self._scope.open_step}] commits the job's session, which would part its writes from "
                    "its result. A step commits by itself: use `flush()`, or make two steps."
                )
            self.has_committed = True
        queue = self._store.database.identity
        connection = next((one for one in written if urls.identity(one.engine) == queue), None)
        with roles.as_the_queue(connection, self._store.database) if connection else nullcontext():
            self._store_beside(written, connection)

    def _store_beside(self, written: list[Connection], connection: Connection | None) -> None:
        """`connection` is the one among them that is on the queue's database."""
        if self._outcome and connection:
            self._stored = self._settle(connection, self._outcome)
        elif self._step and connection:
            self._step(transitions := Transitions(self._store, connection))  # It checks the claim itself.
            callbacks = work_of(connection).when_committed
            callbacks[:0] = [(0, partial(setattr, self, "_step", None))]
            callbacks += [(0, transitions.wake_workers), (0, transitions.announce)]
        elif written:
            self._confirm(connection) if connection else self._store.database.read(self._confirm)
        if self._outcome:
            self.is_active = False
        elif self._scope.held and (connection or not self._step):
            self._start_children(connection, dict.fromkeys(self._scope.held))

    def _start_children(self, connection: Connection | None, parcels: Collection[Parcel]) -> None:
        """At a checkpoint: with its writes, or else right after them."""

        def forget() -> None:
            if held := self._scope.held:
                held[:] = [parcel for parcel in held if parcel not in parcels]

        def submit(transitions: Transitions) -> None:
            self._confirm(transitions.connection)
            transitions.submit([parcel for parcel in self._scope.held or () if parcel in parcels])

        def after_commit(session: Session) -> None:
            self._store.change(submit)
            forget()

        if connection is None:
            event.listen(self._session, "after_commit", after_commit, once=True)
        else:
            submit(transitions := Transitions(self._store, connection))
            callbacks = work_of(connection).when_committed
            callbacks += [(0, forget), (0, transitions.wake_workers), (0, transitions.announce)]

    def _settle(self, connection: Connection, settlement: Settlement) -> Transitions:
        transitions = Transitions(self._store, connection)
        if self._claim is None:
            transitions.submit(settlement.children)
            return transitions
        try:
            stored = transitions.settle([settlement], self._scope.worker_id)()
        except DBAPIError as error:
            code = getattr(error.orig, "sqlstate", None) or getattr(error.orig, "pgcode", None)
            if code in _CONFLICTS or (isinstance(error, OperationalError) and not error.connection_invalidated):
                raise DatabaseBusyError(f"The outcome could not be stored: {error.orig}") from None
            raise
        if not stored:
            raise _claim_lost()
        return transitions

    def _confirm(self, connection: Connection) -> None:
        if self._claim and not self._store.settler.confirm(connection, [self._claim], self._scope.worker_id):
            raise _claim_lost()


def commit_keeping_values(session: Session) -> None:
    """For the commits that are ours. A job's own checkpoint expires its models, so that it sees others' changes."""
    expires, session.expire_on_commit = session.expire_on_commit, False
    try:
        session.commit()
    finally:
        session.expire_on_commit = expires


def _if_written(work: Work) -> Connection | None:
    """Or locked, or awaited by an event: the locks must last until the outcome is stored, and the event follow it."""
    connection = work.live_connection()
    if connection is None or work.when_committed or work.has_writes(ask=False) or write_lock.is_held_by(work):
        return connection
    if connection.dialect.name == "postgresql":
        # A SELECT can write too, through a function. A transaction that a failed read has aborted wrote nothing.
        with suppress(DBAPIError):
            return connection if run_plainly(connection, "SELECT txid_current_if_assigned()").scalar() else None
    return None


def write_lock_of(session: Session | None) -> Work | None:
    """The transaction in which the session holds SQLite's write lock. Any thread may ask."""
    return next((work for work in tracking.works_of(session) if work.open and work.locked_at < math.inf), None)


def break_off(session: Session | None) -> bool:
    """Take SQLite's write lock from a job that is stuck in another thread. Says whether it was taken."""
    if session and (work := write_lock_of(session)) and (connection := work.connection()):
        if guard := session.info.get(_GUARD):
            guard.is_broken_off = True
        if break_write_lock(connection):
            write_lock.give_turn_back(work)
            return True
    return False


def _claim_lost() -> ClaimLostError:
    return ClaimLostError("The job was taken over, cancelled or cleared, so its writes are rolled back.")


def roll_back_leftovers(job_name: str, own: Session | None = None) -> None:
    """End the transactions that a job left open beside its own. Their locks would block its settling."""
    for record in tracking.own_records():
        works = [record] if isinstance(record, Work) else record.works
        holder: Any = record.session() if record.session else isinstance(record, Work) and record.connection()
        is_own = own is not None and (holder is own or any(tracking.session_of(work) is own for work in works))
        if not holder or is_own or not record.open:
            continue
        if any(work.has_writes(ask=False) for work in works):
            logger.warning(
                "%s left a session of its own with uncommitted writes. They are rolled back.", display_name(job_name)
            )
        with suppress(Exception):
            holder.rollback()
