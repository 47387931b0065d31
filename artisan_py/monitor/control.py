"""What an operator changes."""

from artisan_py.queue.manager import QueueManager
from artisan_py.storage.jobs.failed import FailedJobs
from artisan_py.storage.reports.batches import BatchList
from artisan_py.storage.workers.register import WorkerStore


class Control:
    def __init__(self, queue: QueueManager, register: WorkerStore) -> None:
        failed = FailedJobs(queue.store)
        self.pause, self.resume, self.clear = queue.pause, queue.resume, queue.operations.clear
        self.cancel, self.retry, self.forget = queue.operations.cancel, failed.retry, failed.forget
        self.prune_batches = BatchList(queue.store.database).prune
        self.restart_workers = register.request_restart
