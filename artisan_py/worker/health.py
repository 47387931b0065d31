"""Whether workers are really taking jobs, judged from the register without disturbing them."""

from collections.abc import Iterable
from typing import NamedTuple

from artisan_py.database.life_locks import LifeLocks
from artisan_py.database.records import ALL_QUEUES
from artisan_py.database.settle import Settler
from artisan_py.database.workers import WorkerRow, WorkerStore


class WorkerHealth(NamedTuple):
    worker: WorkerRow
    trouble: str | None
    """Why it takes no jobs, if it does not."""

    def works(self, queue: str) -> bool:
        return not {queue, ALL_QUEUES}.isdisjoint(self.worker.queues)


def check_workers(settler: Settler) -> list[WorkerHealth]:
    database = settler.store.database
    locks = LifeLocks(database)
    return [WorkerHealth(row, _trouble(row, locks)) for row in database.read(WorkerStore(settler).all)]


def unserved(workers: list[WorkerHealth], queues: Iterable[str]) -> list[str]:
    """Those of the queues from which none of the workers is taking jobs."""
    return [queue for queue in queues if not any(one.works(queue) and not one.trouble for one in workers)]


def _trouble(worker: WorkerRow, locks: LifeLocks) -> str | None:
    if locks.is_dead(worker.id):
        return "dead"
    if worker.lapsed:
        return f"silent for {worker.silent_for:.0f} s"
    if worker.stopping:
        return "stopping"
    return None if worker.consuming else "not taking jobs"
