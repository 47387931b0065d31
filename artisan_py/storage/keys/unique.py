"""Unique jobs. No constraint enforces them, since one would make a caller wait for another's uncommitted twin.

Dispatch skips a job whose twin it can be sure of. The first twin that a worker admits drops the others.
"""

from sqlalchemy import ColumnElement, Connection, func, or_, select, update

from artisan_py.model.job import Claim, Unique, Verdict
from artisan_py.storage.database import Database
from artisan_py.storage.schema import State

DUPLICATE = Verdict("skip", "a duplicate of a unique job")


def has_twin(connection: Connection, database: Database, unique: Unique) -> bool:
    jobs = database.tables.jobs
    twin = select(jobs.c.id).where(jobs.c.unique_key == unique.number, _unexpired(database)).limit(1)
    if unique.until_processing:
        # The lock keeps workers from starting the twin before the caller's data, which it now stands for, is committed.
        twin = twin.where(jobs.c.state + 0 != State.RUNNING).with_for_update(
            read=True, key_share=True, skip_locked=True
        )
    if database.is_postgres:
        # An older snapshot may show a twin that has finished since.
        twin = twin.where(func.current_setting("transaction_isolation") == "read committed")
    return connection.scalar(twin) is not None


def admit(connection: Connection, database: Database, claim: Claim, unique: Unique) -> bool:
    """Say whether the job may run, and if so mark its twins. The caller holds the key's lock."""
    jobs = database.tables.jobs
    is_current = (jobs.c.unique_key == unique.number) & _unexpired(database)
    this = jobs.c.id == claim.id
    current, verdict = connection.execute(select(is_current, jobs.c.verdict).where(this)).one()
    if not current:
        return bool(verdict != DUPLICATE.dump())
    if connection.scalar(select(jobs.c.id).where(is_current, ~this, jobs.c.unique_owner).limit(1)):
        return False
    twins = select(jobs.c.id).where(is_current, ~this).with_for_update(skip_locked=unique.until_processing)
    dropped = {"unique_key": None, "verdict": DUPLICATE.dump()}
    connection.execute(update(jobs).where(database.among(jobs.c.id, twins)).values(dropped))
    started = {"unique_key": None} if unique.until_processing else {"unique_owner": True}
    connection.execute(update(jobs).where(this).values(started))
    return True


def _unexpired(database: Database) -> ColumnElement[bool]:
    until = database.tables.jobs.c.unique_until
    return or_(until.is_(None), until > database.now)
