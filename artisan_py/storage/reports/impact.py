"""How many jobs an operator's action would touch, for asking beforehand."""

from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Table, func, select

from artisan_py.model.flows import BATCH_BEGINS, BATCH_ENDS
from artisan_py.model.steps import ChildState
from artisan_py.storage.database import Database
from artisan_py.storage.reports.batches import BatchDetails, BatchList
from artisan_py.storage.reports.failures import matching
from artisan_py.storage.reports.job import StoredJob


class Impact(NamedTuple):
    jobs: int
    links: int = 0
    """Those that wait behind the jobs, or behind their batch, in a chain."""
    members: int = 0
    """The others of their batch that are skipped, or no longer are."""
    gathered: int = 0
    """Those that the jobs have gathered, and that go along with them."""
    until: float | None = None
    """When the latest of the jobs failed. As a selector, it spares those that fail later."""

    @property
    def total(self) -> int:
        return self.jobs + self.links + self.members + self.gathered


class Impacts:
    def __init__(self, database: Database) -> None:
        self._database, self._tables = database, database.tables

    def of_cancelling(self, job: StoredJob) -> Impact:
        links, gathered = self._links_of([job.chain_id]), self._gathered_by([job.id], ChildState.PENDING)
        batch = BatchList(self._database).details(job.batch_id) if job.batch_id else None
        if not batch or batch.options.allow_failures or batch.row.cancelled_at:
            return Impact(1, links, 0, gathered)
        others = max(batch.row.pending_jobs - links - 1 - self._running_in(batch, job.id), 0)
        return Impact(1, links + self._links_of([batch.chain_id]), others, gathered)

    def of_forgetting(self, ids: list[int] | None = None, **selectors: str | None) -> Impact:
        return self._of_rows(self._tables.failed_jobs, self._chosen(ids, selectors))

    def of_retrying(self, ids: list[int] | None = None, **selectors: str | None) -> Impact:
        failed, chosen = self._tables.failed_jobs, self._chosen(ids, selectors)
        gathered = self._gathered_by(select(failed.c.id).where(chosen), ChildState.FAILED)
        return self._of_rows(failed, chosen)._replace(gathered=gathered)

    def of_cancelling_batch(self, batch: BatchDetails) -> Impact:
        return Impact(max(batch.row.pending_jobs - self._running_in(batch), 0), self._links_of([batch.chain_id]))

    def of_retrying_batch(self, batch: BatchDetails) -> Impact:
        failed, table = self.of_retrying(batch_id=batch.row.id), self._tables.skipped_jobs
        skipped = self._of_rows(table, table.c.batch_id == batch.row.id)
        return Impact(failed.jobs, failed.links + skipped.links, skipped.jobs, failed.gathered)

    def _chosen(self, ids: list[int] | None, selectors: dict[str, str | None]) -> ColumnElement[bool]:
        return matching(self._database, **selectors) if ids is None else self._tables.failed_jobs.c.id.in_(ids)

    def _gathered_by(self, parent_ids: Any, state: ChildState) -> int:
        """With those that they have gathered in turn."""
        children = self._tables.gathered_jobs.c
        some = select(children.child_id).where(children.state == state)
        found = some.where(children.job_id.in_(parent_ids)).cte(recursive=True)
        found = found.union(some.where(children.job_id == found.c.child_id))
        return self._count(found.c.child_id.not_in(parent_ids))

    def _of_rows(self, table: Table, chosen: ColumnElement[bool]) -> Impact:
        counting = select(func.count(), *map(func.max, [table.c.failed_at] if "failed_at" in table.c else []))
        jobs, *until = self._database.read(lambda own: own.execute(counting.select_from(table).where(chosen)).one())
        chains = select(table.c.chain_id).where(chosen, table.c.chain_id.is_not(None))
        return Impact(jobs, self._links_of(chains), 0, 0, *until)

    def _links_of(self, chain_ids: Any) -> int:
        links = self._tables.job_links
        is_a_job = (~links.c.job.contains(f'"name": "{mark}"') for mark in (BATCH_BEGINS, BATCH_ENDS))
        return self._count(links.c.chain_id.in_(chain_ids), *is_a_job)

    def _running_in(self, batch: BatchDetails, besides: int = 0) -> int:
        jobs = self._tables.jobs
        # Joined to a text, so that the few running jobs are looked at and not the batch's many.
        return self._count(self._database.is_running(), jobs.c.batch_id + "" == batch.row.id, jobs.c.id != besides)

    def _count(self, *conditions: ColumnElement[bool]) -> int:
        return self._database.read(lambda own: own.execute(select(func.count()).where(*conditions)).scalar_one())
