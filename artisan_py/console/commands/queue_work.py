"""`queue:work` and `queue:listen`."""

import json
import os
import sys
from typing import Annotated, Any

import typer

from artisan_py.console.queue_arguments import ConnectionName, check_connection
from artisan_py.console.worker.interpreter import can_supervise, worker_command
from artisan_py.errors import ArtisanError

commands = typer.Typer()

Queues = Annotated[str, typer.Option("--queue", help="The queues to work, in strict priority: a,b. '*' is all.")]
Name = Annotated[str, typer.Option(help="The worker's name in listings.")]
Processes = Annotated[int, typer.Option(min=1, max=1000, help="How many child processes work jobs.")]
Concurrency = Annotated[int, typer.Option(min=1, max=10_000, help="How many jobs each process runs at once.")]
Sleep = Annotated[float, typer.Option(min=0, help="The longest pause between two polls, in seconds.")]
Rest = Annotated[float, typer.Option(min=0, help="Seconds to pause after each job.")]
Memory = Annotated[int, typer.Option(min=0, help="Replace a child that has outgrown this many MB. 0 is off.")]
Tries = Annotated[int, typer.Option(min=0, help="Tries for jobs that do not say. 0 is unlimited.")]
Backoff = Annotated[str, typer.Option(help="Seconds before a retry, for jobs that do not say: 5, or 1,10,60.")]
Timeout = Annotated[float, typer.Option(min=0, help="Seconds that a job may run, unless it says. 0 is unlimited.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]


@commands.command("queue:work")
def work(
    context: typer.Context,
    connection: ConnectionName = "database",
    queues: Queues = "default",
    once: Annotated[bool, typer.Option("--once", help="Work one job, if one is due, and stop.")] = False,
    stop_when_empty: Annotated[bool, typer.Option("--stop-when-empty", help="Stop when no job is due.")] = False,
    max_jobs: Annotated[int, typer.Option(min=0, help="Stop after this many jobs. 0 is off.")] = 0,
    max_time: Annotated[float, typer.Option(min=0, help="Stop after this many seconds. 0 is off.")] = 0,
    processes: Processes = 1,
    concurrency: Concurrency = 1,
    tries: Tries = 1,
    backoff: Backoff = "0",
    timeout: Timeout = 60,
    sleep: Sleep = 3,
    rest: Rest = 0,
    memory: Memory = 0,
    name: Name = "default",
    schedule: Annotated[bool, typer.Option("--schedule", help="Run the scheduler too.")] = False,
    as_json: Json = False,
) -> None:
    """Work the jobs on a queue."""
    if once and max_jobs > 1:
        raise ArtisanError("--once works one job. Pass either it or --max-jobs.")
    _start({**context.params})


@commands.command("queue:listen")
def listen(
    context: typer.Context,
    connection: ConnectionName = "database",
    queues: Queues = "default",
    concurrency: Concurrency = 1,
    tries: Tries = 1,
    backoff: Backoff = "0",
    timeout: Timeout = 60,
    sleep: Sleep = 3,
    rest: Rest = 0,
    memory: Memory = 0,
    name: Name = "default",
    as_json: Json = False,
) -> None:
    """Work a queue, and reload when the project's code changes."""
    _start({**context.params, "reloads": True})


def _start(flags: dict[str, Any]) -> None:
    check_connection(flags.pop("connection"))
    if not can_supervise():
        from artisan_py.console.worker import start_up

        start_up.work(**flags)
        return
    # The supervisor lives long, and has no use for the memory that parsing its flags took.
    sys.stdout.flush()
    os.execv(sys.executable, [*worker_command("supervisor"), *sys.argv, json.dumps(flags)])
