"""Counts what a database is really asked, below SQLAlchemy and below our own short cuts."""

import os
import re
import sys
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from sqlalchemy import event


@dataclass
class Traffic:
    statements: int = 0
    commits: int = 0
    """On Postgres, a read outside a transaction counts too."""


@contextmanager
def counting(engine, folder):
    """The counts are there once the block has ended."""
    traffic, tracer = Traffic(), _SqliteTracer() if engine.dialect.name == "sqlite" else _PostgresTracer(folder)
    engine.dispose()
    event.listen(engine, "connect", tracer.start)
    event.listen(engine, "close", tracer.stop)
    try:
        yield traffic
    finally:
        engine.dispose()
        event.remove(engine, "connect", tracer.start)
        event.remove(engine, "close", tracer.stop)
    traffic.statements, traffic.commits = tracer.counts()
    assert traffic.statements > 0


class _SqliteTracer:
    def __init__(self):
        self._statements = []

    def start(self, connection, record):
        # An idle worker asks for PRAGMA data_version as often as time allows.
        connection.set_trace_callback(lambda text: text.startswith("PRAGMA") or self._statements.append(text))

    def stop(self, connection, record):
        pass

    def counts(self):
        return len(self._statements), self._statements.count("COMMIT")


class _PostgresTracer:
    """Reads libpq's record of the protocol's messages."""

    def __init__(self, folder):
        if sys.platform != "linux":
            pytest.skip("psycopg traces connections only on Linux.")
        self._folder, self._files = folder, []

    def start(self, connection, record):
        self._files.append(file := self._folder / f"trace-{connection.info.backend_pid}")
        record.info["trace"] = os.open(file, os.O_WRONLY | os.O_CREAT)
        connection.pgconn.trace(record.info["trace"])

    def stop(self, connection, record):
        connection.pgconn.untrace()
        os.close(record.info.pop("trace"))

    def counts(self):
        text = "".join(file.read_text(errors="replace") for file in self._files)
        statements, idle = r"\tF\t\d+\t(?:Execute|Query)\t", r"\tB\t5\tReadyForQuery\t I"
        return len(re.findall(statements, text)), len(re.findall(idle, text))
