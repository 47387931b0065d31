import importlib

import pytest

IMPORTS = """
import asyncio, sqlite3, ssl
import asyncpg, pg8000, psycopg, psycopg2
from sqlalchemy import *
from sqlalchemy import event
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import sessionmaker

def make(driver, url, **options):
    "The plain face of an engine with any driver."
    url = make_url(url)
    url = url.set(drivername=f"{url.get_backend_name()}+{driver}")
    if driver in ("asyncpg", "psycopg_async", "aiosqlite"):
        return create_async_engine(url, **options).sync_engine
    return create_engine(url, **options)
"""


@pytest.fixture
def application(project, adopt):
    """Boot with `sessions` naming the `engine` that the code makes, or else its `sessions`."""
    modules = []

    def application(code):
        project.write("app/db.py", f"{IMPORTS}\n{code}\nsessions = globals().get('sessions', engine)\n")
        app = adopt(sessions="app.db:sessions")
        modules.append(importlib.import_module("app.db"))
        return app

    yield application
    for module in modules:
        module.engine.dispose(close=not module.engine.dialect.is_async)
