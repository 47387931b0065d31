"""Database URLs as applications have them, and the question whether two name the same database."""

import os
from pathlib import Path
from urllib.parse import unquote, urlsplit
from weakref import WeakKeyDictionary

from sqlalchemy import URL, Engine, make_url
from sqlalchemy.exc import ArgumentError

from artisan_py.errors import ConfigurationError

DEFAULT_URL = "sqlite:///database/database.sqlite"

_LOOPBACK = {"", "localhost", "127.0.0.1", "::1"}
_ASYNCPG_ONLY = ("prepared_statement_cache_size", "statement_cache_size", "async_fallback", "ssl")
_identities: WeakKeyDictionary[Engine, object] = WeakKeyDictionary()


def parse(given: str | URL, root: Path, setting: str) -> URL:
    """The URL with our own driver, and for SQLite an absolute path. Other dialects pass unchanged."""
    try:
        url = make_url(given)
    except (ArgumentError, ValueError):
        raise ConfigurationError(
            f"{setting} is not a database URL. It looks like {DEFAULT_URL} or postgresql://user:password@host/name."
        ) from None
    if "@" in (url.host or ""):
        raise ConfigurationError(f"{setting} has an @ in its password or user name. Write it as %40.")
    dialect = url.drivername.lower().partition("+")[0]
    if dialect in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
        if "ssl" in url.query:
            mode = str(url.query["ssl"]).lower()
            url = url.update_query_dict({"sslmode": {"true": "require", "false": "disable"}.get(mode, mode)})
        return url.difference_update_query(_ASYNCPG_ONLY)
    if dialect == "sqlite":
        file = sqlite_file(url)
        return URL.create("sqlite", database=file and os.path.realpath(root / Path(file).expanduser()))
    return url


def depends_on_root(given: str | None) -> bool:
    return given is None or parse(given, Path("/one"), "DATABASE_URL") != parse(given, Path("/other"), "DATABASE_URL")


def sqlite_file(url: URL) -> str | None:
    """The file that a SQLite URL names, or None for a database in memory."""
    name = url.database or ""
    if name.startswith("file:"):
        name = unquote(urlsplit(name).path)
    return None if name in ("", ":memory:") or url.query.get("mode") == "memory" else name


def describe(url: URL) -> str:
    """The URL for people to read, without its password."""
    if url.get_backend_name() == "sqlite":
        return f"sqlite:///{url.database}" if url.database else "sqlite://"
    secrets = [name for name in url.query if "pass" in name.lower() or "pwd" in name.lower()]
    return url.set(drivername=url.get_backend_name()).difference_update_query(secrets).render_as_string()


def url_identity(url: URL) -> object:
    """Equal for two URLs that name one database, whatever their drivers and users."""
    if url.get_backend_name() == "sqlite":
        file = sqlite_file(url)
        return os.path.realpath(file) if file else object()
    host = str(url.host or url.query.get("host", "")).lower()
    port = str(url.port or url.query.get("port", 5432))
    return url.get_backend_name(), "" if host in _LOOPBACK or host[0] == "/" else host, port, url.database


def identity(engine: Engine) -> object:
    known = _identities.get(engine)
    if known is None:
        known = _identities[engine] = engine.pool if is_in_memory(engine.url) else url_identity(engine.url)
    return known


def is_in_memory(url: URL) -> bool:
    return url.get_backend_name() == "sqlite" and sqlite_file(url) is None


def of_file(path: Path | None) -> URL:
    """For a database that needs no server: in this file or, with None, in memory."""
    return URL.create("sqlite", database=str(path.resolve()) if path else None)
