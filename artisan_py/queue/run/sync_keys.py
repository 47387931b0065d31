"""A job that runs synchronously holds its keys as a worker's would, though it has no place in their lines."""

import logging
import secrets
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from artisan_py import bridge
from artisan_py.errors import DatabaseUnavailableError, LockTimeoutError
from artisan_py.model.guards import Guards, Key
from artisan_py.model.job import Claim
from artisan_py.model.scope import job_scope
from artisan_py.orm.caller.transactions import Work
from artisan_py.queue.run.run import Run
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.keys.expiry import free_without_job, hold_without_job

logger = logging.getLogger("artisan_py")

_POLL_INTERVAL = 0.02

# The holders, by key, that only wait for a transaction's end. A later job in that transaction may take their place.
_lingering: weakref.WeakKeyDictionary[Work, dict[int, int]] = weakref.WeakKeyDictionary()
_held: ContextVar[frozenset[int]] = ContextVar("artisan_held_keys", default=frozenset())


@contextmanager
def holding_keys(store: JobStore, claim: Claim, patience: float, callers: Callable[[], Work | None]) -> Iterator[bool]:
    """Yields False if the job is dropped instead. `callers` gives the caller's transaction."""
    outer = job_scope.get()
    already = _held.get() | {
        key.number for key in (Guards.load(outer.claim.guards).keys if isinstance(outer, Run) else ())
    }
    keys = [] if claim.verdict else [key for key in Guards.load(claim.guards).keys if key.number not in already]
    holder, work = -secrets.randbits(62), callers() if keys else None
    if keys and not _wait_for(store, keys, holder, patience, _lingering.get(work, {}) if work else {}):
        yield False
        return
    token = _held.set(already | {key.number for key in keys})
    try:
        yield True
    finally:
        _held.reset(token)
        if keys:
            _free_when_settled(store, holder, keys, callers())


def _wait_for(store: JobStore, keys: list[Key], holder: int, patience: float, replacing: dict[int, int]) -> bool:
    give_up_at = time.monotonic() + patience
    while busy := hold_without_job(store, holder, keys, patience, replacing):
        if busy.drop:
            return False
        # The key's holder could not finish while this caller has the write lock.
        if time.monotonic() > give_up_at or store.database.is_locked_by_caller():
            raise LockTimeoutError(
                f"Another job holds the key [{busy.label}], so this one cannot run right now. A synchronous job "
                "has no place in the key's line, and queued jobs go first. Queue it to have it take its turn."
            )
        bridge.sleep(_POLL_INTERVAL)
    return True


def _free_when_settled(store: JobStore, holder: int, keys: list[Key], work: Work | None) -> None:
    """Freed before the caller's commit, the next holder would read what this one has not committed yet."""

    def free() -> None:
        try:
            free_without_job(store, holder, keys)
        except DatabaseUnavailableError as error:  # Raising would make a commit that worked look failed.
            logger.warning("The key [%s] stays held until it expires. %s", keys[0].label, error)

    if work and work.has_writes():
        _lingering.setdefault(work, {}).update({key.number: holder for key in keys})
        work.when_settled.append(free)
    else:
        free()
