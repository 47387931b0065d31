"""Why is this job not running?"""

import shlex
from collections.abc import Callable, Iterator
from typing import NamedTuple

from artisan_py.model.guards import Guards
from artisan_py.model.states import QUEUED
from artisan_py.monitor.steps import suspension_of
from artisan_py.monitor.workers import Worker
from artisan_py.monitor.write_lock import WriteLock
from artisan_py.storage.database import Database
from artisan_py.storage.jobs import refused
from artisan_py.storage.reports.job import StoredJob
from artisan_py.storage.reports.keys import key_lines
from artisan_py.storage.reports.queues import MOST_COUNTED_AHEAD, jobs_ahead
from artisan_py.wording import duration, moment


class Reason(NamedTuple):
    text: str
    jobs: tuple[int, ...] = ()
    """The jobs that are in the way."""
    command: str | None = None
    """What would remove the reason."""


def explain(
    database: Database,
    is_paused: Callable[[str], bool],
    write_lock: Callable[[], WriteLock | None],
    job: StoredJob,
    workers: list[Worker],
) -> list[Reason]:
    """Everything that holds the job back. Empty for one that has ended, or is running on a live worker."""
    if job.state == "running":
        return list(_lost_worker(job, workers))
    if job.state not in QUEUED:
        return []
    if step := suspension_of(database, job):
        reasons = [Reason(f"It is suspended at the step [{step.name}], and waits for {step.waits_for}.", step.jobs)]
    else:
        reasons = [*(_refusal(job) or _delay(job)), *_keys(database, job)]
    name = shlex.quote(job.queue)
    if is_paused(job.queue):
        if is_paused("*"):
            reasons.append(Reason("All queues are paused.", command="artisan-py queue:resume --all"))
        else:
            reasons.append(Reason(f"The [{job.queue}] queue is paused.", command=f"artisan-py queue:resume {name}"))
    if job.state != "delayed" and (lock := write_lock()):
        reasons.append(Reason(f"{lock.text} No job can start meanwhile.", (lock.job_id,) if lock.job_id else ()))
    takers = [worker for worker in workers if worker.takes_from(job.queue)]
    if not takers:
        command = f"artisan-py queue:work --queue={name}"
        reasons.append(Reason(f"No worker is working the [{job.queue}] queue.", command=command))
    return reasons or list(_turn(database, job, takers))


def _lost_worker(job: StoredJob, everyone: list[Worker]) -> Iterator[Reason]:
    worker = next((worker for worker in everyone if worker.row.id == job.worker_id), None)
    if worker is None or worker.condition == "dead":
        yield Reason("Its worker has died. Any other worker that runs, or starts, puts the job back in line.")
    elif worker.condition == "silent":
        yield Reason(f"Its worker has sent no heartbeat for {duration(worker.row.silent_for)}.")


def _refusal(job: StoredJob) -> list[Reason]:
    if job.refused_at is None:
        return []
    cause, limit = (job.error or "").partition(": ")[2], moment(job.refused_at + refused.PATIENCE)
    text = f"It waits for a newer worker, and fails if none has taken it by {limit}. {cause}"
    return [Reason(text, command="artisan-py queue:restart")]


def _delay(job: StoredJob) -> Iterator[Reason]:
    limits = Guards.load(job.guards).limits
    is_limited = limits is not None and job.waiting_for == limits.reason
    if job.state == "waiting" and is_limited:
        yield Reason(f"It is {job.waiting_for}, and waits in line for a window with room.")
    if job.state != "delayed" or job.available_at is None:
        return
    until = f"for another {duration(job.available_at - job.now)}, until {moment(job.available_at)}"
    if is_limited:
        yield Reason(f"It is {job.waiting_for} {until}.")
    elif job.waiting_for:
        yield Reason(f"It was released {until}: {job.waiting_for.rstrip('.')}.")
    elif job.exceptions:
        yield Reason(f"It raised an exception, and backs off {until}.")
    else:
        yield Reason(f"It is delayed {until}.")


def _keys(database: Database, job: StoredJob) -> Iterator[Reason]:
    if job.state == "delayed" and not job.waiting_for:
        return
    limits = {key.label: key.limit for key in Guards.load(job.guards).keys}
    for line in key_lines(database, job):
        if len(line.holders) + line.ahead < min(limits.get(line.label, 1), MOST_COUNTED_AHEAD):
            continue
        if line.holders:
            queued = tuple(holder for holder in line.holders if holder > 0)[:10]
            holder = "" if queued else " by a job that was dispatched with dispatch_sync"
            yield Reason(f"It needs the key [{line.label}], which is held{holder}.", queued)
        if line.first_ahead is not None:
            yield Reason(f"{_jobs_are(line.ahead)} ahead of it for the key [{line.label}].", (line.first_ahead,))


def _turn(database: Database, job: StoredJob, takers: list[Worker]) -> Iterator[Reason]:
    if job.state == "waiting":
        yield Reason(f"It is waiting for the key [{job.waiting_for}].")
        return
    if ahead := jobs_ahead(database, job):
        yield Reason(f"{_jobs_are(ahead)} ahead of it on the [{job.queue}] queue.")
    if all(len(worker.jobs) >= worker.row.concurrency for worker in takers):
        running = tuple(running.id for worker in takers for running in worker.jobs)
        yield Reason("Every worker of its queue is busy.", running[:10])
    elif not ahead:
        yield Reason("Nothing holds it back: it is next, and a worker is free.")


def _jobs_are(count: int) -> str:
    if count == 1:
        return "1 job is"
    return f"{'At least ' if count >= MOST_COUNTED_AHEAD else ''}{count:,} jobs are"
