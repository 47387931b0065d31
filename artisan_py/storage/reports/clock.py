"""The database's clock, which every stored time is on."""

from sqlalchemy import select

from artisan_py.storage.database import Database


def current_time(database: Database) -> float:
    return database.read(lambda connection: connection.execute(select(database.now)).scalar_one())
