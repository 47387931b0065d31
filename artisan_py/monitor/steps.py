"""A job's steps, and what it is suspended for."""

import json
from typing import NamedTuple

from artisan_py import payload
from artisan_py.model import records
from artisan_py.model.returned import NOTHING, Returned
from artisan_py.model.states import QUEUED
from artisan_py.model.steps import SUSPENDED, Step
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
    note: str | None
    """Why there is no result to show."""
    error: str | None
    waits_for: str | None
    jobs: tuple[int, ...]
    """The first of the gathered jobs that it waits for."""

    @property
    def result_text(self) -> str:
        return json.dumps(self.result, ensure_ascii=False)


def steps_of(database: Database, job: StoredJob) -> list[ListedStep]:
    """The last 200, oldest first."""
    listed = []
    for step, is_large in last_steps(database, job.id):
        result, note = (None, "The result is too large to show.") if is_large else _result(step)
        is_waiting = step.finished_at is None and job.state in QUEUED
        waits_for, jobs = _wait(database, job, step) if is_waiting else (None, ())
        about = step.position + 1, step.name, step.kind, step.started_at, step.finished_at
        listed.append(ListedStep(*about, result, note, step.error, waits_for, jobs))
    return listed


def suspension_of(database: Database, job: StoredJob) -> ListedStep | None:
    if job.state != "delayed" or not (job.waiting_for or "").startswith(SUSPENDED):
        return None
    return next((step for step in steps_of(database, job) if job.waiting_for == f"{SUSPENDED}[{step.name}]"), None)


def _result(step: Step) -> tuple[object, str | None]:
    try:
        stored = Returned.load(step.result) if step.result else NOTHING
    except records.UNREADABLE:
        return None, "The result is corrupt."
    if step.kind == "wait_for" and step.finished_at and step.event_token is None:
        return None, "It timed out."
    return (None, "The result is encrypted.") if stored.encrypted else (payload.describe(stored.value), None)


def _wait(database: Database, job: StoredJob, step: Step) -> tuple[str, tuple[int, ...]]:
    if step.kind == "gather":
        count, first = pending_children(database, job.id, step)
        return f"{count:,} gathered job{'' if count == 1 else 's'}", first
    until = "" if step.due_at is None else moment(step.due_at)
    if step.kind == "sleep":
        return f"the end of its sleep at {until}", ()
    return f"the event {step.awaits}{until and f', until {until}'}", ()
