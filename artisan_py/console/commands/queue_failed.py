"""Listing, retrying and deleting failed jobs."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from artisan_py.console.output import terminal
from artisan_py.console.output.capture import verbosity
from artisan_py.console.queue_arguments import (
    Force,
    Json,
    as_datetime,
    confirm_at_terminal,
    heard_by_listeners,
    local_time,
    monitor,
    some,
    words,
)
from artisan_py.durations import seconds
from artisan_py.errors import ArtisanError
from artisan_py.wording import counted

if TYPE_CHECKING:
    from artisan_py.monitor import ListedJob, RetryReport

commands = typer.Typer()

OnQueue = Annotated[str | None, typer.Option("--queue", help="Only the jobs of this queue.")]
OfClass = Annotated[str | None, typer.Option("--class", help="Only the jobs of this class.")]
WithException = Annotated[str | None, typer.Option("--exception", help="Only the jobs that failed with this one.")]

_LONGEST_MESSAGE = 200


@commands.command("queue:failed")
def list_failed(
    queue: OnQueue = None,
    name: OfClass = None,
    exception: WithException = None,
    limit: Annotated[int | None, typer.Option(min=1, max=2**31, help="Only the newest so many.")] = None,
    as_json: Json = False,
) -> None:
    """List the failed jobs, newest first."""
    from itertools import islice

    from artisan_py.monitor import Filter
    from artisan_py.payload import display_name

    jobs = islice(monitor().jobs.stream(Filter("failed", selectors=_selectors(queue, name, exception))), limit)
    if as_json:
        terminal.json_list(map(_as_json, jobs))
        return
    listed = 0
    for listed, job in enumerate(jobs, 1):
        if listed == 1:
            terminal.line()
        terminal.two_columns(f"{local_time(as_datetime(job.time))} {job.id}", display_name(job.name), detail=job.queue)
        message = (job.message or "").strip()
        summary = message if verbosity().verbose else message.partition("\n")[0][:_LONGEST_MESSAGE]
        terminal.bullet(f"{job.exception}: {summary}" if summary else job.exception)
    if listed:
        terminal.line()
    else:
        terminal.info("No failed jobs found.")


@commands.command("queue:retry")
def retry(
    ids: Annotated[
        list[str] | None, typer.Argument(help="The ids of failed or cancelled jobs, or 'all' that failed.")
    ] = None,
    queue: OnQueue = None,
    ranges: Annotated[list[str] | None, typer.Option("--range", help="Ids such as 1-5. May be repeated.")] = None,
    name: OfClass = None,
    exception: WithException = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start jobs with steps over, and do not resume.")] = False,
) -> None:
    """Put failed jobs back on their queues."""
    selectors, given = _selectors(queue, name, exception), words(ids or [])
    if not (given or ranges or selectors):
        raise ArtisanError("Say which jobs to retry: their ids, `all`, --queue, --range, --class or --exception.")
    named, spans = [_id(word) for word in given if word != "all"], [_range(text) for text in ranges or []]
    if "all" in given:
        spans = [range(1, 2**63)] if named else []  # A cancelled job may be named beside all the failed ones.
    found = monitor().jobs.failed_ids(named, spans)
    missing = [job_id for job_id in dict.fromkeys(named) if job_id not in found]
    means_all = not (named or spans)
    with heard_by_listeners():
        report = monitor().control.retry(None if means_all else found, fresh, **selectors)
    _tell(report, missing)
    if missing or report.refused:
        raise typer.Exit(1)


@commands.command("queue:forget")
def forget(ids: Annotated[list[str], typer.Argument(help="The ids of failed jobs.")], force: Force = False) -> None:
    """Delete failed jobs by id."""
    named = dict.fromkeys(map(_id, words(ids)))
    if found := monitor().jobs.failed_ids(named):
        confirm_at_terminal(f"Delete {counted(len(found), 'failed job')}?", force)
        count = monitor().control.forget(found)
        terminal.info(f"{'Failed job' if count == 1 else counted(count, 'failed job')} deleted successfully.")
    if missing := [job_id for job_id in named if job_id not in found]:
        raise ArtisanError(f"No failed job matches the given ID {some(missing)}.")


@commands.command("queue:flush")
def flush(
    hours: Annotated[float, typer.Option(min=0, help="Only the jobs that failed at least this long ago.")] = 0,
    queue: OnQueue = None,
    name: OfClass = None,
    exception: WithException = None,
    force: Force = False,
) -> None:
    """Delete all failed jobs."""
    selectors, age = _selectors(queue, name, exception), seconds(hours, "--hours") * 3600
    which = f"jobs that failed more than {hours:g} hours ago" if hours else "failed jobs"
    which = f"matching {which}" if selectors else which
    terminal.confirm(f"Delete all {which}?", force)
    count = monitor().control.forget(None, older_than=age, **selectors)
    terminal.info(f"All {which} deleted successfully ({counted(count, 'job')}).")


@commands.command("queue:prune-failed")
def prune(
    hours: Annotated[float, typer.Option(min=0, help="Keep the jobs that failed within this many hours.")] = 24,
    force: Force = False,
) -> None:
    """Delete the jobs that failed long ago."""
    age = seconds(hours, "--hours") * 3600
    confirm_at_terminal(f"Delete the jobs that failed more than {hours:g} hours ago?", force)
    count = monitor().control.forget(older_than=age)
    terminal.info(f"{count} {'entry' if count == 1 else 'entries'} deleted.")


def _selectors(queue: str | None, name: str | None, exception: str | None) -> dict[str, str]:
    from artisan_py.queue.options import queue_name

    given = {"queue": queue and queue_name(queue), "name": name, "exception": exception}
    return {key: text.strip() for key, text in given.items() if text is not None}


def _id(word: str) -> int:
    if not re.fullmatch("[0-9]{1,30}", word):
        raise ArtisanError(f"[{word}] is not a job's id. `artisan-py queue:failed` lists the failed jobs with theirs.")
    return int(word)


def _range(text: str) -> range:
    ends = re.fullmatch(r"\s*([0-9]{1,30})\s*-\s*([0-9]{1,30})\s*", text)
    if not ends or int(ends[1]) > int(ends[2]):
        raise ArtisanError(f"--range takes a first and a last id, such as 1-5, not [{text}].")
    return range(int(ends[1]), int(ends[2]) + 1)


def _tell(report: "RetryReport", missing: list[int]) -> None:
    if report.retried:
        terminal.info(f"Pushed {counted(report.retried, 'failed job')} back onto the queue.")
    elif not (report.duplicates or report.refused or missing):
        terminal.info("No retryable jobs found.")
    if report.duplicates:
        terminal.warn(f"Left as failed, being unique while a twin is queued: {some(report.duplicates)}.")
    for job_id, reason in report.refused.items():
        terminal.error(f"Job [{job_id}] stays failed, because its row cannot be queued: {reason}")
    if missing:
        terminal.error(f"Unable to find failed job with ID {some(missing)}.")


def _as_json(job: "ListedJob") -> dict[str, object]:
    known = {"id": job.id, "failed_at": as_datetime(job.time), "queue": job.queue, "class": job.name}
    return known | {name: getattr(job, name) for name in ("exception", "message", "attempts", "batch_id")}
