"""A Postgres transaction may have taken a tenant's role, which has no rights on our tables."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, func, select, text
from sqlalchemy.exc import SQLAlchemyError

from artisan_py.orm.caller.transactions import run_plainly
from artisan_py.storage.database import Database

# QUEUE_DATABASE_URL may sign in as a role that the application's connection cannot take.
_TAKE = text(
    """SELECT set_config('role', name, true) FROM (
    SELECT name FROM unnest(ARRAY[CAST(:ours AS text), CAST(session_user AS text)]) AS name,
    pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = :schema AND relname = :jobs AND pg_has_role(session_user, name, 'MEMBER')
    AND has_table_privilege(name, pg_class.oid, 'INSERT') LIMIT 1) AS usable"""
)
_queue_roles: WeakKeyDictionary[Database, str] = WeakKeyDictionary()


@contextmanager
def as_the_queue(connection: Connection, database: Database) -> Iterator[None]:
    """For our statements on the application's connection. What follows them, such as a deferred trigger, is its own."""
    theirs = run_plainly(connection, "SHOW role").scalar() if connection.dialect.name == "postgresql" else "none"
    if theirs == "none" or theirs == _role_of(database):
        yield
        return
    jobs, give_back = database.tables.jobs, select(func.set_config("role", theirs, True))
    connection.scalar(_TAKE, {"ours": _role_of(database), "schema": database.tables.schema, "jobs": jobs.name})
    try:
        yield
    except BaseException:
        with suppress(SQLAlchemyError):  # The rollback of an aborted transaction gives it back.
            connection.scalar(give_back)
        raise
    connection.scalar(give_back)


def _role_of(database: Database) -> str:
    if database not in _queue_roles:
        _queue_roles[database] = str(database.read(lambda connection: connection.scalar(select(func.current_user()))))
    return _queue_roles[database]
