"""Other code asks a backend what it can do, and never for its name."""

import ast
import re
from pathlib import Path

import pytest

import artisan_py

ROOT = Path(artisan_py.__file__).parent
EXEMPT = ("storage/backends/", "orm/", "storage/migrations/versions/0001_", "laravel/database.py")
"""The last reads Laravel's own words for databases, to word an error."""
LOCK_FILES = "storage/workers/liveness.py"
"""It uses the sqlite3 module as a file lock, whatever the queue's database is."""
DIALECT = re.compile("sqlite|postgres|psycopg|asyncpg|pg8000", re.IGNORECASE)


def dialects_named(source):
    """Text with a space in it is a message, and a string by itself is a docstring."""
    nodes = list(ast.walk(ast.parse(source))) if DIALECT.search(source) else []
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)}
    values = [value for node in nodes if node not in docstrings for _, value in ast.iter_fields(node)]
    return [value for value in values if isinstance(value, str) and " " not in value and DIALECT.search(value)]


def test_no_dialect_is_named_outside_the_backends_and_the_orm():
    files = {file.relative_to(ROOT).as_posix(): file for file in ROOT.rglob("*.py")}
    named = {name: dialects_named(file.read_text()) for name, file in files.items() if not name.startswith(EXEMPT)}
    assert set(named.pop(LOCK_FILES)) == {"sqlite3"}
    assert {name: found for name, found in named.items() if found} == {}


@pytest.mark.parametrize(
    "source",
    [
        "if engine.dialect.name == 'postgresql': pass",
        "from sqlalchemy.dialects.sqlite import insert",
        "import psycopg",
        "database.is_postgres",
        "Index('name', sqlite_where=condition)",
        "url = f'sqlite:///{file}'",
    ],
)
def test_each_way_to_name_a_dialect_is_found(source):
    assert dialects_named(source)
