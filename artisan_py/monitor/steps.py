"""A job's steps, and what it is suspended for."""

from typing import NamedTuple

from artisan_py import payload
from artisan_py.model import records
from artisan_py.model.steps import SUSPENDED, Step, Value
from artisan_py.storage.database import Database
from artisan_py.storage.reports.job import StoredJob
from artisan_py.storage.reports.steps import last_steps, pending_children
from artisan_py.wording import moment


class ListedStep(NamedTuple):
    number: int
    name: str
    kind: str
    started_at: float
    finished_at: float | None
    result: object
    """As plain JSON values."""
    hidden: str | None
    """Why the result is not shown."""
    error: str | None
    waits_for: str | None
    jobs: tuple[int, ...]
    """The first of the gathered jobs that it waits for."""


def steps_of(database: Database, job: StoredJob) -> list[ListedStep]:
    """The last 200, oldest first."""
    listed = []
    for step, is_large in last_steps(database, job.id):
        result, hidden = (None, "too large to show") if is_large else _result(step)
        waits_for, jobs = _wait(database, job, step) if step.finished_at is None else (None, ())
        about = step.position + 1, step.name, step.kind, step.started_at, step.finished_at
        listed.append(ListedStep(*about, result, hidden, step.error, waits_for, jobs))
    return listed


def suspension_of(database: Database, job: StoredJob) -> ListedStep | None:
    if job.state != "delayed" or not (job.waiting_for or "").startswith(SUSPENDED):
        return None
    return next((step for step in steps_of(database, job) if job.waiting_for == f"{SUSPENDED}[{step.name}]"), None)


def _result(step: Step) -> tuple[object, str | None]:
    try:
        stored = Value.load(step.result) if step.result else Value(False, "null")
    except records.UNREADABLE:
        return None, "corrupt"
    return (None, "encrypted") if stored.encrypted else (payload.describe(stored.value), None)


def _wait(database: Database, job: StoredJob, step: Step) -> tuple[str, tuple[int, ...]]:
    if step.kind == "gather":
        count, first = pending_children(database, job.id, step)
        return f"{count:,} gathered job{'' if count == 1 else 's'}", first
    until = "" if step.due_at is None else moment(step.due_at)
    if step.kind == "sleep":
        return f"the end of its sleep at {until}", ()
    return f"the event {step.awaits}{until and f', until {until}'}", ()
