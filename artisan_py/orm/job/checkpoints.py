"""A step's checkpoint: one commit for the job's writes, for what it has dispatched, and for a record of ours."""

from collections.abc import Callable

from sqlalchemy.orm import Session

from artisan_py.model.scope import JobScope
from artisan_py.orm.caller import joining, tracking
from artisan_py.orm.job.commit_guard import CommitGuard
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.jobs.transitions import Transitions


def has_writes(session: Session) -> bool:
    """Pending, or committed since `forget_commits`. Not those of a caller in whose transaction the job runs."""
    if (guard := CommitGuard.of(session)) and guard.has_committed:
        return True
    own = [work for work in tracking.works_of(session) if tracking.session_of(work) is session]
    return joining.has_pending_changes(session) or any(work.has_writes() for work in own)


def forget_commits(scope: JobScope) -> None:
    if guard := CommitGuard.of(scope.opened_session):
        guard.has_committed = False


def commit(
    scope: JobScope, store: JobStore, record: Callable[[Transitions], None], alone: Callable[..., None] | None
) -> None:
    """With no writes in the queue's database to go with, the record gets a commit of its own, right after the job's.

    `alone` is a quicker way to write it, if nothing goes with it.
    """
    session = scope.opened_session
    # A session that holds no model has nothing to expire.
    guard = CommitGuard.of(session) if session and (session.in_transaction() or session.identity_map) else None
    is_recorded = guard is not None and guard.commit_step(record)
    # After a record that is stored already, these are from listeners that waited for its commit.
    parcels = list(scope.held or ())

    def write(transitions: Transitions) -> None:
        if not is_recorded:
            record(transitions)
        if parcels:
            transitions.submit(parcels)

    if parcels or not is_recorded:
        store.change(write, None if parcels else alone)
    if scope.held:
        del scope.held[: len(parcels)]


def roll_back(scope: JobScope) -> None:
    forget_commits(scope)  # The step's own commit may have failed.
    while scope.held:
        scope.held.pop().is_held = False
    if scope.opened_session:
        scope.opened_session.rollback()
