"""The connection to Redis. Its errors become ours, and none of them holds the password."""

from typing import Any
from urllib.parse import urlsplit

from artisan_py import bridge
from artisan_py.errors import CacheError, ConfigurationError, DatabaseUnavailableError

try:
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry
except ImportError:
    raise ConfigurationError(
        "CACHE_STORE=redis needs the redis package: pip install redis, as the extra [redis] does."
    ) from None

_EXAMPLE = "redis://:password@host:6379/0"
_PATIENCE = 10


class RedisServer:
    def __init__(self, url: str | None) -> None:
        if not url:
            raise ConfigurationError(f"CACHE_STORE=redis needs REDIS_URL, such as {_EXAMPLE}.")
        try:
            parts = urlsplit(url)
            # Otherwise a password with a bare / ? or # would be taken for the host, and shown as that.
            if parts.scheme != "unix" and "@" in parts.path + parts.query + parts.fragment:
                raise ValueError
            if parts.scheme != "unix" and parts.path.strip("/"):
                int(parts.path.strip("/"))  # the client would silently use database 0
            self._client: Any = redis.Redis.from_url(
                parts.scheme + url[len(parts.scheme) :],
                decode_responses=True,
                socket_timeout=_PATIENCE,
                socket_connect_timeout=_PATIENCE,
                max_connections=2**31,
                # A command whose answer was lost may have run, and must not count twice.
                retry=Retry(NoBackoff(), 0),
            )
            self._client.connection_pool.connection_class(**self._client.connection_pool.connection_kwargs)
        except (ValueError, TypeError, redis.RedisError):
            raise ConfigurationError(
                f"REDIS_URL is not a Redis URL. It looks like {_EXAMPLE}, with any / ? # or @ in the password "
                "percent-encoded."
            ) from None
        self._address = parts.path if parts.scheme == "unix" else parts.netloc.rpartition("@")[2]
        self._password = self._client.connection_pool.connection_kwargs.get("password")

    def call(self, *command: str | int) -> Any:
        try:
            return bridge.blocking(self._client.execute_command, *command)
        except redis.AuthenticationError:
            raise ConfigurationError(f"Redis at {self._address} refuses the user or password in REDIS_URL.") from None
        except redis.RedisError as error:
            # A server that does not know a command repeats its arguments.
            reason = str(error).replace(self._password, "***") if self._password else str(error)
            unreachable = isinstance(error, redis.ConnectionError | redis.TimeoutError)
            kind = DatabaseUnavailableError if unreachable else CacheError
            raise kind(f"Redis at {self._address} cannot be used: {reason}") from None

    def close(self) -> None:
        self._client.close()
