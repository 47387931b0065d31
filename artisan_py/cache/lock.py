"""A named lock across processes and hosts, which always expires."""

import asyncio
import logging
import random
import secrets
import threading
import time
import weakref
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Self

from artisan_py import bridge, durations, laravel
from artisan_py.cache.keys import shown, stored_key
from artisan_py.cache.stores import Store
from artisan_py.durations import Duration
from artisan_py.errors import ArtisanError, CacheError, LockTimeoutError
from artisan_py.orm.sessions import Sessions

logger = logging.getLogger("artisan_py")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.1
_jitter = random.SystemRandom()


@dataclass
class _Lingering:
    """A lock whose block has ended, and that only waits for its caller's commit."""

    holder: tuple[str, int, object]
    owner: str
    freed: bool = False


# That caller may take the lock again, or a loop of such blocks in one transaction would wait for itself. A tuple,
# because requests that start from copies of one context, on one pooled thread, must not see each other's entries.
_lingering: ContextVar[tuple[_Lingering, ...]] = ContextVar("artisan_lingering_locks", default=())


class Lock(laravel.Explained):
    def __init__(self, store: Store, sessions: Sessions, name: str, seconds: Duration, wait: Duration = 0) -> None:
        self.name = name
        self.seconds = durations.seconds(seconds, "A lock's lifetime")
        if not self.seconds:
            raise CacheError("A lock must expire, or a crash would leave it held for ever. Give it more than 0 s.")
        self.wait = durations.seconds(wait, "wait")
        self.owner: str | None = None
        """The token of the latest acquisition, for `Cache.release_lock` in another process."""
        # Each thread or task frees its own acquisition, which may have expired and been followed by another's.
        self._owners: weakref.WeakKeyDictionary[object, str] = weakref.WeakKeyDictionary()
        self._key = stored_key(name)
        self._store = store
        self._sessions = sessions

    def acquire(self, wait: Duration | None = None) -> bool:
        """Take the lock, waiting up to `wait` seconds (by default the lock's own), and say whether that worked."""
        deadline = time.monotonic() + (self.wait if wait is None else durations.seconds(wait, "wait"))
        pause = _FIRST_PAUSE
        while not self._try_once():
            remaining = deadline - time.monotonic()
            # The holder could neither write nor release while our caller keeps SQLite's write lock.
            if remaining <= 0 or self._store.caller_blocks_writers():
                return False
            bridge.sleep(min(remaining, pause * _jitter.uniform(0.5, 1)))
            pause = min(pause * 2, _LONGEST_PAUSE)
        return True

    def release(self) -> bool:
        """Free the lock now. False if it was not ours, or had expired."""
        owner = self._owners.get(bridge.task_or_thread(), self.owner)
        return owner is not None and release(self._store, self._sessions, self._key, owner)

    aacquire = bridge.async_form(acquire)
    arelease = bridge.async_form(release)

    def __enter__(self) -> Self:
        if self.acquire():
            return self
        if self.wait and self._store.caller_blocks_writers():
            raise LockTimeoutError(
                f"The lock {shown(self.name)} is busy, and its holder cannot finish while this transaction holds "
                "SQLite's write lock. Take the lock before the first write."
            )
        advice = f"was still busy after {self.wait:g} s" if self.wait else "is busy. Pass wait= to wait for it"
        raise LockTimeoutError(f"The lock {shown(self.name)} {advice}.")

    def __exit__(self, *_: object) -> None:
        owner = self._owners.get(bridge.task_or_thread(), self.owner)
        assert owner is not None
        entry = _Lingering(self._holder(), owner)
        _lingering.set(
            (*(other for other in _lingering.get() if not other.freed and other.holder != entry.holder), entry)
        )

        def free() -> None:
            entry.freed = True
            _release_quietly(self._store, self._key, entry.owner)

        # Freed any earlier, the next holder would read what this one has not committed yet.
        self._sessions.after_settled(free)

    async def __aenter__(self) -> Self:
        return await bridge.run_async(self.__enter__)

    __aexit__ = bridge.async_form(__exit__)

    def _try_once(self) -> bool:
        # A token for each acquisition, so that threads which share this object still exclude each other.
        owner, holder = secrets.token_hex(16), self._holder()
        replacing = next((entry.owner for entry in _lingering.get() if entry.holder == holder), owner)
        try:
            acquired = self._store.locks.acquire(self._key, owner, self.seconds, replacing)
        except asyncio.CancelledError:
            # The statement ran to its end in a thread, and may have won.
            _release_quietly(self._store, self._key, owner)
            raise
        if acquired:
            self.owner = self._owners[bridge.task_or_thread()] = owner
        return acquired

    def _holder(self) -> tuple[str, int, object]:
        return self._key, threading.get_ident(), bridge.current_task()


def release(store: Store, sessions: Sessions, key: str, owner: str) -> bool:
    released = store.locks.release(key, owner)
    if released and store.caller_blocks_writers():
        # The release may be part of the caller's transaction, whose rollback would bring the lock back.
        sessions.after_settled(lambda: _release_quietly(store, key, owner))
    return released


def _release_quietly(store: Store, key: str, owner: str) -> None:
    """Raising would hide the block's own error, or make a commit that worked look as if it had failed."""
    try:
        store.locks.release(key, owner)
    except ArtisanError as error:
        logger.warning("The lock %s stays held until it expires. %s", shown(key), error)
