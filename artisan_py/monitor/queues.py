"""The state of all queues and workers, for the dashboard, `queue:top` and Prometheus."""

from collections import Counter, defaultdict
from typing import Literal, NamedTuple

from artisan_py.model.job import ALL_QUEUES
from artisan_py.monitor.workers import WorkerHealth, check_workers
from artisan_py.queue.manager import QueueManager
from artisan_py.storage.jobs.failed import FailedJobs, FailureGroup
from artisan_py.storage.reports import running as inspecting
from artisan_py.storage.reports.queues import QueueBacklog, backlog
from artisan_py.storage.reports.running import RunningJob
from artisan_py.storage.workers.register import WorkerRow

Condition = Literal["working", "idle", "stopping", "stalled", "silent", "dead"]


class Worker(NamedTuple):
    row: WorkerRow
    condition: Condition
    jobs: list[RunningJob]

    def takes_from(self, queue: str) -> bool:
        return self.condition in ("working", "idle") and not {queue, ALL_QUEUES}.isdisjoint(self.row.queues)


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

    def total(self, state: str) -> int:
        return sum(getattr(one if state == "failed" else one.backlog, state) for one in self.queues)


class Failures(NamedTuple):
    """The failed jobs of one class and exception."""

    latest: FailureGroup
    queues: dict[str, int]

    @property
    def size(self) -> int:
        return sum(self.queues.values())


def count_jobs(queue: QueueManager) -> Counts:
    failed: Counter[str] = Counter()
    for group in FailedJobs(queue.settler).groups():
        failed[group.queue] += group.jobs
    return Counts({one.name: one for one in backlog(queue.store.database) if one.size}, failed)


def overview(queue: QueueManager, counts: Counts) -> Overview:
    """Every queue that has jobs or failures, is paused, or is named by a worker."""
    everyone, paused = workers(queue), queue.operations.paused()
    named = {name for worker in everyone for name in worker.row.queues}
    queues = []
    for name in sorted({*counts.backlogs, *counts.failed, *paused, *named} - {ALL_QUEUES}):
        jobs = counts.backlogs.get(name, QueueBacklog(name, 0, 0, 0, 0, None, None, False))
        jobs = jobs._replace(paused=name in paused or ALL_QUEUES in paused)
        queues.append(QueueOverview(jobs, counts.failed[name], sum(worker.takes_from(name) for worker in everyone)))
    return Overview(queues, everyone, ALL_QUEUES in paused)


def failures(queue: QueueManager) -> list[Failures]:
    """The group with the latest failure first."""
    merged: dict[tuple[str, str], Failures] = {}
    for group in FailedJobs(queue.settler).groups():
        merged.setdefault((group.name, group.exception), Failures(group, {})).queues[group.queue] = group.jobs
    return list(merged.values())


def workers(queue: QueueManager) -> list[Worker]:
    running = defaultdict(list)
    for job in inspecting.running_jobs(queue.store.database):
        running[job.worker_id].append(job)
    return [
        Worker(health.worker, _condition(health, health.worker.id in running), running[health.worker.id])
        for health in check_workers(queue.settler)
    ]


def _condition(health: WorkerHealth, has_jobs: bool) -> Condition:
    if not health.trouble:
        return "working" if has_jobs else "idle"
    if health.trouble == "dead":
        return "dead"
    if health.worker.lapsed:
        return "silent"
    return "stopping" if health.worker.stopping or has_jobs else "stalled"
