"""Postgres URLs as other drivers and tools spell them, in libpq's terms."""

import re
from urllib.parse import unquote, urlencode

from sqlalchemy import URL

from artisan_py.errors import ConfigurationError

_SEVERAL_HOSTS = re.compile(r"(postgres[\w+]*://(?:[^/?]*@)?)([^/?@]*,[^/?@]*)(/[^?]*)?(?:\?(.*))?", re.IGNORECASE)
_HOST_AND_PORT = re.compile(r"\[?(.*?)\]?(?::(\d*))?")
_SOCKET_FILE = re.compile(r"(.*)/\.s\.PGSQL\.(\d+)")
_RENAMED = {"database": "dbname", "timeout": "connect_timeout", "ssl": "sslmode", "unix_sock": "host"}
_SSL_MODES = {"true": "require", "1": "require", "no-verify": "require", "false": "disable", "0": "disable"}
_NAME_A_SCHEMA = ("schema", "currentSchema", "search_path")
# They are about prepared statements, and we find out by ourselves whether those are safe.
_NOT_NEEDED = ("prepared_statement_cache_size", "statement_cache_size", "async_fallback", "pgbouncer")


def with_hosts_in_query(text: str) -> str:
    """libpq takes `//one:1,two:2/name`, and SQLAlchemy does not."""
    if not (match := _SEVERAL_HOSTS.fullmatch(text)):
        return text
    start, listed, path, query = match.groups("")
    hosts, ports = zip(*(_HOST_AND_PORT.fullmatch(one).groups("") for one in listed.split(",")), strict=True)  # type: ignore[union-attr]
    return f"{start}{path or '/'}?{urlencode({'host': unquote(','.join(hosts)), 'port': ','.join(ports)})}&{query}"


def in_libpq_terms(url: URL) -> URL:
    query = {_RENAMED.get(name, name): value for name, value in url.query.items() if name not in _NOT_NEEDED}
    if "sslmode" in query:
        query["sslmode"] = _SSL_MODES.get(mode := str(query["sslmode"]).lower(), mode)
    for schema in [query.pop(name) for name in _NAME_A_SCHEMA if name in query]:
        # Prisma writes this by default, and PgBouncer refuses `options`.
        if schema != "public" or "pgbouncer" not in url.query:
            path = str(schema) if "search_path" in url.query else '"{}"'.format(str(schema).replace('"', '""'))
            escaped = re.sub(r"([\\\s])", r"\\\1", path)
            query["options"] = f"{query.get('options', '')} -csearch_path={escaped}".strip()
    host, port = unquote(url.host or ""), url.port
    if host.startswith("/"):
        query.setdefault("host", host)
    if socket := _SOCKET_FILE.fullmatch(str(query.get("host"))):
        query["host"], query["port"] = socket.groups()
    if "host" in query:
        if port and ":" not in str(query["host"]):
            query.setdefault("port", str(port))
        host, port = "", None
    name = str(query.pop("dbname", "")) or url.database
    return URL.create("postgresql+psycopg", url.username, url.password, host or None, port, name or None, query)


def refuse_unknown_options(url: URL, described: str) -> None:
    if unknown := sorted(url.query.keys() - known_options() - {"plugin"}):
        raise ConfigurationError(
            f"The URL {described} has the option [{', '.join(unknown)}], which Postgres's driver does not know. "
            "Remove it, or give the queue a URL without it in QUEUE_DATABASE_URL."
        )


def known_options() -> set[str]:
    from psycopg import pq

    return {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
