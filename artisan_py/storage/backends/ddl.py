"""The parts of the tables' definitions that each database spells in its own way."""

from typing import Any

from sqlalchemy import BigInteger, Integer, text

JOB_ID = BigInteger().with_variant(Integer, "sqlite")
NEVER_REUSE_IDS = {"sqlite_autoincrement": True}


def only_where(condition: str, dialect: str | None = None) -> dict[str, Any]:
    """The options of a partial index, for one dialect or for all. SQLAlchemy imports each that they name."""
    return {f"{name}_where": text(condition) for name in ("sqlite", "postgresql") if dialect in (name, None)}


def only_with(column: str, dialect: str | None = None) -> dict[str, Any]:
    """Keeps an index for the statements that ask about its first column.

    With the statistics of an empty queue, Postgres would read all of it to look up an id, which is its last.
    """
    return only_where(f"{column} IS NOT NULL", "postgresql") if dialect != "sqlite" else {}
