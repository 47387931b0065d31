"""The one API through which the console, the dashboard and Prometheus read and steer the queue: `app.monitor`."""

from functools import partial

from artisan_py.monitor.explain import explain
from artisan_py.monitor.jobs import Jobs
from artisan_py.monitor.queues import Queues
from artisan_py.monitor.steps import ListedStep as ListedStep
from artisan_py.monitor.workers import workers
from artisan_py.monitor.write_lock import write_lock
from artisan_py.queue.flows.stored_batches import StoredBatches
from artisan_py.queue.manager import QueueManager
from artisan_py.storage.backends.patience import WriteLockError as WriteLockError
from artisan_py.storage.backends.patience import waiting_at_most
from artisan_py.storage.flows.pruning import prune_batches
from artisan_py.storage.jobs.failed import FailedJobs
from artisan_py.storage.jobs.failed import RetryReport as RetryReport
from artisan_py.storage.reports.batches import BatchList
from artisan_py.storage.reports.causes import Node as Node
from artisan_py.storage.reports.impact import Impact as Impact
from artisan_py.storage.reports.impact import Impacts
from artisan_py.storage.reports.job import Attempt as Attempt
from artisan_py.storage.reports.job import Fate as Fate
from artisan_py.storage.reports.job import StoredJob as StoredJob
from artisan_py.storage.reports.job import fates
from artisan_py.storage.reports.keys import KeyLine as KeyLine
from artisan_py.storage.reports.listing import PAGE_SIZE as PAGE_SIZE
from artisan_py.storage.reports.listing.pages import Filter as Filter
from artisan_py.storage.reports.listing.pages import ListedJob as ListedJob
from artisan_py.storage.reports.listing.pages import Position as Position
from artisan_py.storage.reports.metrics import DAY as DAY
from artisan_py.storage.reports.metrics import HOUR as HOUR
from artisan_py.storage.reports.metrics import Span as Span
from artisan_py.storage.reports.metrics import Sums as Sums
from artisan_py.storage.reports.migrations import migrations
from artisan_py.storage.reports.queues import QueueBacklog as QueueBacklog
from artisan_py.storage.reports.workers import RunningJob as RunningJob
from artisan_py.storage.schedule import TaskRun as TaskRun
from artisan_py.storage.workers.register import WorkerStore


class Control:
    """What an operator changes."""

    def __init__(self, queue: QueueManager, register: WorkerStore) -> None:
        failed, self._batches = FailedJobs(queue.store), StoredBatches(queue, queue.store)
        self.pause, self.resume, self.clear = queue.pause, queue.resume, queue.operations.clear
        self.cancel, self.retry, self.forget = queue.operations.cancel, failed.retry, failed.forget
        self.retry_batch, self.prune_batches = failed.retry_batch, partial(prune_batches, queue.store)
        self.restart_workers, self.waiting_at_most = register.request_restart, waiting_at_most

    def cancel_batch(self, batch_id: str) -> bool:
        """False if the batch had nothing left to cancel."""
        self._batches.cancel(batch_id)
        batch = self._batches.find(batch_id)
        return bool(batch and batch.cancelled_at)


class Monitor:
    def __init__(self, queue: QueueManager) -> None:
        database, register = queue.store.database, WorkerStore(queue.store)
        self.workers = partial(workers, database, register)
        self.dead_workers = register.deaths.recent
        self.queues = Queues(database, queue.operations, self.workers)
        self.jobs = Jobs(database)
        self.write_lock = partial(write_lock, database, register)
        self.explain = partial(explain, database, queue.is_paused, self.write_lock)
        self.batch_details = BatchList(database).details
        self.fates = partial(fates, database)
        self.impact = Impacts(database)
        self.control = Control(queue, register)
        self.migrations = partial(migrations, database)
        self.history_seconds = queue.store.retention.seconds
        self.now = database.current_time
