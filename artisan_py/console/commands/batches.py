from typing import Annotated

import typer

from artisan_py.console.output import terminal
from artisan_py.console.queue_arguments import heard_by_listeners, monitor, words
from artisan_py.durations import seconds
from artisan_py.errors import ArtisanError

commands = typer.Typer()

Ids = Annotated[list[str], typer.Argument(help="The ids of the batches.")]


@commands.command("queue:retry-batch")
def retry_batch(ids: Ids) -> None:
    """Retry the failed jobs of a batch and, if it was cancelled, run the skipped ones."""
    from artisan_py.monitor import Filter

    jobs = monitor().jobs
    wanted = words(ids) or ids
    for batch_id in wanted:
        if not jobs.batch(batch_id) and not any(jobs.stream(Filter("failed", selectors={"batch_id": batch_id}))):
            raise ArtisanError(f"Unable to find a batch with ID [{batch_id}].")
    with heard_by_listeners():
        reports = {batch_id: monitor().control.retry_batch(batch_id) for batch_id in wanted}
    for batch_id, report in reports.items():
        if report.retried:
            terminal.info(f"Pushed {report.retried} failed job(s) of the batch [{batch_id}] back onto the queue.")
        elif not report.duplicates and not report.refused:
            terminal.info(f"The batch [{batch_id}] does not contain any failed jobs.")
        if report.skipped:
            terminal.info(f"Pushed {report.skipped} skipped job(s) of the batch [{batch_id}] back onto the queue.")
        if report.reopened and (batch := jobs.batch(batch_id)) and not batch.cancelled_at:
            terminal.info(f"The batch [{batch_id}] is no longer cancelled.")
        for job_id in report.duplicates:
            terminal.warn(f"The job [{job_id}] stays failed, because it is unique and its twin is queued.")
        for job_id, reason in report.refused.items():
            terminal.error(f"The job [{job_id}] cannot be retried: {reason}")
    if any(report.refused for report in reports.values()):
        raise typer.Exit(1)


@commands.command("queue:cancel-batch")
def cancel_batch(ids: Ids) -> None:
    """Cancel a batch: its jobs that have not started are skipped, and running ones finish."""
    batches = []
    for batch_id in words(ids) or ids:
        if not (batch := monitor().jobs.batch(batch_id)):
            raise ArtisanError(f"Unable to find a batch with ID [{batch_id}].")
        batches.append(batch)
    with heard_by_listeners():
        for batch in batches:
            if batch.cancelled_at:
                terminal.info(f"The batch [{batch.id}] is already cancelled.")
            elif monitor().control.cancel_batch(batch.id):
                terminal.info(f"The batch [{batch.id}] has been cancelled.")
            else:
                terminal.info(f"The batch [{batch.id}] has already finished.")


@commands.command("queue:prune-batches")
def prune_batches(
    hours: Annotated[float, typer.Option(min=0, help="Hours for which to keep a finished batch.")] = 24,
    unfinished: Annotated[float | None, typer.Option(min=0, help="Hours for which to keep an unfinished one.")] = None,
    cancelled: Annotated[float | None, typer.Option(min=0, help="Hours for which to keep a cancelled one.")] = None,
) -> None:
    """Delete the records of old batches, with their skipped jobs."""
    count = monitor().control.prune_batches(
        seconds(hours, "--hours") * 3600,
        None if unfinished is None else seconds(unfinished, "--unfinished") * 3600,
        None if cancelled is None else seconds(cancelled, "--cancelled") * 3600,
    )
    terminal.info(f"{count} {'entry' if count == 1 else 'entries'} deleted.")
