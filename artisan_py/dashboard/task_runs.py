"""What became of a scheduled task's ticks."""

from collections.abc import Mapping
from typing import NamedTuple

from artisan_py.monitor import Fate, TaskRun
from artisan_py.monitor.workers import Worker


class RunOutcome(NamedTuple):
    tick: float
    tone: str
    label: str
    detail: str = ""
    job_id: int | None = None


def outcome_of(run: TaskRun, fates: Mapping[int, Fate], workers: list[Worker]) -> RunOutcome:
    if run.error:
        return RunOutcome(run.tick, "failed", "not queued", run.error)
    if run.skipped:
        return RunOutcome(run.tick, "skipped", "skipped", run.skipped.capitalize())
    if run.job_id is None:
        return RunOutcome(run.tick, "idle", "ran", "The scheduler ran it itself")
    if (fate := fates.get(run.job_id)) is None:
        return RunOutcome(run.tick, "idle", "ended", "No record of its job is kept")
    if fate.state == "ready" and not any(worker.takes_from(fate.queue) for worker in workers):
        return RunOutcome(
            run.tick, "troubled", "no worker", f"No worker is working the [{fate.queue}] queue", run.job_id
        )
    return RunOutcome(run.tick, fate.state, fate.state, fate.error or "", run.job_id)
