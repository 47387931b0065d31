"""How the application signs in to Postgres, in terms that our own connections can repeat."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Engine, event
from sqlalchemy.pool import ConnectionPoolEntry

from artisan_py.errors import ArtisanError, ConfigurationError
from artisan_py.storage.backends.postgres.urls import known_options

SCHEMAS = "artisan_schemas"
"""In a connection's `info`: where the application looks for a table."""


@dataclass
class Login:
    parameters: dict[str, str] = field(repr=False)
    """libpq's."""
    database: str
    role: str | None
    schemas: list[str]
    certificates: str = ""
    """Those that vouch for the server, where the application's driver has them only in memory."""


SignIn = Callable[[], Login]


def follow(engine: Engine, sign_in: SignIn) -> None:
    """Have each connection of `engine` repeat a new one of the application's, whose password may be short-lived."""
    has_worked = False

    @event.listens_for(engine, "do_connect")
    def connect(dialect: Any, record: ConnectionPoolEntry, _: object, ours: dict[str, Any]) -> Any:
        nonlocal has_worked
        psycopg = dialect.loaded_dbapi
        try:
            login = sign_in()
        except ArtisanError:
            raise
        except Exception as error:
            raise psycopg.OperationalError(str(getattr(error, "orig", None) or error) or repr(error)) from None
        try:
            connection = _repeat(psycopg, login, ours)
        except psycopg.OperationalError as error:
            if has_worked:
                raise
            raise _cannot_repeat(" ".join(str(error).split())) from None
        has_worked, record.info[SCHEMAS] = True, login.schemas
        return connection


def _repeat(psycopg: Any, login: Login, ours: dict[str, Any]) -> Any:
    # The application's driver may have a newer libpq, which lists options of its own.
    parameters = ours | {name: login.parameters[name] for name in login.parameters.keys() & known_options()}
    with ExitStack() as stack:
        if login.certificates:
            parameters["sslrootcert"] = f"{stack.enter_context(tempfile.TemporaryDirectory())}/trusted.pem"
            with open(parameters["sslrootcert"], "w") as file:
                file.write(login.certificates)
        connection = psycopg.connect(**parameters | {"client_encoding": "utf8"}, autocommit=True)
    if login.role:
        connection.execute("SELECT set_config('role', %s, false)", [login.role])
    if (reached := connection.execute("SELECT current_database()").fetchone()[0]) != login.database:
        connection.close()
        raise _cannot_repeat(f"it reaches [{reached}] and not [{login.database}]")
    return connection


def _cannot_repeat(reason: str) -> ConfigurationError:
    return ConfigurationError(
        f"The application's engine can connect, but the queue cannot connect in the same way: {reason}. A client "
        "certificate in an SSLContext, or a connector's own socket, cannot be carried over. Set QUEUE_DATABASE_URL to "
        "a URL for the same database, with options such as sslcert and sslkey."
    )
