"""Tables that do not outlive a test or a process, and so are made without running the migrations."""

from sqlalchemy import Column, MetaData, String, Table, insert

from artisan_py.storage.database import Database
from artisan_py.storage.schema import REVISION


def create_tables(database: Database) -> None:
    with database.translating_errors(), database.engine.connect() as connection, database.transaction(connection):
        database.find_tables(connection)
        version = _version_table(database)
        database.tables.metadata.create_all(connection, checkfirst=False)
        version.create(connection)
        connection.execute(insert(version).values(version_num=REVISION))
    database.has_tables = True


def drop_tables(database: Database) -> None:
    with database.translating_errors(), database.engine.connect() as connection, database.transaction(connection):
        database.backend.limit_waits(connection, 10)
        database.tables.metadata.drop_all(connection)
        _version_table(database).drop(connection, checkfirst=True)


def _version_table(database: Database) -> Table:
    metadata = MetaData(schema=database.tables.schema)
    return Table(database.tables.version_table, metadata, Column("version_num", String(32), primary_key=True))
