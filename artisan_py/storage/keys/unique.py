"""Unique jobs. No constraint enforces them, since one would make a caller wait for another's uncommitted twin.

Dispatch skips a job whose twin it can be sure of. The first twin that a worker admits drops the others.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from sqlalchemy import BigInteger, Boolean, Connection, case, or_, select, update

from artisan_py.model.guards import Unique
from artisan_py.model.outcome import DUPLICATE
from artisan_py.storage.backends.statements import ForJobs, ForRows, constant
from artisan_py.storage.database import Database
from artisan_py.storage.schema import State

_MOST_DROPPED = 10_000
_KINDS = (False, True)
"""Whether a job is unique only until it is processed."""


class Uniqueness:
    def __init__(self, database: Database) -> None:
        self._database, self._jobs, backend = database, database.tables.jobs, database.backend
        self._twins = [ForRows(backend, partial(self._having_twins, kind), number=BigInteger) for kind in _KINDS]
        self._drop = [ForRows(backend, partial(self._dropping_twins, kind), number=BigInteger) for kind in _KINDS]
        self._standing = ForJobs(backend, self._jobs.c.id, self._reading_standing)
        self._own = ForJobs(backend, self._jobs.c.id, self._owning, lets_go=Boolean)

    def duplicates(self, connection: Connection, uniques: Mapping[int, Unique]) -> set[int]:
        """The places of the jobs that have a twin, in the table or before them."""
        numbers = [
            {(number,) for one in uniques.values() if one.until_processing is kind for number in one.numbers}
            for kind in _KINDS
        ]
        answers = [twins.ask(connection, list(rows)) for twins, rows in zip(self._twins, numbers, strict=True)]
        seen, duplicates = {number for answer in answers for (number,) in answer()}, set()
        for place, unique in uniques.items():
            if not seen.isdisjoint(unique.numbers):
                duplicates.add(place)
            seen.add(unique.number)
        return duplicates

    def standing(self, connection: Connection, job_ids: Sequence[int]) -> dict[int, tuple[bool, bool]]:
        """For each job: whether it is still unique, and whether a twin has started in its place."""
        rows = self._standing.ask(connection, [(job_id,) for job_id in job_ids])()
        return {job_id: (bool(current), bool(owned if current else marked)) for job_id, current, owned, marked in rows}

    def take_over(self, connection: Connection, owners: Mapping[int, tuple[int, bool]]) -> None:
        """These jobs start, each as (id, until processing) by its number. Their twins will be skipped."""
        self._own.ask(connection, list(owners.values()))
        for kind, drop in zip(_KINDS, self._drop, strict=True):
            drop.ask(connection, [(number,) for number, (_, its_kind) in owners.items() if its_kind is kind])

    def _having_twins(self, until_processing: bool, row: Any) -> Any:
        jobs = self._jobs
        twin = select(jobs.c.id).where(jobs.c.unique_key == row.number, self._unexpired(jobs)).limit(1)
        if until_processing:
            # The lock keeps workers from starting the twin before the caller's data, which it stands for, is committed.
            twin = twin.where(jobs.c.state + 0 != constant(State.RUNNING))
            twin = twin.with_for_update(read=True, key_share=True, skip_locked=True)
        # An older snapshot may show a twin that has finished since.
        twin = twin.where(~self._database.backend.keeps_snapshot)
        return select(row.number).where(twin.correlate_except(jobs).scalar_subquery().is_not(None))

    def _reading_standing(self, row: Any) -> Any:
        jobs, twin = self._jobs, self._jobs.alias("twin")
        owner = select(twin.c.id).where(twin.c.unique_key == jobs.c.unique_key, self._unexpired(twin))
        owner = owner.where(twin.c.id != jobs.c.id, twin.c.unique_owner).limit(1)
        is_current = jobs.c.unique_key.is_not(None) & self._unexpired(jobs)
        return select(jobs.c.id, is_current, owner.scalar_subquery(), jobs.c.verdict == DUPLICATE.dump()).where(
            row.matches
        )

    def _owning(self, row: Any) -> Any:
        jobs = self._jobs
        kept = case((row.lets_go, None), else_=jobs.c.unique_key)
        return update(jobs).where(row.matches).values(unique_key=kept, unique_owner=~row.lets_go)

    def _dropping_twins(self, until_processing: bool, row: Any) -> Any:
        jobs, among = self._jobs, self._database.backend.among
        twins = select(jobs.c.id).where(among(jobs.c.unique_key, select(row.number)), self._unexpired(jobs))
        twins = twins.where(jobs.c.unique_owner.is_not(True)).with_for_update(skip_locked=until_processing)
        twins = twins.limit(constant(_MOST_DROPPED))
        return update(jobs).where(among(jobs.c.id, twins)).values(unique_key=None, verdict=DUPLICATE.dump())

    def _unexpired(self, jobs: Any) -> Any:
        return or_(jobs.c.unique_until.is_(None), jobs.c.unique_until > self._database.now)
