"""For tests: the queue's tables, made without running the migrations and dropped afterwards."""

from sqlalchemy import Column, MetaData, String, Table, insert, text

from artisan_py.orm import joining
from artisan_py.storage.database import Database
from artisan_py.storage.schema import REVISION


def create_tables(database: Database) -> None:
    version = _version_table(database)
    with database.translating_errors(), database.engine.connect() as connection, database.transaction(connection):
        database.tables.metadata.create_all(connection, checkfirst=False)
        version.create(connection)
        connection.execute(insert(version).values(version_num=REVISION))


def drop_tables(database: Database) -> None:
    # A test that failed halfway may have left a transaction whose locks would block this.
    for caller in joining.writers(database.identity, pending=False):
        if not caller.bind.dialect.is_async:
            (caller.session or caller.connection()).rollback()
    with database.translating_errors(), database.engine.connect() as connection, database.transaction(connection):
        if database.is_postgres:
            connection.execute(text("SET LOCAL lock_timeout = '10s'"))
        database.tables.metadata.drop_all(connection)
        _version_table(database).drop(connection, checkfirst=True)


def _version_table(database: Database) -> Table:
    return Table(database.tables.version_table, MetaData(), Column("version_num", String(32), primary_key=True))
