"""The screen of `queue:top`."""

import math
import time
from contextlib import suppress

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from artisan_py.application import Application
from artisan_py.console.output import terminal
from artisan_py.errors import DatabaseUnavailableError
from artisan_py.model.histogram import roughly
from artisan_py.model.states import QUEUED
from artisan_py.monitor import RunningJob
from artisan_py.monitor.queues import Overview
from artisan_py.payload import display_name
from artisan_py.queue.status import Progress
from artisan_py.wording import duration

_CONDITION_STYLES = {"working": "green", "idle": "dim", "dead": "red"}
_BLOCKS = " ▁▂▃▄▅▆▇█"
_JOBS_A_WORKER = 3
# Counting a long backlog takes a while, and must leave the database to the workers most of the time.
_REST_FACTOR = 10


def show(app: Application, interval: float, *, once: bool) -> None:
    stream = terminal.stream()
    console = Console(file=stream, width=None if stream.isatty() else terminal.MAX_WIDTH, highlight=False)
    first = _screen(app, console)
    if once or not stream.isatty() or console.is_dumb_terminal:
        console.print(first)
        return
    with suppress(KeyboardInterrupt), Live(first, console=console, screen=True, auto_refresh=False) as live:
        live.refresh()
        took = 0.0
        while True:
            time.sleep(max(interval, min(took * _REST_FACTOR, 10)))
            started = time.monotonic()
            try:
                live.update(_screen(app, console), refresh=True)
            except DatabaseUnavailableError as error:
                live.update(_text(f"{error} Trying again.", "red"), refresh=True)
            took = time.monotonic() - started


def _screen(app: Application, console: Console) -> RenderableType:
    queues, database = app.monitor.queues, app.database
    state, activity = queues.overview(queues.count()), queues.activity().all
    periods, hour = activity.periods, activity.whole
    summary = (
        f"Last hour: {hour.done:,} done, {hour.errors:,} raised, "
        f"median wait {roughly(hour.waits.percentile(50))}, median run time {roughly(hour.run_times.percentile(50))}"
    )
    parts: list[RenderableType] = [_text(f"{time.strftime('%H:%M:%S')}  {database.describe()}", "dim"), _text(summary)]
    if hour.runs and not console.options.ascii_only:
        most = max(period.runs for period in periods)
        blocks = "".join(_BLOCKS[math.ceil(period.runs / most * 8)] for period in periods)
        parts.append(Text.assemble((blocks, "blue"), (f" peak {most:,}/min", "dim"), no_wrap=True))
    return Group(*parts, "", _queues(state), "", _workers(state))


def _queues(state: Overview) -> RenderableType:
    if not state.queues:
        return _text("No jobs are queued.", "dim")
    table = _table("Queue")
    for heading in (*QUEUED, "failed", "oldest wait"):
        table.add_column(heading.capitalize(), justify="right", no_wrap=True)
    for one in state.queues:
        note = " (paused)" if one.backlog.paused else " (no worker)" if one.is_unattended else ""
        table.add_row(
            Text.assemble(terminal.clean(one.backlog.name), (note, "yellow")),
            *(_count(getattr(one.backlog, name)) for name in QUEUED),
            _count(one.failed, "red"),
            _text(duration(one.backlog.oldest_wait)),
        )
    return table


def _workers(state: Overview) -> RenderableType:
    if not state.workers:
        return _text("No worker is running. Start one with `artisan-py queue:work`.", "yellow")
    table = _table("Worker", "State", "Queues", "Slots", "Running")
    for row, condition, jobs in state.workers:
        running = [_running(job) for job in jobs[:_JOBS_A_WORKER]]
        if len(jobs) > _JOBS_A_WORKER:
            running.append(_text(f"and {len(jobs) - _JOBS_A_WORKER} more", "dim"))
        table.add_row(
            _text(f"{row.name} {row.host}:{row.pid}"),
            _text(condition, _CONDITION_STYLES.get(condition, "yellow")),
            _text(",".join(row.queues)),
            _text(f"{len(jobs)}/{row.concurrency}"),
            Text("\n").join(running),
        )
    return table


def _running(job: RunningJob) -> Text:
    progress = Progress.load(job.progress) if job.progress else None
    share = f" {progress.done / progress.total:.0%}" if progress and progress.total else ""
    return _text(f"{display_name(job.name)} #{job.id} {duration(job.running_for)}{share}")


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def _count(count: int, style: str = "") -> Text:
    return Text(f"{count:,}", style if count else "dim")


def _text(text: str, style: str = "") -> Text:
    """Rich would read markup in a plain string."""
    return Text(terminal.clean(text), style)
