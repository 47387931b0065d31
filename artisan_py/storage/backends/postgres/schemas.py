"""The one schema that holds our tables. Statements name it, so no session's `search_path` can lead them elsewhere."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import URL, Connection, func, select, text

from artisan_py.errors import ConfigurationError
from artisan_py.storage.backends.backend import SearchPath
from artisan_py.storage.backends.postgres.login import SCHEMAS

# The path that a connection began with, whatever another client of a pooler has set since, and the role's default.
_PATHS = text("""
    SELECT current_user::text, reset_val, coalesce((
        SELECT substr(entry, length('search_path=') + 1) FROM pg_db_role_setting, unnest(setconfig) entry
        WHERE starts_with(entry, 'search_path=')
          AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user))
          AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
        ORDER BY setrole DESC, setdatabase DESC LIMIT 1
    ), boot_val) FROM pg_settings WHERE name = 'search_path'
""")
_USABLE = text("""
    SELECT nspname::text, EXISTS (SELECT FROM pg_class WHERE relnamespace = space.oid AND relname::text = :table)
    FROM pg_namespace space
    WHERE nspname::text IN (SELECT unnest(string_to_array(:names, chr(1)))) AND has_schema_privilege(oid, 'USAGE')
""")


def names_in(setting: str, user: str) -> list[str]:
    """The schemas of a `search_path`, whether they exist or not."""
    parts = re.findall(r'"((?:[^"]|"")*)"|([^,\s]+)', setting)
    names = [quoted.replace('""', '"') or plain.lower() for quoted, plain in parts]
    return [user if name == "$user" else name for name in names if name]


def search_path(connection: Connection, url: URL) -> SearchPath:
    user, initial, default = connection.execute(_PATHS).one()
    if SCHEMAS not in connection.info:
        return SearchPath(names_in(initial, user), [])
    # A process that has only the URL makes the tables there, as every process of 0.1.0 did.
    url_has_one = "search_path" in str(url.query.get("options") or os.environ.get("PGOPTIONS"))
    return SearchPath(connection.info[SCHEMAS], names_in(initial if url_has_one else default, user))


def find(connection: Connection, path: SearchPath, table: str) -> str:
    """The first schema that has `table`, or else the one to make it in."""
    names = [*path.preferred, *path.further]
    rows = connection.execute(_USABLE, {"table": table, "names": "\1".join(names)})
    has_table = {row[0]: row[1] for row in rows}
    for name in [*filter(has_table.get, names), *filter(has_table.__contains__, path.preferred)]:
        return name
    raise ConfigurationError(
        f"The connection's search_path is [{', '.join(path.preferred)}], and this role can use no such schema. "
        "Create it, or grant USAGE on it."
    )


@contextmanager
def only(connection: Connection, schema: str) -> Iterator[None]:
    before = connection.scalar(select(func.current_setting("search_path")))
    connection.execute(select(func.set_config("search_path", func.quote_ident(schema), True)))
    yield
    connection.execute(select(func.set_config("search_path", before, True)))
