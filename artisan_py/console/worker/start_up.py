"""Starts a worker for `queue:work` and `queue:listen`, and says what it left."""

import atexit
import shlex
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import artisan_py.console.queued_command  # noqa: F401  (a row can name only a class of ours that is loaded)
from artisan_py import runtime
from artisan_py.application import Application
from artisan_py.console.output import terminal
from artisan_py.console.worker.lines import lines
from artisan_py.console.worker.progress_bar import showing_progress
from artisan_py.durations import seconds
from artisan_py.errors import ArtisanError, ConfigurationError
from artisan_py.model.job import ALL_QUEUES
from artisan_py.model.steps import is_never
from artisan_py.queue.options import queue_list
from artisan_py.schedule.background import start_in_background
from artisan_py.wording import counted, duration
from artisan_py.worker.launcher import Launcher
from artisan_py.worker.metrics.recorder import recording
from artisan_py.worker.options import Stop, WorkerOptions
from artisan_py.worker.process import work_here
from artisan_py.worker.supervisor import Supervisor


def work(
    queues: str,
    backoff: str,
    as_json: bool,
    launcher: Launcher | None = None,
    reloads: bool = False,
    schedule: bool = False,
    **flags: Any,
) -> bool:
    """Returns False if the worker could not start. Its child has then said why.

    With a `launcher` this process supervises children, and without one it runs the jobs itself.
    """
    options, supervised = _checked(queues, backoff, flags), launcher is not None
    if not supervised and (options.processes > 1 or reloads):
        raise ArtisanError(
            "Several processes and reloading need a supervisor: run the worker from a Linux or macOS shell."
        )
    # The supervisor leaves the project's code to its children.
    app = runtime.unbooted() if supervised else runtime.application()
    if app.database.in_memory and supervised:
        raise ConfigurationError("A worker cannot reach a database in another process's memory. Set DATABASE_URL.")
    app.database.require_tables()
    if not as_json and terminal.stream().isatty():
        noun = "queues" if len(options.queues) > 1 or ALL_QUEUES in options.queues else "queue"
        terminal.info(f"Processing jobs from the [{','.join(options.queues)}] {noun}.")
    if app.settings.queue_connection == "sync":
        terminal.warn("QUEUE_CONNECTION is sync, so jobs run where they are dispatched, not here.", stderr=True)

    upkeep, reporter = app.upkeep(), lines(as_json)
    with ExitStack() as beside:
        recorder = beside.enter_context(recording(app.database))
        if options.stop_when_empty and not as_json:
            beside.enter_context(showing_progress(app, options.queues, recorder.runs_ended))
        if schedule:
            beside.callback(start_in_background(app))
        if launcher:
            supervisor = Supervisor(launcher, options, upkeep, reporter, recorder, reloads=reloads)
            if reloads:
                _reload_on_change(app, supervisor.reload)
            stop = supervisor.run()
            if supervisor.failed:
                return False
        else:
            stop = work_here(app.queue, upkeep, app.settings.queue_lease, options, recorder.collector(reporter))
    if stop is Stop.EMPTY and options.stop_when_empty:
        _say_what_is_left(app, options.queues, as_json)
    return True


def _checked(queues: str, backoff: str, flags: dict[str, Any]) -> WorkerOptions:
    try:
        steps = tuple(seconds(float(step), "--backoff") for step in backoff.split(","))
    except ValueError:
        raise ArtisanError(f"--backoff takes seconds, such as 5 or 1,10,60, not [{backoff}].") from None
    for name in ("timeout", "sleep", "rest", "max_time"):
        seconds(flags.get(name) or 0, f"--{name.replace('_', '-')}")
    flags |= {name: flags.get(name) or None for name in ("max_jobs", "max_time", "memory")}
    if flags.get("once"):
        flags["max_jobs"] = 1
    return WorkerOptions(queue_list(queues), backoff=steps, **flags)


def _reload_on_change(app: Application, reload: Callable[[], None]) -> None:
    try:
        import watchfiles
    except ImportError:
        raise ConfigurationError("queue:listen needs `pip install watchfiles` (extra [watch]).") from None
    stop = threading.Event()

    def watch() -> None:
        for _ in watchfiles.watch(app.project.root, watch_filter=watchfiles.PythonFilter(), stop_event=stop):
            terminal.warn("The code has changed. Reloading.", stderr=True)
            reload()

    watcher = threading.Thread(target=watch, name="artisan-watcher", daemon=True)
    watcher.start()
    atexit.register(watcher.join)
    atexit.register(stop.set)


def _say_what_is_left(app: Application, worked: tuple[str, ...], as_json: bool) -> None:
    queues = app.monitor.queues.backlog()
    ours = [queue for queue in queues if ALL_QUEUES in worked or queue.name in worked]
    others = [queue for queue in queues if queue not in ours and queue.size > queue.running]
    notes = []
    for queue in ours:
        if queue.paused and queue.size:
            jobs, resume = counted(queue.size, "job"), f"artisan-py queue:resume {shlex.quote(queue.name)}"
            notes.append(f"Left {jobs} on the paused [{queue.name}] queue. Resume it with `{resume}`.")
        elif queue.delayed and is_never(queue.next_due_in):
            notes.append(f"Left {counted(queue.delayed, 'suspended job')} on the [{queue.name}] queue.")
        elif queue.delayed:
            jobs, due = counted(queue.delayed, "delayed job"), duration(queue.next_due_in)
            notes.append(f"Left {jobs} on the [{queue.name}] queue. The first is due in {due}.")
        if queue.waiting and not queue.paused:
            jobs = counted(queue.waiting, "job")
            notes.append(f"Left {jobs} on the [{queue.name}] queue in line for a key or a rate limit.")
    if others:
        counts = ", ".join(f"{counted(queue.size - queue.running, 'job')} on [{queue.name}]" for queue in others)
        flag = shlex.quote(f"--queue={','.join(queue.name for queue in others)}")
        notes.append(f"Left {counts}. To work {'that queue' if len(others) == 1 else 'those queues'}, pass {flag}")
    for note in notes:
        if as_json:
            terminal.json_output({"level": "info", "status": "left", "message": note})
        else:
            terminal.info(note)
