"""Jobs as `queue:jobs` prints them."""

import time
from collections.abc import Iterable
from datetime import datetime

from artisan_py.console.output import terminal
from artisan_py.console.queue_arguments import as_datetime, local_time
from artisan_py.model.states import QUEUED
from artisan_py.model.steps import is_never
from artisan_py.monitor import ListedJob
from artisan_py.payload import display_name

_COLORS: dict[str, terminal.Color] = {"done": "green", "failed": "red", "running": "yellow"}


def print_jobs(jobs: Iterable[ListedJob]) -> None:
    listed = 0
    for listed, job in enumerate(jobs, 1):
        if listed == 1:
            terminal.line()
        when = as_datetime(job.started_at) if job.state == "running" else _time(job)
        which = "Link" if job.id is None else f"{local_time(when) if when else 'No timeout'} {job.id}"
        color = _COLORS.get(job.state, "gray")
        terminal.two_columns(f"{which} {display_name(job.name)}", job.state, detail=job.queue, color=color)
        for note in (job.arguments, job.error.strip().partition("\n")[0], job.waiting_for):
            if note:
                terminal.bullet(note)
    if listed:
        terminal.line()
    else:
        terminal.info("No jobs found.")


def as_record(job: ListedJob) -> dict[str, object]:
    is_queued = job.state in QUEUED
    return {
        "id": job.id,
        "state": job.state,
        "queue": job.queue,
        "class": job.name,
        "arguments": job.arguments,
        "attempts": job.attempts,
        "available_at": _time(job) if is_queued else None,
        "started_at": as_datetime(job.started_at),
        "ended_at": None if is_queued else as_datetime(job.time),
        "error": job.error or None,
        "reason": job.waiting_for,
        "batch_id": job.batch_id,
        "chain_id": job.chain_id,
    }


def _time(job: ListedJob) -> datetime | None:
    return None if job.time and is_never(job.time - time.time()) else as_datetime(job.time)
