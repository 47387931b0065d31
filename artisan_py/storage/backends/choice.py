"""Which backend serves a URL. Each is imported only when it is used."""

from sqlalchemy import URL

from artisan_py.errors import ConfigurationError
from artisan_py.storage.backends.backend import Backend
from artisan_py.storage.schema import Tables


def backend_for(url: URL, tables: Tables) -> Backend:
    match url.get_backend_name():
        case "sqlite":
            from artisan_py.storage.backends.sqlite.backend import SqliteBackend

            return SqliteBackend(url, tables)
        case "postgresql":
            from artisan_py.storage.backends.postgres.backend import PostgresBackend

            return PostgresBackend(url, tables)
    raise ConfigurationError(
        f"The queue runs on SQLite or Postgres, not on {url.get_backend_name()}. "
        "Set QUEUE_DATABASE_URL to give it a database apart from the application's."
    )
