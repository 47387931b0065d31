"""Jobs, one by one and in their groups: failures of one kind, batches, and the lines for keys."""

from functools import partial
from typing import NamedTuple

from artisan_py import context
from artisan_py.model.steps import has_steps, is_never
from artisan_py.monitor.steps import steps_of, suspension_of
from artisan_py.storage.database import Database
from artisan_py.storage.reports import failures, listing
from artisan_py.storage.reports.batches import BatchList
from artisan_py.storage.reports.causes import tree_of
from artisan_py.storage.reports.failures import FailureGroup
from artisan_py.storage.reports.job import StoredJob, attempts_of, find_job
from artisan_py.storage.reports.keys import held_keys, key_lines
from artisan_py.storage.steps.journal import deadline_of


class Failures(NamedTuple):
    """The failed jobs of one class and exception."""

    latest: FailureGroup
    queues: dict[str, int]

    @property
    def size(self) -> int:
        return sum(self.queues.values())


class Jobs:
    def __init__(self, database: Database) -> None:
        self._database, batches = database, BatchList(database)
        self.page = partial(listing.browse, database)
        self.stream = partial(listing.stream, database)
        self.listed_queues = partial(listing.listed_queues, database)
        self.failed_ids = partial(failures.failed_ids, database)
        self.last_message = partial(failures.last_message, database)
        self.held_keys, self.key_lines = partial(held_keys, database), partial(key_lines, database)
        self.attempts, self.tree = partial(attempts_of, database), partial(tree_of, database)
        self.steps = partial(steps_of, database)
        self.batch, self.batches = batches.committed, batches.page

    def find(self, job_id: int) -> StoredJob | None:
        job = find_job(self._database, job_id)
        if job and job.available_at and is_never(job.available_at - job.now):
            job = job._replace(available_at=None)
        if job and job.retry_until and has_steps(job.options):
            job = job._replace(retry_until=self._deadline(job))
        return job and job._replace(context=context.without_hidden(job.context))

    def failures(self) -> list[Failures]:
        """The group with the latest failure first."""
        merged: dict[tuple[str, str], Failures] = {}
        for group in failures.failure_groups(self._database):
            merged.setdefault((group.name, group.exception), Failures(group, {})).queues[group.queue] = group.jobs
        return list(merged.values())

    def _deadline(self, job: StoredJob) -> float | None:
        """A suspended job has none until it resumes."""
        database, tables = self._database, self._database.tables
        if suspension_of(database, job):
            return None
        return deadline_of(
            database, tables.failed_jobs if job.failed_at else tables.jobs, job.id, job.failed_at or job.now
        )
