import json
import os

import pytest

from artisan_py.storage.schema import REVISION


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_status_tells_what_is_pending_and_migrates_nothing(console, request, database):
    if database == "postgres":
        os.environ["DATABASE_URL"] = request.getfixturevalue("empty_postgres_url")
    assert "Pending" in console.run("migrate:status").out
    pending = json.loads(console.run("migrate:status", "--pending", "--json").out)
    assert pending[0] == {"migration": "0001_first_tables", "ran": False}
    assert pending[-1]["migration"].startswith(REVISION)
    assert "Migrated" in console.run("migrate").out
    assert console.run("migrate:status").out.count(" Ran\n") == len(pending)
    assert "No pending migrations" in console.run("migrate:status", "--pending").out
