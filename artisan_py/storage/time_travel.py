"""For tests: time passes when every stored moment moves into the past, so nothing needs a fake clock."""

from sqlalchemy import Connection, update

from artisan_py.storage.database import Database


def advance(database: Database, seconds: float) -> None:
    def shift(connection: Connection) -> None:
        for table in database.tables.metadata.tables.values():
            if moments := {column: column - seconds for column in table.c if column.info.get("time")}:
                connection.execute(update(table).values(moments))

    database.write(shift)
