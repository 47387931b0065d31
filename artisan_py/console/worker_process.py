"""The program that a supervisor starts as its child."""

import sys

from artisan_py import runtime
from artisan_py.console import output
from artisan_py.console.log_handler import show_warnings
from artisan_py.console.tracebacks import print_traceback
from artisan_py.console.worker_lines import lines
from artisan_py.errors import ArtisanError
from artisan_py.worker.hosting import ChildProcess


def main() -> None:
    child = ChildProcess(sys.argv.pop())
    as_json = sys.argv.pop() == "json"
    show_warnings()
    # What a job prints must not be lost with its process, nor appear after the line that closes it.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    try:
        app = runtime.application()
        child.work(app.queue, app.settings.queue_lease, lines(as_json))
    except ArtisanError as error:
        output.error(str(error))
        sys.exit(1)
    except Exception as error:
        print_traceback(error)
        sys.exit(1)
