"""Values, locks and rate limits in Redis. Whatever takes several commands is a script, which runs as one."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from artisan_py.cache.redis_server import RedisServer
from artisan_py.errors import ArtisanError
from artisan_py.storage.cache.rate_limits import Window

_PULL = """
local value = redis.call('GET', KEYS[1])
redis.call('DEL', KEYS[1])
return value
"""
# The sum goes back as text, because Lua's numbers have only 53 bits.
_INCREMENT = """
local result = redis.pcall('INCRBY', KEYS[1], ARGV[1])
if type(result) == 'number' then return redis.call('GET', KEYS[1]) end
if result.err:find('not an integer') or result.err:find('overflow') then return false end
return result
"""
_ACQUIRE = """
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[3] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
"""
_RELEASE = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('DEL', KEYS[1])
"""
_LONGEST_WAIT = """
local wait = 0
for index, key in ipairs(KEYS) do
    if tonumber(redis.call('GET', key) or 0) >= tonumber(ARGV[2 * index - 1]) then
        wait = math.max(wait, redis.call('PTTL', key), 1)
    end
end
if wait > 0 then return wait end
"""
_HIT_ALL = """
for index, key in ipairs(KEYS) do
    if redis.call('INCR', key) == 1 then redis.call('PEXPIRE', key, ARGV[2 * index]) end
end
"""
_REFUND = """
for index, key in ipairs(KEYS) do
    local left = redis.call('PTTL', key)
    if left > 0 and left <= tonumber(ARGV[index]) and redis.call('DECR', key) <= 0 then redis.call('DEL', key) end
end
"""
_REST_AFTER_FAILURE = 60.0


def _milliseconds(seconds: float) -> int:
    return math.ceil(min(seconds, 1e12) * 1000)  # Redis refuses an expiry that overflows its clock


def _expiry(ttl: float | None) -> tuple[str | int, ...]:
    return () if ttl is None else ("PX", _milliseconds(ttl))


class _Keyspace:
    def __init__(self, server: RedisServer, prefix: str) -> None:
        self._call = server.call
        self._prefix = prefix

    def flush(self) -> None:
        cursor = 0
        while True:
            cursor, keys = self._call("SCAN", cursor, "MATCH", self._prefix + "*", "COUNT", 1000)
            if keys:
                self._call("UNLINK", *keys)
            if not cursor:
                return

    def _run(self, script: str, keys: Sequence[str], *arguments: str | int) -> Any:
        return self._call("EVAL", script, len(keys), *(self._prefix + key for key in keys), *arguments)


class RedisValues(_Keyspace):
    def get(self, key: str) -> str | None:
        text: str | None = self._call("GET", self._prefix + key)
        return text

    def has(self, key: str) -> bool:
        return bool(self._call("EXISTS", self._prefix + key))

    def put(self, key: str, text: str, ttl: float | None) -> None:
        self._call("SET", self._prefix + key, text, *_expiry(ttl))

    def add(self, key: str, text: str, ttl: float | None) -> bool:
        return bool(self._call("SET", self._prefix + key, text, "NX", *_expiry(ttl)))

    def pull(self, key: str) -> str | None:
        text: str | None = self._run(_PULL, [key])
        return text

    def forget(self, key: str) -> bool:
        return bool(self._call("DEL", self._prefix + key))

    def increment(self, key: str, by: int) -> int | None:
        total = self._run(_INCREMENT, [key], by)
        return None if total is None else int(total)


class RedisLocks(_Keyspace):
    def acquire(self, key: str, owner: str, seconds: float, replacing: str) -> bool:
        return bool(self._run(_ACQUIRE, [key], owner, _milliseconds(seconds), replacing))

    def release(self, key: str, owner: str) -> bool:
        return bool(self._run(_RELEASE, [key], owner))


class RedisLimits(_Keyspace):
    _rests_until = 0.0

    def charge_each(self, connection: object, wanted: Sequence[Sequence[Window]]) -> list[float]:
        """A worker's turn must not fail, or keep waiting, for Redis. Its jobs then meet the error themselves."""
        waits: list[float] = []
        try:
            for windows in wanted if time.monotonic() >= self._rests_until else ():
                waits.append(self.charge(windows))
        except ArtisanError:
            self._rests_until = time.monotonic() + _REST_AFTER_FAILURE
        return waits

    def refund(self, windows: Sequence[Window], age: float) -> None:
        with suppress(ArtisanError):
            self._run(_REFUND, [one.key for one in windows], *(_milliseconds(one.seconds - age) for one in windows))

    def charge(self, windows: Sequence[Window]) -> float:
        return self._wait(_LONGEST_WAIT + _HIT_ALL, windows)

    def available_in(self, windows: Sequence[Window]) -> float:
        return self._wait(_LONGEST_WAIT, windows)

    def clear(self, key: str) -> None:
        self._call("DEL", self._prefix + key)

    def _wait(self, script: str, windows: Sequence[Window]) -> float:
        arguments = [number for window in windows for number in (window.allow, _milliseconds(window.seconds))]
        return (self._run(script, [window.key for window in windows], *arguments) or 0) / 1000
