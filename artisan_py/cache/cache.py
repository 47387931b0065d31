"""Values that all processes share. This is what the `Cache` facade offers."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, overload

from artisan_py import bridge, durations, payload
from artisan_py.cache.keys import shown, stored_key
from artisan_py.cache.lock import Lock, release
from artisan_py.cache.stores import Store
from artisan_py.durations import Delay, Duration
from artisan_py.errors import CacheError, PayloadError
from artisan_py.hints import is_function
from artisan_py.orm.sessions import Sessions
from artisan_py.storage.cache.values import COUNTER_RANGE

T = TypeVar("T")

_MISSING = object()


class Cache:
    def __init__(self, store: Store, sessions: Sessions) -> None:
        self.store = store
        self._sessions = sessions

    def get(self, key: str, default: Any = None) -> Any:
        """The value, or else `default`. A function there is called for it."""
        return _decode(key, self.store.values.get(stored_key(key)), default)

    def has(self, key: str) -> bool:
        return self.store.values.has(stored_key(key))

    def put(self, key: str, value: object, ttl: Delay | None = None) -> None:
        """Store a value, for ever unless `ttl` is given. A `ttl` that has already run out removes the key."""
        name, text, lifetime = stored_key(key), _encode(key, value), _lifetime(ttl)
        if lifetime == 0:
            self.store.values.forget(name)
        else:
            self.store.values.put(name, text, lifetime)

    def add(self, key: str, value: object, ttl: Delay | None = None) -> bool:
        """Store a value only if the key has none. Of several callers, exactly one gets True."""
        name, text, lifetime = stored_key(key), _encode(key, value), _lifetime(ttl)
        return lifetime != 0 and self.store.values.add(name, text, lifetime)

    def pull(self, key: str, default: Any = None) -> Any:
        """Get and remove a value. Of several callers, exactly one gets it."""
        return _decode(key, self.store.values.pull(stored_key(key)), default)

    def increment(self, key: str, by: int = 1) -> int:
        """Add to a counter and return the sum. A missing key starts at 0; an existing one keeps its expiry."""
        total = self.store.values.increment(stored_key(key), _step(by))
        if total is not None:
            return total
        value = self.get(key)
        if type(value) is int:
            raise CacheError(f"Adding {by} to the cache key {shown(key)} would overflow: a counter has 64 bits.")
        raise CacheError(f"The cache key {shown(key)} holds a {type(value).__name__}, and only an int can be counted.")

    def decrement(self, key: str, by: int = 1) -> int:
        return self.increment(key, -_step(by))

    def remember(self, key: str, ttl: Delay | None, compute: Callable[[], T]) -> T:
        """The cached value, or else the result of `compute`, which is stored. It takes no lock."""
        value: Any = self._recall(key, ttl, compute)
        if value is _MISSING:
            value = compute()
            if inspect.iscoroutine(value):
                value.close()
                raise CacheError("Cache.remember cannot await an async function. Use `await Cache.aremember(...)`.")
            self.put(key, value, ttl)
        result: T = value
        return result

    @overload
    async def aremember(self, key: str, ttl: Delay | None, compute: Callable[[], Awaitable[T]]) -> T: ...
    @overload
    async def aremember(self, key: str, ttl: Delay | None, compute: Callable[[], T]) -> T: ...
    async def aremember(self, key: str, ttl: Delay | None, compute: Callable[[], Any]) -> Any:
        """`remember` for async code. What `compute` returns is awaited if it can be."""
        value = await bridge.run_async(self._recall, key, ttl, compute)
        if value is _MISSING:
            value = compute()
            if inspect.isawaitable(value):
                value = await value
            await self.aput(key, value, ttl)
        return value

    def forget(self, key: str) -> bool:
        """Remove a value, and say whether there was one."""
        return self.store.values.forget(stored_key(key))

    def flush(self) -> None:
        """Remove every value. Locks and rate limits stay."""
        self.store.values.flush()

    def lock(self, name: str, seconds: Duration, wait: Duration = 0) -> Lock:
        """A lock that expires `seconds` after it is taken. Use it in `with` or `async with`, or call `acquire`."""
        return Lock(self.store, self._sessions, name, seconds, wait)

    def release_lock(self, name: str, owner: str) -> bool:
        """Free a lock that was acquired elsewhere, given that lock's `owner`."""
        return release(self.store, self._sessions, stored_key(name), stored_key(owner))

    def flush_locks(self) -> None:
        """Free every lock of `Cache.lock`, whoever holds it."""
        self.store.locks.flush()

    aget = bridge.async_form(get)
    ahas = bridge.async_form(has)
    aput = bridge.async_form(put)
    aadd = bridge.async_form(add)
    apull = bridge.async_form(pull)
    aincrement = bridge.async_form(increment)
    adecrement = bridge.async_form(decrement)
    aforget = bridge.async_form(forget)
    aflush = bridge.async_form(flush)
    arelease_lock = bridge.async_form(release_lock)
    aflush_locks = bridge.async_form(flush_locks)

    def _recall(self, key: str, ttl: Delay | None, compute: object) -> object:
        _lifetime(ttl)
        if not callable(compute):
            raise CacheError(f"Cache.remember takes a function that computes the value, not {type(compute).__name__}.")
        try:
            return self.get(key, _MISSING)
        except PayloadError:
            # A deploy has changed the value's class, and the caller has just said how to make a new one.
            return _MISSING


def _encode(key: str, value: object) -> str:
    # Counters are bare digits, which the stores can add to.
    if type(value) is int and value in COUNTER_RANGE:
        return str(value)
    return payload.encode(value, name=f"Cache[{shown(key)}]")


def _decode(key: str, text: str | None, default: Any) -> Any:
    if text is None:
        return default() if is_function(default) else default
    try:
        return payload.decode(text)
    except PayloadError as error:
        raise PayloadError(f"The value under the cache key {shown(key)} cannot be rebuilt. {error}") from error


def _lifetime(ttl: Delay | None) -> float | None:
    return None if ttl is None else durations.seconds_until(ttl, "ttl")


def _step(by: object) -> int:
    if isinstance(by, bool) or not isinstance(by, int):
        raise CacheError(f"A counter changes by an int, not by a {type(by).__name__}.")
    if abs(by) not in COUNTER_RANGE:
        raise CacheError("That step would overflow: a counter has 64 bits.")
    return int(by)
