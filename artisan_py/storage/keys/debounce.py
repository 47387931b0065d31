"""Debounced jobs. Until one starts, `unique_key` has the number of its twins and `unique_until` their latest start.

A dispatch removes the twins that it can take without waiting for anybody. Any other is skipped when it is claimed.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import BigInteger, Connection, Double, case, func, select, tuple_, update

from artisan_py.model.guards import Debounce, Guards
from artisan_py.model.job import Claim
from artisan_py.model.outcome import REPLACED, Outcome, Settlement
from artisan_py.storage.backends.statements import ForJobs, ForRows, constant
from artisan_py.storage.columns import light_claim
from artisan_py.storage.database import Database

Newcomers = Sequence[tuple[int, float, Debounce]]
"""Jobs that have just been inserted, each as its id, its delay and its debounce."""


class Debouncing:
    def __init__(self, database: Database) -> None:
        self._database, self._jobs, backend = database, database.tables.jobs, database.backend
        jobs = self._jobs
        self._wait = ForJobs(backend, jobs.c.id, self._waiting, number=BigInteger, delay=Double, max_wait=Double)
        self._replaced = ForRows(backend, self._finding_replaced, number=BigInteger, job=BigInteger)
        self._outdated = ForJobs(backend, jobs.c.id, self._finding_outdated)
        self._start = ForJobs(backend, jobs.c.id, lambda row: update(jobs).where(row.matches).values(unique_key=None))

    def begin_waits(self, connection: Connection, newcomers: Newcomers) -> None:
        """From now, even for a job that was held for a while."""
        self._wait.ask(connection, [(job_id, one.number, delay, one.max_wait) for job_id, delay, one in newcomers])

    def replaced_by(self, connection: Connection, newcomers: Newcomers) -> list[Settlement]:
        """The twins to remove, which are now locked. Their claims have no keys, since nobody waits behind them."""
        lasts = {one.number: job_id for job_id, _, one in newcomers}
        twins = map(Claim._make, self._replaced.ask(connection, list(lasts.items()))())
        without_keys = (one._replace(guards=Guards.load(one.guards)._replace(keys=()).dump()) for one in twins)
        return [Settlement(claim, Outcome.SKIPPED, reason=REPLACED) for claim in without_keys]

    def outdated(self, connection: Connection, job_ids: Sequence[int]) -> set[int]:
        """Those of the claimed jobs that have a later twin, where neither has started."""
        return {job_id for (job_id,) in self._outdated.ask(connection, [(job_id,) for job_id in job_ids])()}

    def start(self, connection: Connection, job_ids: Sequence[int]) -> None:
        """From now on the jobs are nobody's twins, also while they back off or are suspended."""
        self._start.ask(connection, [(job_id,) for job_id in job_ids])

    def _waiting(self, row: Any) -> Any:
        jobs, twin, now = self._jobs, self._jobs.alias("twin"), self._database.now
        inherited = select(twin.c.unique_until).where(twin.c.unique_key == row.number, twin.c.verdict.is_(None))
        inherited = inherited.limit(constant(1)).correlate_except(twin)
        latest = case((row.max_wait.is_not(None), func.coalesce(inherited.scalar_subquery(), now + row.max_wait)))
        due = case((latest < now + row.delay, latest), else_=now + row.delay)
        return update(jobs).where(row.matches).values(unique_key=row.number, unique_until=latest, available_at=due)

    def _finding_replaced(self, row: Any) -> Any:
        jobs, keys, backend = self._jobs, self._database.tables.job_keys, self._database.backend
        has_keys = select(keys.c.job_id).where(keys.c.job_id == jobs.c.id).limit(constant(1)).scalar_subquery()
        twins = select(*light_claim(jobs)).where(
            backend.among(jobs.c.unique_key, select(row.number)),
            ~backend.among(jobs.c.id, select(row.job)),
            jobs.c.worker_id.is_(None),
            jobs.c.verdict.is_(None),
            # Taking a due job out of a key's line needs the key's lock, which a caller must not wait for.
            (jobs.c.available_at > backend.now) | has_keys.is_(None),
            # Locking a row that has changed since an old snapshot would fail the caller's transaction.
            ~backend.keeps_snapshot,
        )
        return twins.with_for_update(skip_locked=True, of=jobs)

    def _finding_outdated(self, row: Any) -> Any:
        jobs, twin = self._jobs, self._jobs.alias("twin")
        later = select(twin.c.id).where(twin.c.unique_key == jobs.c.unique_key, twin.c.verdict.is_(None))
        later = later.where(tuple_(twin.c.created_at, twin.c.id) > tuple_(jobs.c.created_at, jobs.c.id))
        return select(jobs.c.id).where(row.matches, later.limit(constant(1)).scalar_subquery().is_not(None))
