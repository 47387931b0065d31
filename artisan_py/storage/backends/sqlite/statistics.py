"""An application's ANALYZE of a nearly empty queue would have SQLite scan the whole backlog from then on."""

from sqlalchemy import Connection

from artisan_py.storage.backends.backend import Backend

_FEW_ROWS = 1000


def forget_those_of_few_rows(connection: Connection, backend: Backend) -> None:
    execute, names = connection.exec_driver_sql, tuple(backend.tables.metadata.tables)
    misleading = f"sqlite_stat1 WHERE tbl IN ({', '.join('?' * len(names))}) AND CAST(stat AS INTEGER) < {_FEW_ROWS}"
    has_any = execute("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_stat1'").first()
    if not has_any or not execute(f"SELECT 1 FROM {misleading}", names).first():
        return
    backend.begin(connection, None)
    execute(f"DELETE FROM {misleading}", names)
    # Other connections read the statistics anew only after a change of the schema, and this one only when told to.
    execute("CREATE VIEW artisan_statistics_changed AS SELECT 1")
    execute("DROP VIEW artisan_statistics_changed")
    connection.commit()
    execute("PRAGMA writable_schema = RESET")
