"""Whether workers are really taking jobs, judged from the register without disturbing them."""

from collections.abc import Iterable
from typing import NamedTuple

from artisan_py.model.job import ALL_QUEUES
from artisan_py.storage.jobs.settle import Settler
from artisan_py.storage.workers.liveness import LifeLocks
from artisan_py.storage.workers.register import WorkerRow, WorkerStore


class WorkerHealth(NamedTuple):
    worker: WorkerRow
    trouble: str | None
    """Why it takes no jobs, if it does not."""

    def works(self, queue: str) -> bool:
        return not {queue, ALL_QUEUES}.isdisjoint(self.worker.queues)


def check_workers(settler: Settler) -> list[WorkerHealth]:
    database = settler.store.database
    locks, store = LifeLocks(database), WorkerStore(settler)
    rows, excused = database.read(store.all), set()
    if any(row.lapsed for row in rows) and database.is_write_locked():
        # A job that has written holds SQLite's lock to its end, and so keeps its own worker's heartbeats out.
        excused = {job.worker_id for job in database.read(store.running)}
    return [WorkerHealth(row, _trouble(row, locks, row.id in excused)) for row in rows]


def unserved(workers: list[WorkerHealth], queues: Iterable[str]) -> list[str]:
    """Those of the queues from which none of the workers is taking jobs."""
    return [queue for queue in queues if not any(one.works(queue) and not one.trouble for one in workers)]


def _trouble(worker: WorkerRow, locks: LifeLocks, may_be_silent: bool) -> str | None:
    if locks.probe(worker.id) == "dead":
        return "dead"
    if worker.lapsed and not may_be_silent:
        return f"silent for {worker.silent_for:.0f} s"
    if worker.stopping:
        return "stopping"
    return None if worker.consuming else "not taking jobs"
