"""The two programs of a worker: its supervisor, and that one's children."""

import json
import os
import sys
from contextlib import closing

from artisan_py import runtime
from artisan_py.console.loading import loading_libraries, own_the_process
from artisan_py.console.output.capture import verbosity
from artisan_py.console.output.log_handler import show_warnings
from artisan_py.console.output.tracebacks import report
from artisan_py.console.worker.interpreter import worker_command
from artisan_py.worker.launcher import Launcher, receive_orders


def supervisor() -> None:
    flags = json.loads(sys.argv.pop())
    if flags.get("reloads"):
        # A cached module is trusted if its source has the same size and second, which quick edits do.
        os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    with closing(Launcher([*worker_command("child"), "json" if flags["as_json"] else "text"])) as launcher:
        launcher.start_ahead()
        with loading_libraries():
            from artisan_py.console.worker.start_up import work

        sys.exit(0 if work(launcher=launcher, **flags) else 1)


def child() -> None:
    with loading_libraries():
        import artisan_py.application
        import artisan_py.console.queued_command  # noqa: F401  (a row can name only a class of ours that is loaded)
        from artisan_py.console.worker.lines import lines
        from artisan_py.worker.process import ChildProcess
        from artisan_py.worker.running.green_threads import refuse_green_threads

    process = ChildProcess(*receive_orders(int(sys.argv.pop())))
    as_json = sys.argv.pop() == "json"
    # What a job prints must not be lost with its process, nor appear after the line that closes it.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    try:
        app = runtime.application()
        app.project.import_package()
    finally:
        refuse_green_threads()  # Also as the cause of whatever went wrong.
    process.work(app.queue, app.settings.queue_lease, lines(as_json))


def run(program: str, quiet: bool, verbose: bool) -> None:
    verbosity().quiet, verbosity().verbose = quiet, verbose
    own_the_process()
    show_warnings()
    try:
        {"supervisor": supervisor, "child": child}[program]()
    except (KeyboardInterrupt, Exception) as error:
        sys.exit(report(error))
