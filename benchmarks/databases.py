"""A fresh database for one measurement, looked at from outside."""

import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg

TITLES = {"sqlite": "SQLite", "postgres": "Postgres"}


class SqliteDatabase:
    def __init__(self, folder: Path) -> None:
        file = folder / "queue.sqlite"
        self.url = f"sqlite:///{file}"
        self._connection = sqlite3.connect(file, isolation_level=None, timeout=30)
        self.execute("PRAGMA journal_mode=WAL").fetchall()
        self.execute("SELECT * FROM sqlite_master").fetchall()
        # Open for as long as the connection is: closing any descriptor of a file drops this process's locks on it.
        self._wal_index = open(f"{file}-shm", "rb", buffering=0)  # noqa: SIM115

    def execute(self, sql: str) -> Any:
        return self._connection.execute(sql)

    def commits(self) -> int:
        """The counter `iChange` in the WAL index's header, which SQLite raises with each commit that wrote."""
        self._wal_index.seek(8)
        return int.from_bytes(self._wal_index.read(4), sys.byteorder)

    def size(self) -> int:
        return self.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchall()[0][0]

    def checkpoint(self) -> None:
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def close(self) -> None:
        self._connection.close()
        self._wal_index.close()


class PostgresDatabase:
    def __init__(self, server_url: str, name: str) -> None:
        self._server_url, self._name = server_url, name
        self._administer(f'CREATE DATABASE "{name}"')
        self.url = f"{server_url.rpartition('/')[0]}/{name}"
        self._connection = psycopg.connect(self.url, autocommit=True)
        self._others: list[psycopg.Connection] = []

    def execute(self, sql: str) -> Any:
        return self._connection.execute(sql)

    def commits(self) -> int:
        """The server's next transaction id. Only a transaction that writes takes one."""
        return int(self.execute("SELECT pg_snapshot_xmax(pg_current_snapshot())::text").fetchone()[0])

    def size(self) -> int:
        return self.execute("SELECT pg_database_size(current_database())").fetchone()[0]

    def checkpoint(self) -> None:
        self.execute("CHECKPOINT")

    @contextmanager
    def hurrying_autovacuum(self) -> Iterator[None]:
        """For a measurement in which seconds stand for hours. By default it comes once a minute."""
        self.execute("ALTER SYSTEM SET autovacuum_naptime = '2s'")
        self.execute("SELECT pg_reload_conf()")
        try:
            yield
        finally:
            self.execute("ALTER SYSTEM RESET autovacuum_naptime")
            self.execute("SELECT pg_reload_conf()")

    def leave_a_transaction_open(self) -> None:
        self._others.append(psycopg.connect(self.url))
        self._others[-1].execute("SELECT pg_current_xact_id()")

    def close(self) -> None:
        for connection in (self._connection, *self._others):
            connection.close()
        with suppress(psycopg.OperationalError):  # Ctrl-C reaches the server too.
            self._administer(f'DROP DATABASE "{self._name}" WITH (FORCE)')

    def _administer(self, sql: str) -> None:
        with psycopg.connect(self._server_url, autocommit=True) as connection:
            connection.execute(sql)


class CountingDatabase(PostgresDatabase):
    """On a server that has loaded `pg_stat_statements`."""

    def __init__(self, server_url: str, name: str) -> None:
        super().__init__(server_url, name)
        self.execute("CREATE EXTENSION pg_stat_statements")

    def statements(self) -> int:
        here = "dbid = (SELECT oid FROM pg_database WHERE datname = current_database())"
        return int(self.execute(f"SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE {here}").fetchone()[0])


Database = SqliteDatabase | PostgresDatabase
