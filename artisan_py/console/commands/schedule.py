"""Running, pausing, listing and trying out the schedule."""

import os
import signal
import threading
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from artisan_py import runtime
from artisan_py.console.output import terminal
from artisan_py.console.queue_arguments import Json, local_time, monitor
from artisan_py.errors import ArtisanError
from artisan_py.wording import duration

if TYPE_CHECKING:
    from artisan_py.application import Application
    from artisan_py.schedule.scheduler import Report, Scheduler

commands = typer.Typer()

_NO_TASKS = "No scheduled tasks have been defined."


@commands.command("schedule:run")
def run(whisper: Annotated[bool, typer.Option("--whisper", help="Say nothing if nothing is due.")] = False) -> None:
    """Queue the scheduled tasks that are due. For cron to call each minute."""
    lines = _TickLines()
    _scheduler().run_minute(lines.report)
    if not lines.statuses and not whisper:
        terminal.info("No scheduled commands are ready to run.")
    if "FAIL" in lines.statuses:
        raise typer.Exit(1)


@commands.command("schedule:work")
def work(beside_worker: Annotated[bool, typer.Option("--beside-worker", hidden=True)] = False) -> None:
    """Queue scheduled tasks as they become due, until stopped. Workers run them."""
    stopped = threading.Event()
    if beside_worker:
        threading.Thread(target=_end_with_parent, args=(stopped,), daemon=True).start()
    if not terminal.called_in_process():
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, _stopping(stopped))
    app = runtime.application()
    app.database.require_tables()
    if not app.schedule.tasks:
        terminal.warn(_NO_TASKS, stderr=True)
    elif not beside_worker:
        terminal.info("Running scheduled tasks.")
    _scheduler().work((lambda report: None) if beside_worker else _TickLines().report, stopped.wait)


@commands.command("schedule:pause")
def pause() -> None:
    """Have every scheduler let its ticks pass. Jobs that are queued already still run."""
    _scheduler(runtime.unbooted).pause()
    terminal.info("The schedule has been paused.")


@commands.command("schedule:resume")
def resume() -> None:
    """Let the schedulers queue their tasks again."""
    was_paused = _scheduler(runtime.unbooted).resume()
    terminal.info("The schedule has been resumed." if was_paused else "The schedule was not paused.")


@commands.command("schedule:list")
def list_tasks(
    by_next: Annotated[bool, typer.Option("--next", help="The task that is due first comes first.")] = False,
    as_json: Json = False,
) -> None:
    """List the scheduled tasks, and when each is due."""
    tasks = _scheduler().listing()
    if by_next:
        tasks.sort(key=lambda task: task.due_in)
    if as_json:
        terminal.json_list(task._asdict() for task in tasks)
    elif not tasks:
        terminal.info(_NO_TASKS)
    else:
        width = max(len(task.expression) for task in tasks)
        terminal.line()
        for task in tasks:
            due = f"in {duration(task.due_in)}" if task.due_in > 0 else f"{duration(-task.due_in)} ago"
            state = "Paused" if task.paused else f"Next Due: {due}"
            terminal.two_columns(f"{task.expression:{width}}  {task.description}", state, color="gray")
            last = f", last tick {task.last_tick:%Y-%m-%d %H:%M:%S}" if task.last_tick else ""
            last += f", last job {task.last_job_id}" if task.last_job_id else ""
            terminal.bullet(f"{task.next_due:%Y-%m-%d %H:%M:%S} {task.timezone}{last}")
        terminal.line()
    if problems := dict.fromkeys(task.problem for task in tasks if task.problem):
        raise ArtisanError("\n".join(problems))


@commands.command("schedule:test")
def test(name: Annotated[str, typer.Option(help="The task's name or description, or a part of it.")] = "") -> None:
    """Run one scheduled task here and now, whatever its timing and conditions, and without its callbacks."""
    from artisan_py.schedule.task import CommandTask

    app, wanted = runtime.application(), name.strip().casefold()
    tasks = app.schedule.tasks
    if not tasks:
        raise ArtisanError(_NO_TASKS)
    found = [task for task in tasks if task.description.casefold() == wanted]
    found = found or [task for task in tasks if wanted in task.description.casefold()]
    if len(found) != 1:
        choices = "".join(f"\n{task.description}" for task in found or tasks)
        if not found:
            raise ArtisanError(f"No scheduled task matches [{name}]. There are:{choices}")
        raise ArtisanError(f'Choose one with --name, after giving any that look alike a .name("..."):{choices}')
    with terminal.task(f"Running [{found[0].description}]"):
        result = app.queue.run_now(found[0].as_job())
        if isinstance(found[0], CommandTask) and result:
            terminal.line(result.rstrip("\n"))


class _TickLines:
    """A line for each tick, and a warning when its job has nobody to run it."""

    def __init__(self) -> None:
        self.statuses: set[str] = set()
        self._warned_of: set[str] = set()

    def report(self, report: "Report") -> None:
        self.statuses.add(report.status)
        color: terminal.Color = (
            "red" if report.status == "FAIL" else "yellow" if report.status == "SKIPPED" else "green"
        )
        left = f"{local_time(datetime.now())} {report.task.description}"
        terminal.two_columns(left, report.status, color=color, detail=report.detail)
        if report.queue is not None:
            self._check_for_worker(report.queue)

    def _check_for_worker(self, queue: str) -> None:
        if any(worker.takes_from(queue) for worker in monitor().workers()):
            self._warned_of.discard(queue)
        elif queue not in self._warned_of:
            self._warned_of.add(queue)
            terminal.warn(
                f"No worker is taking jobs from [{queue}], so scheduled tasks wait. See `artisan-py queue:work`.",
                stderr=True,
            )


def _scheduler(application: Callable[[], "Application"] = runtime.application) -> "Scheduler":
    from artisan_py.schedule.scheduler import Scheduler

    return Scheduler(application())


def _stopping(stopped: threading.Event) -> Callable[[int, object], None]:
    def stop(number: int, frame: object) -> None:
        # A second signal ends a condition that hangs.
        signal.signal(number, signal.SIG_DFL)
        # The interrupted code may hold the event's lock.
        threading.Thread(target=stopped.set).start()

    return stop


def _end_with_parent(stopped: threading.Event) -> None:
    """The parent holds the other end of the standard input, which closes however the parent ends."""
    while os.read(0, 1):
        pass
    stopped.set()
