"""A commit of ours is on the disk when it returns."""

import pytest
from sqlalchemy import text

from artisan_py import DB

FULL = 2


@pytest.mark.only("sqlite")
def test_the_queues_and_the_sessions_connections_sync_each_commit(app):
    def settings(connection):
        return [connection.scalar(text(f"PRAGMA {name}")) for name in ("journal_mode", "synchronous")]

    with DB.transaction() as session:
        assert settings(session) == app.database.read(settings) == ["wal", FULL]
