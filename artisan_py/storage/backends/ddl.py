"""The parts of the tables' definitions that each database spells in its own way."""

from typing import Any

from sqlalchemy import BigInteger, Integer, text

JOB_ID = BigInteger().with_variant(Integer, "sqlite")
NEVER_REUSE_IDS = {"sqlite_autoincrement": True}


def only_where(condition: str) -> dict[str, Any]:
    """The options of a partial index."""
    return {"sqlite_where": text(condition), "postgresql_where": text(condition)}
