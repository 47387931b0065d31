"""Learns which database each engine is on, from the connections that the application opens anyway."""

import time
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, Engine

from artisan_py.orm import internals
from artisan_py.orm.caller.transactions import is_usable
from artisan_py.storage.backends import urls
from artisan_py.storage.backends.postgres.identity import PostgresIdentity

_ASKED = "artisan_asked"
_QUIET_AFTER_ASKING = 1.0


def learn_from(connection: Connection) -> None:
    """On the driver, so that the application's listeners see nothing. It leaves the transaction as it was."""
    identity = urls.identity(connection.engine)
    if isinstance(identity, PostgresIdentity):
        # A new connection may be the first since a restart. An engine without a pool has only new ones.
        is_new = _ASKED not in connection.info and time.monotonic() > identity.asked_at + _QUIET_AFTER_ASKING
        if is_new or identity.is_in_doubt:
            connection.info[_ASKED] = True
            _ask_postgres(connection, identity)
    elif isinstance(identity, urls.InMemory) and not identity.is_certain:
        with suppress(Exception):
            _ask_sqlite(connection, identity)


internals.after_each_connect(learn_from)


def learn_now(bind: Connection | Engine) -> None:
    """For a connection from before our import, or the engine of a session that the caller has asked us to join."""
    identity = urls.identity(bind.engine)
    if isinstance(identity, PostgresIdentity) and identity.latest is None and is_usable(bind):
        if isinstance(bind, Connection):
            _ask_postgres(bind, identity)
        else:
            bind.connect().close()


def _ask_postgres(connection: Connection, identity: PostgresIdentity) -> None:
    pooled: Any = connection.connection
    # If the connection is dead, the application's own statement will say so.
    with suppress(Exception):
        was_idle = not internals.is_in_transaction(pooled.driver_connection)
        try:
            identity.learn(pooled)
        finally:
            if was_idle:
                pooled.rollback()


def _ask_sqlite(connection: Connection, identity: urls.InMemory) -> None:
    """An engine with a `creator` has the URL of a database in memory, whatever it opens."""
    cursor = connection.connection.cursor()
    cursor.execute("PRAGMA database_list")
    file = cursor.fetchall()[0][2]
    cursor.close()
    identity.is_certain = True
    if file:
        urls.identify(connection.engine, urls.file_identity(file))
