"""Looking at queues, jobs, keys and workers."""

import socket
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from artisan_py import runtime
from artisan_py.console.output import terminal
from artisan_py.console.queue_arguments import Json, moment_meant, monitor, queues_meant
from artisan_py.errors import ArtisanError
from artisan_py.model.states import EVERY_STATE, LISTED
from artisan_py.wording import counted, duration

if TYPE_CHECKING:
    from artisan_py.monitor import QueueBacklog

commands = typer.Typer()


@commands.command("queue:monitor")
def monitor_queues(
    queues: Annotated[str, typer.Argument(help="The queues: a,b. '*' is all that have jobs.")] = "*",
    most: Annotated[int, typer.Option("--max", min=1, help="The size from which QueueBusy is fired.")] = 1000,
    as_json: Json = False,
) -> None:
    """Show how long the queues are, and fire QueueBusy for those that are too long."""
    from artisan_py.queue.lifecycle import QueueBusy

    names = queues_meant(queues)
    found = monitor().queues.backlog(also=("default", *names))
    found = [queue for queue in found if queue.name in names or "*" in names]
    if as_json:
        terminal.json_list(_monitored(queue, most) for queue in found)
    else:
        terminal.line()
        terminal.two_columns("Queue name", "Size / Status", color="gray", left_color="gray")
        for queue in found:
            _show_queue(queue, queue.size >= most)
    for queue in found:
        if queue.size >= most:
            runtime.application().events.dispatch(QueueBusy(queue.name, queue.size))


@commands.command("queue:jobs")
def list_jobs(
    state: Annotated[str, typer.Option(help=f"One of {', '.join(LISTED)}; or queued, or all.")] = EVERY_STATE,
    queue: Annotated[str | None, typer.Option(help="Only the jobs of this queue.")] = None,
    name: Annotated[str, typer.Option("--class", help="Part of the class's name.", show_default=False)] = "",
    search: Annotated[str, typer.Option(help="Part of a class, argument or error, or an id.", show_default=False)] = "",
    since: Annotated[str | None, typer.Option(help="Leave out the jobs that ended before: 10m, 2h, or a date.")] = None,
    parent: Annotated[int | None, typer.Option(min=1, max=2**63 - 1, help="Only what this job has queued.")] = None,
    limit: Annotated[int, typer.Option(min=0, max=2**31, help="At most so many. 0 lists them all.")] = 100,
    as_json: Json = False,
) -> None:
    """List and search jobs in every state, from queued to long done."""
    from artisan_py.console.output.job_list import as_record, print_jobs
    from artisan_py.monitor import Filter

    if (wanted := state.strip().lower()) not in (*LISTED, "queued", EVERY_STATE):
        raise ArtisanError(f"--state takes {', '.join(LISTED)}, queued or all, not [{state}].")
    queues = ("*",) if queue is None else queues_meant(queue)
    if len(queues) > 1:
        raise ArtisanError(f"--queue takes one queue here, not [{queue}].")
    chosen = Filter(
        "" if wanted == "queued" else wanted,
        "" if queues == ("*",) else queues[0],
        name.strip(),
        text=search.strip(),
        since=None if since is None else moment_meant(since, "--since", monitor().now()),
        parent_id=parent,
    )
    jobs = monitor().jobs.stream(chosen, limit + 1 if limit else None)
    shown = islice(jobs, limit or None)
    terminal.json_list(map(as_record, shown)) if as_json else print_jobs(shown)
    if next(jobs, None):
        terminal.warn(f"These are the first {limit}. Narrow the search, or raise --limit.", stderr=as_json)


@commands.command("queue:show")
def show(job_id: Annotated[int, typer.Argument(metavar="ID", help="The job's id.")], as_json: Json = False) -> None:
    """Show one job: its state, arguments and attempts, what queued it, and what it queued."""
    from artisan_py.console.output.job_details import job_sheet, print_sheet

    jobs = monitor().jobs
    job = jobs.find(job_id)
    if job is None:
        raise ArtisanError(f"No job has the ID [{job_id}]. One that has ended is kept for QUEUE_HISTORY hours.")
    sheet = job_sheet(job, jobs.key_lines(job), jobs.attempts(job), jobs.tree(job), jobs.steps(job))
    if as_json:
        terminal.json_output(sheet)
    else:
        print_sheet(sheet)


@commands.command("queue:locks")
def locks(as_json: Json = False) -> None:
    """List the keys that jobs hold or wait for, and how many wait for each."""
    from artisan_py.payload import display_name

    keys = monitor().jobs.held_keys()
    if as_json:
        terminal.json_list(
            {"key": key.label, "holders": [holder._asdict() for holder in key.holders], "waiting": key.waiting}
            for key in keys
        )
    elif not keys:
        terminal.info("No job holds a key.")
    else:
        terminal.line()
        for key in keys:
            terminal.two_columns(key.label, f"{key.waiting} waiting", color="yellow" if key.waiting else "gray")
            if not key.holders:
                terminal.bullet("held by nobody")
            for holder in key.holders:
                who = f"{display_name(holder.name)} (job {holder.job_id})" if holder.name else "a synchronous job"
                expiry = "" if holder.expires_in is None else f", expires in {duration(holder.expires_in)}"
                terminal.bullet(f"held by {who} for {duration(holder.held_for)}{expiry}")
        terminal.line()


@commands.command("queue:health")
def health(
    queues: Annotated[str | None, typer.Option("--queue", help="Each of these needs a worker: a,b.")] = None,
    name: Annotated[str | None, typer.Option(help="Count only the workers with this name.")] = None,
    local: Annotated[bool, typer.Option("--local", help="Count only the workers on this host.")] = False,
    as_json: Json = False,
) -> None:
    """Exit with 1 unless a worker is really taking jobs."""
    from artisan_py.queue.options import queue_list

    workers = [
        one
        for one in monitor().workers()
        if name in (None, one.row.name) and (not local or one.row.host == socket.gethostname())
    ]
    wanted = () if queues is None else queue_list(queues)
    lacking = [queue for queue in wanted if not any(one.takes_from(queue) for one in workers)]
    consuming = sum(not one.trouble for one in workers)
    healthy = bool(consuming) and not lacking
    if as_json:
        listed = [one.row._asdict() | {"trouble": one.trouble} for one in workers]
        terminal.json_output({"healthy": healthy, "unserved": lacking, "workers": listed})
        raise typer.Exit(0 if healthy else 1)
    for one in workers:
        worker, trouble = one.row, one.trouble
        about = f"{worker.name} ({worker.host}, pid {worker.pid})"
        terminal.two_columns(
            about, trouble or "OK", color="red" if trouble else "green", detail=",".join(worker.queues)
        )
    if not healthy:
        whose = ("" if name is None else f" named [{name}]") + " on this host" * local
        source = f" from [{', '.join(lacking)}]" if lacking else ""
        raise ArtisanError(f"No worker{whose} is taking jobs{source}.")
    terminal.info(f"{counted(consuming, 'worker')} {'is' if consuming == 1 else 'are'} taking jobs.")


def _monitored(queue: "QueueBacklog", most: int) -> dict[str, object]:
    fields = queue._asdict()
    return {"queue": fields.pop("name"), "size": queue.size, "status": "ALERT" if queue.size >= most else "OK"} | fields


def _show_queue(queue: "QueueBacklog", is_busy: bool) -> None:
    status = f"[{queue.size}] {'ALERT' if is_busy else 'OK'}"
    terminal.two_columns(queue.name + " (paused)" * queue.paused, status, color="yellow" if is_busy else "green")
    terminal.two_columns("Ready jobs", queue.ready)
    terminal.two_columns("Delayed jobs", queue.delayed)
    terminal.two_columns("Waiting for a key or a rate limit", queue.waiting)
    terminal.two_columns("Running jobs", queue.running)
    terminal.two_columns("Oldest wait", "N/A" if queue.oldest_wait is None else f"{duration(queue.oldest_wait)} ago")
    terminal.line()
