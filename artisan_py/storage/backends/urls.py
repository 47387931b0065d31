"""Database URLs as applications have them, and the question whether two name the same database."""

import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sqlalchemy import URL, Engine, make_url
from sqlalchemy.exc import ArgumentError

from artisan_py.errors import ConfigurationError
from artisan_py.storage.backends.postgres import urls as postgres_urls
from artisan_py.storage.backends.postgres.identity import PostgresIdentity

DEFAULT_URL = "sqlite:///database/database.sqlite"

_IDENTITY = "artisan_identity"


class InMemory:
    """The identity of a database that only one engine can reach."""

    is_certain = False


def parse(given: str | URL, root: Path, setting: str) -> URL:
    """The URL with our own driver, and for SQLite an absolute path. Other dialects pass unchanged."""
    try:
        url = make_url(postgres_urls.with_hosts_in_query(given) if isinstance(given, str) else given)
    except (ArgumentError, ValueError):
        raise ConfigurationError(
            f"{setting} is not a database URL. It looks like {DEFAULT_URL} or postgresql://user:password@host/name."
        ) from None
    if "@" in (url.host or ""):
        raise ConfigurationError(f"{setting} has an @ in its password or user name. Write it as %40.")
    dialect = url.drivername.lower().partition("+")[0]
    if dialect in ("postgres", "postgresql"):
        return postgres_urls.in_libpq_terms(url)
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
    """An identity is equal to that of any engine on the same database, whatever its driver, user or route."""
    if url.get_backend_name() == "sqlite":
        file = sqlite_file(url)
        return file_identity(file) if file else InMemory()
    if url.get_backend_name() == "postgresql":
        return PostgresIdentity(url)
    return url.get_backend_name(), (url.host or "").lower(), url.port, url.database


def file_identity(file: str) -> str:
    return os.path.realpath(file)


def identity(engine: Engine) -> object:
    """It never connects to the engine's database. Compare it with `==`, and ask anew each time."""
    # On the dialect, which an engine shares with those that are derived from it.
    state = vars(engine.dialect)
    return state.get(_IDENTITY) or state.setdefault(_IDENTITY, url_identity(engine.url))


def identify(engine: Engine, known: object) -> None:
    vars(engine.dialect)[_IDENTITY] = known


def are_spelled_alike(one: URL, other: URL) -> bool:
    """For where no server may be asked."""
    first, second = url_identity(one), url_identity(other)
    if isinstance(first, PostgresIdentity) and isinstance(second, PostgresIdentity):
        return first.spelling is not None and first.spelling == second.spelling
    return first == second


def is_in_memory(url: URL) -> bool:
    return url.get_backend_name() == "sqlite" and sqlite_file(url) is None


def of_file(path: Path | None) -> URL:
    """For a database that needs no server: in this file or, with None, in memory."""
    return URL.create("sqlite", database=str(path.resolve()) if path else None)
