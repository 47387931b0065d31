"""Opens a connection in the application's own way, and reads off it how the queue's connections can do the same."""

import inspect
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from sqlalchemy import Engine, exc
from sqlalchemy.util import await_only

from artisan_py import bridge
from artisan_py.errors import ConfigurationError
from artisan_py.orm import internals
from artisan_py.orm.engines import relay
from artisan_py.storage.backends import urls
from artisan_py.storage.backends.postgres.identity import PostgresIdentity
from artisan_py.storage.backends.postgres.login import Login
from artisan_py.storage.backends.postgres.schemas import names_in

_PATIENCE = 15.0
_QUESTION = "SELECT current_database()::text, session_user::text, current_user::text, current_setting('search_path')"
_BUGS = (LookupError, AttributeError, NameError, TypeError, exc.ArgumentError)


def sign_in(engine: Engine, surroundings: Callable[[], AbstractContextManager[object]] | None) -> Login:
    """In a thread of its own: no request's tenant is set there, and we can give up on a network that is silent."""
    result: Future[Login] = Future()

    def run() -> None:
        try:
            with surroundings() if surroundings else nullcontext():
                login = relay.on_background_loop(lambda: _read(engine)) if engine.dialect.is_async else _read(engine)
            result.set_result(login)
        except _BUGS as error:
            result.set_exception(_cannot_connect(error))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, name="artisan-sign-in", daemon=True).start()
    return bridge.blocking(result.result, _PATIENCE)


def _cannot_connect(error: Exception) -> ConfigurationError:
    refusal = ConfigurationError(
        f"The application's engine cannot connect outside a request, as a worker must: {type(error).__name__}: {error}"
    )
    refusal.__cause__ = error
    return refusal


def _read(engine: Engine) -> Login:
    # Not from the application's pool, which may be empty, and whose connections may bear a tenant's settings.
    connection: Any = internals.with_new_pool(engine, keeps_connections=False).raw_connection()
    try:
        identity = urls.identity(engine)
        assert isinstance(identity, PostgresIdentity)
        identity.learn(connection)
        cursor = connection.cursor()
        cursor.execute(_QUESTION)
        database, user, role, path = cursor.fetchone()
        cursor.close()
        translated = (engine.get_execution_options().get("schema_translate_map") or {}).get(None)
        schemas = [*([translated] if translated else []), *names_in(path, role)]
        login = Login({}, database, None if role == user else role, schemas)
        _read_driver(engine, connection.driver_connection, login)
        return login
    finally:
        connection.close()


def _read_driver(engine: Engine, driver: Any, login: Login) -> None:
    given: dict[str, Any]
    if engine.dialect.driver.startswith("psycopg"):
        info = driver.info
        given = dict(getattr(info, "dsn_parameters", None) or info.get_parameters(), password=info.password)
    elif engine.dialect.driver in ("asyncpg", "pg8000"):
        given, address, tls = internals.login_of(driver)
        if callable(given["password"]):
            password = given["password"]()
            given["password"] = await_only(password) if inspect.isawaitable(password) else password
        # pg8000 forgets the name that it asked for, which behind a pooler is not the server's.
        given.setdefault("dbname", engine.url.database or login.database)
        given |= _place(address, tls) | _encryption(tls, login)
    else:
        raise ConfigurationError(
            f"The queue cannot tell how the driver {engine.dialect.driver} signs in. "
            "Set QUEUE_DATABASE_URL to a URL for the same database."
        )
    login.parameters = {name: str(value) for name, value in given.items() if value}


def _place(address: Any, tls: ssl.SSLSocket | ssl.SSLObject | None) -> dict[str, Any]:
    if isinstance(address, str):
        folder, _, port = address.rpartition("/.s.PGSQL.")
        return {"host": folder, "port": port}
    return {"host": (tls and tls.server_hostname) or address[0], "hostaddr": address[0], "port": address[1]}


def _encryption(tls: ssl.SSLSocket | ssl.SSLObject | None, login: Login) -> dict[str, Any]:
    if tls is None:
        return {"sslmode": "disable"}
    if tls.context.verify_mode == ssl.CERT_NONE:
        return {"sslmode": "require"}
    # A context lists only authorities, and the server's certificate may be trusted by itself.
    trusted = [*tls.context.get_ca_certs(binary_form=True), tls.getpeercert(binary_form=True)]
    login.certificates = "".join(ssl.DER_cert_to_PEM_cert(one) for one in trusted if one)
    return {"sslmode": "verify-full" if tls.context.check_hostname else "verify-ca"}
