"""How long the queues are, who works them, and how much they get done."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from artisan_py.model.job import ALL_QUEUES
from artisan_py.monitor.activity import Activity
from artisan_py.monitor.workers import Worker
from artisan_py.storage.database import Database
from artisan_py.storage.jobs.control import Operations
from artisan_py.storage.reports import metrics
from artisan_py.storage.reports.failures import failure_groups
from artisan_py.storage.reports.queues import QueueBacklog, backlog


class Counts(NamedTuple):
    """The part of an overview that takes longer the more jobs there are. Both are by queue."""

    backlogs: dict[str, QueueBacklog]
    failed: Counter[str]


class QueueOverview(NamedTuple):
    backlog: QueueBacklog
    failed: int
    workers: int

    @property
    def is_unattended(self) -> bool:
        return not self.workers and not self.backlog.paused and self.backlog.ready + self.backlog.waiting > 0


class Overview(NamedTuple):
    queues: list[QueueOverview]
    workers: list[Worker]
    all_paused: bool

    @property
    def orphans(self) -> int:
        """The jobs that count as running until somebody recovers them from their dead worker."""
        return sum(len(worker.jobs) for worker in self.workers if worker.condition == "dead")

    def total(self, state: str) -> int:
        return sum(getattr(one if state == "failed" else one.backlog, state) for one in self.queues)


class Queues:
    def __init__(self, database: Database, operations: Operations, workers: Callable[[], list[Worker]]) -> None:
        self._database, self._workers = database, workers
        self.size, self.paused = operations.size, operations.paused
        self.backlog = partial(backlog, database)
        self.activity = partial(Activity, database)
        self.totals = partial(metrics.totals, database)

    def count(self) -> Counts:
        failed: Counter[str] = Counter()
        for group in failure_groups(self._database):
            failed[group.queue] += group.jobs
        return Counts({one.name: one for one in self.backlog() if one.size}, failed)

    def overview(self, counts: Counts) -> Overview:
        """Every queue that has jobs or failures, is paused, or is named by a worker."""
        workers, paused = self._workers(), self.paused()
        named = {name for worker in workers for name in worker.row.queues}
        queues = []
        for name in sorted({*counts.backlogs, *counts.failed, *paused, *named} - {ALL_QUEUES}):
            jobs = counts.backlogs.get(name, QueueBacklog(name, 0, 0, 0, 0, None, None, False))
            jobs = jobs._replace(paused=name in paused or ALL_QUEUES in paused)
            queues.append(QueueOverview(jobs, counts.failed[name], sum(worker.takes_from(name) for worker in workers)))
        return Overview(queues, workers, ALL_QUEUES in paused)
