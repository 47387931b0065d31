"""Whether workers are really taking jobs, judged from the register without disturbing them."""

from typing import Literal, NamedTuple

from artisan_py.model.job import ALL_QUEUES
from artisan_py.storage.database import Database
from artisan_py.storage.reports.workers import RunningJob, running_jobs
from artisan_py.storage.workers.liveness import LifeLocks
from artisan_py.storage.workers.register import WorkerRow, WorkerStore
from artisan_py.wording import duration

Condition = Literal["working", "idle", "stopping", "stalled", "blocked", "silent", "dead"]


class Worker(NamedTuple):
    row: WorkerRow
    condition: Condition
    jobs: list[RunningJob]

    @property
    def trouble(self) -> str | None:
        """Why it is not healthy, if it is not."""
        if self.row.failing_step and self.condition not in ("dead", "silent"):
            return f"{self.row.failing_step} keeps failing"
        if self.condition in ("stopping", "stalled"):
            return "stopping" if self.row.stopping else "not taking jobs"
        if self.condition == "blocked":
            return "waits for SQLite's write lock"
        return {"dead": "dead", "silent": f"silent for {duration(self.row.silent_for)}"}.get(self.condition)

    def takes_from(self, queue: str) -> bool:
        return self.condition in ("working", "idle", "blocked") and not {queue, ALL_QUEUES}.isdisjoint(self.row.queues)


def workers(database: Database, register: WorkerStore) -> list[Worker]:
    running, rows, locks = running_jobs(database), database.read(register.all), LifeLocks(database)
    # A job that has written holds SQLite's lock to its end, and so keeps every worker's heartbeats out.
    is_locked = any(row.lapsed for row in rows) and database.is_write_locked()

    def condition(row: WorkerRow, has_jobs: bool) -> Condition:
        if (life := locks.probe(row.id)) == "dead":
            return "dead"
        if row.lapsed and not (is_locked and has_jobs):
            return "blocked" if is_locked and life == "alive" and not row.stopping else "silent"
        if row.consuming and not row.stopping:
            return "working" if has_jobs else "idle"
        return "stopping" if row.stopping or has_jobs else "stalled"

    return [Worker(row, condition(row, row.id in running), running.get(row.id, [])) for row in rows]
