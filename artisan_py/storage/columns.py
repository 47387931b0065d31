"""Expressions that several statements share."""

from typing import Any

from sqlalchemy import ColumnElement, Table, case, func, null

from artisan_py.model.job import Claim
from artisan_py.storage.database import Database

_LONGEST_PAYLOAD = 10_000


def due_by_now(database: Database) -> ColumnElement[float]:
    """A new due time for a job that must not wait. One that is due already keeps its place."""
    available_at = database.tables.jobs.c.available_at
    return case((available_at > database.now, database.now), else_=available_at)


def light_claim(jobs: Table) -> list[Any]:
    """For ending a job without running it. History abridges a long payload, and does without a huge one."""
    lighter = {"context": null(), "payload": case((func.length(jobs.c.payload) <= _LONGEST_PAYLOAD, jobs.c.payload))}
    return [lighter.get(name, jobs.c[name]) for name in Claim._fields]


def error_of(failed: Table) -> ColumnElement[str]:
    return failed.c.exception + ": " + failed.c.message
