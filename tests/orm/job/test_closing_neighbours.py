"""A timeout closes its job's connection while other jobs look for the holder of SQLite's write lock."""

import asyncio
import sqlite3
from types import SimpleNamespace

import aiosqlite
import pytest

from artisan_py.orm import write_lock


def is_open(driver):
    connection = SimpleNamespace(connection=SimpleNamespace(driver_connection=driver))
    return write_lock.is_open(SimpleNamespace(is_sqlite=True, live_connection=lambda: connection))


@pytest.mark.parametrize("stage", ["closing", "closed"])
def test_a_connection_that_was_closed_under_its_transaction_holds_no_lock(stage):
    async def check():
        plain = sqlite3.connect(":memory:", check_same_thread=False)
        async with aiosqlite.Connection(lambda: plain, 1) as driver:
            await driver.execute("BEGIN IMMEDIATE")
            before = is_open(driver)
            plain.close() if stage == "closing" else await driver.close()
            return before, is_open(driver)

    assert asyncio.run(check()) == (True, False)
