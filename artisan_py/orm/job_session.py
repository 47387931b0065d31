"""A job's one session, which commits together with the job's outcome and only while the job is its worker's."""

import logging
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, event, func, select
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.orm import Session

from artisan_py import bridge
from artisan_py.errors import ClaimLostError, DatabaseBusyError
from artisan_py.model.job import Claim
from artisan_py.model.outcome import Settlement
from artisan_py.model.scope import job_scope
from artisan_py.orm import joining, tracking
from artisan_py.orm.transactions import Work
from artisan_py.payload import display_name
from artisan_py.storage.backends import urls
from artisan_py.storage.backends.sqlite.write_lock import break_write_lock
from artisan_py.storage.database import Database
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.jobs.transitions import Transitions

logger = logging.getLogger("artisan_py")

_GUARD = "artisan_claim_guard"
_CONFLICTS = ("40001", "40P01")  # A serialization failure; a deadlock.


class ClaimGuard:
    def __init__(self, session: Session, store: JobStore, claim: Claim, worker_id: int) -> None:
        self._session, self._store, self._claim, self._worker_id = session, store, claim, worker_id
        self._database = store.database
        session.info[_GUARD] = self
        self._outcome: Settlement | None = None
        self._stored: Transitions | None = None
        self._last: tracking.SessionWork | None = None
        self.is_broken_off = False
        # On the instance, so that it follows the application's own hooks, which must still see what is unflushed.
        event.listen(session, "before_commit", self._before_commit, insert=True)

    def commit_with(self, settlement: Settlement) -> Transitions | None:
        """Commit the job's writes. If they are in the queue's database, the outcome is stored with them."""
        self._outcome = settlement
        commit_keeping_values(self._session)
        return self._stored

    def had_nothing_to_commit(self) -> bool:
        """Ask once `commit_with` has failed."""
        return self._last is not None and not any(work.writer or work.when_committed for work in self._last.works)

    def keeps_snapshot(self) -> bool:
        """Whether the job's outcome may be stored by a transaction that cannot see what commits from now on."""
        record = tracking.session_work.get(self._session)
        begun = [c for work in (record.works if record else ()) if work.open and (c := work.connection())]
        connection = self._on_queue(begun) if not self._database.backend.has_one_writer else None
        return connection is not None and _keeps_snapshot(connection, self._database)

    def remove(self) -> None:
        self._session.info.pop(_GUARD, None)

    def _before_commit(self, session: Session) -> None:
        if _GUARD not in session.info or session.in_nested_transaction():
            return
        if self.is_broken_off:
            raise ClaimLostError("The job overran or was cancelled, so its writes are rolled back.")
        session.flush()
        self._last = tracking.session_work.get(session) if self._outcome else None
        written = self._written()
        connection = self._on_queue(written)
        if self._outcome and connection:
            self._stored = self._settle(connection, self._outcome)
        elif written:
            self._confirm(connection)
        if self._outcome:
            self.remove()

    def _settle(self, connection: Connection, settlement: Settlement) -> Transitions:
        transitions = Transitions(self._store, connection)
        try:
            stored = transitions.settle([settlement], self._worker_id)()
        except DBAPIError as error:
            code = getattr(error.orig, "sqlstate", None) or getattr(error.orig, "pgcode", None)
            if code in _CONFLICTS or (isinstance(error, OperationalError) and not error.connection_invalidated):
                raise DatabaseBusyError(f"The outcome could not be stored: {error.orig}") from None
            raise
        if not stored:
            raise _claim_lost()
        return transitions

    def _confirm(self, connection: Connection | None) -> None:
        def confirm(connection: Connection) -> bool:
            return self._store.settler.confirm(connection, self._claim, self._worker_id)

        if not (confirm(connection) if connection else self._database.read(confirm)):
            raise _claim_lost()

    def _written(self) -> list[Connection]:
        record = tracking.session_work.get(self._session)
        return [connection for work in (record.works if record else ()) if (connection := _if_written(work))]

    def _on_queue(self, connections: list[Connection]) -> Connection | None:
        return next((c for c in connections if urls.identity(c.engine) == self._database.identity), None)


def commit_keeping_values(session: Session) -> None:
    """For the commits that are ours. A job's own checkpoint expires its models, so that it sees others' changes."""
    expires, session.expire_on_commit = session.expire_on_commit, False
    try:
        session.commit()
    finally:
        session.expire_on_commit = expires


def _if_written(work: Work) -> Connection | None:
    connection = work.connection()
    if connection is None or work.has_writes():
        return connection
    if connection.dialect.name == "postgresql" and not connection.invalidated:
        # A SELECT can write too, through a function. A transaction that a failed read has aborted wrote nothing.
        with suppress(DBAPIError):
            return connection if connection.scalar(select(func.txid_current_if_assigned())) else None
    return None


def write_lock_of(session: Session | None) -> Work | None:
    """The transaction in which the session holds SQLite's write lock. Any thread may ask."""
    record = tracking.session_work.get(session) if session else None
    for work in record.works if record else ():
        connection = work.connection()
        if work.open and work.writer is not None and connection and connection.dialect.name == "sqlite":
            return work
    return None


def break_off(session: Session | None) -> None:
    """Take SQLite's write lock from a job that is stuck in another thread."""
    if session and (work := write_lock_of(session)) and (connection := work.connection()):
        if guard := session.info.get(_GUARD):
            guard.is_broken_off = True
        break_write_lock(connection)


def _keeps_snapshot(connection: Connection, database: Database) -> bool:
    if connection.dialect.is_async and not bridge.can_suspend():  # The server cannot be asked from here.
        level = connection.get_execution_options().get("isolation_level") or connection.default_isolation_level
        return level in ("REPEATABLE READ", "SERIALIZABLE")
    with suppress(DBAPIError):  # An aborted transaction will store nothing.
        return not connection.invalidated and bool(connection.scalar(select(database.backend.keeps_snapshot)))
    return False


def session_with_snapshot() -> Session | None:
    """The running job's session, if its settle would miss what is committed beside it and no block names another."""
    scope = job_scope.get()
    session = scope.opened_session if scope and joining.enclosing_block() is None else None
    guard: ClaimGuard | None = session.info.get(_GUARD) if session else None
    return session if guard and guard.keeps_snapshot() else None


def _claim_lost() -> ClaimLostError:
    return ClaimLostError("The job was taken over, cancelled or cleared, so its writes are rolled back.")


def roll_back_leftovers(job_name: str, own: Session | None = None) -> None:
    """End the transactions that a job left open beside its own. Their locks would block its settling."""
    for record in tracking.own_records():
        works = [record] if isinstance(record, Work) else record.works
        holder: Any = record.connection() if isinstance(record, Work) else record.session()
        is_own = own is not None and (holder is own or any(work.session and work.session() is own for work in works))
        if holder is None or is_own or not record.open:
            continue
        if any(work.has_writes() for work in works):
            logger.warning(
                "%s left a session of its own with uncommitted writes. They are rolled back.", display_name(job_name)
            )
        with suppress(Exception):
            holder.rollback()
