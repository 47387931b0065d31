"""Clearing, pausing and restarting, and cancelling one job."""

from typing import Annotated

import typer

from artisan_py.console.output import terminal
from artisan_py.console.queue_arguments import (
    ConnectionName,
    Force,
    check_connection,
    heard_by_listeners,
    monitor,
    queues_meant,
)
from artisan_py.errors import ArtisanError
from artisan_py.wording import counted, queues_named

commands = typer.Typer()

Queues = Annotated[str | None, typer.Argument(help="The queue, or several: a,b.")]
Everything = Annotated[bool, typer.Option("--all", help="All queues, those that do not exist yet included.")]


@commands.command("queue:clear")
def clear(
    connection: ConnectionName = "database",
    queues: Annotated[str, typer.Option("--queue", help="The queues to clear: a,b. '*' is all.")] = "default",
    force: Force = False,
) -> None:
    """Delete all the jobs of a queue, delayed and running ones included."""
    from artisan_py.queue.options import queue_list

    check_connection(connection)
    names = queue_list(queues)
    named = queues_named(*names)
    terminal.confirm(f"Delete {counted(sum(map(monitor().queues.size, names)), 'job')} from {named}?", force)
    terminal.info(f"Cleared {counted(sum(map(monitor().control.clear, names)), 'job')} from {named}.")


@commands.command("queue:pause")
def pause(queue: Queues = None, everything: Everything = False) -> None:
    """Keep workers from starting a queue's jobs. Running jobs finish, and dispatching goes on."""
    names = _chosen(queue, everything)
    for name in names:
        monitor().control.pause(name)
    terminal.info(f"Job processing on {queues_named(*names)} has been paused.")


@commands.command("queue:resume")
def resume(queue: Queues = None, everything: Everything = False) -> None:
    """Let workers start a paused queue's jobs again."""
    names, paused = _chosen(queue, everything), monitor().queues.paused()
    if "*" in paused and "*" not in names:
        raise ArtisanError("All queues are paused together. Resume them with `artisan-py queue:resume --all`.")
    for name in names:
        monitor().control.resume(name)
    outcome = "has been resumed" if "*" in names or set(names) & set(paused) else "was not paused"
    terminal.info(f"Job processing on {queues_named(*names)} {outcome}.")


@commands.command("queue:restart")
def restart() -> None:
    """Have every worker finish its running jobs and exit, for its process manager to start it again."""
    monitor().control.restart_workers()
    terminal.info("Broadcasting queue restart signal.")


@commands.command("queue:cancel")
def cancel(job_id: Annotated[int, typer.Argument(metavar="ID", help="The job's id.")]) -> None:
    """Cancel a waiting or running job. `queue:retry` with its id queues it again."""
    with heard_by_listeners():
        outcome = monitor().control.cancel(job_id)
    if outcome is None:
        raise ArtisanError(f"No waiting or running job has the ID [{job_id}].")
    stopping = f"Job [{job_id}] is running. Its worker has been told to stop it."
    terminal.info(f"Job [{job_id}] has been cancelled." if outcome == "cancelled" else stopping)


def _chosen(queue: str | None, everything: bool) -> tuple[str, ...]:
    if everything == (queue is not None):
        raise ArtisanError("Give either a queue's name or --all.")
    return ("*",) if queue is None else queues_meant(queue)
