"""The two programs of a worker: its supervisor, and that one's children."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from artisan_py import runtime
from artisan_py.console.output import terminal
from artisan_py.console.output.log_handler import show_warnings
from artisan_py.console.output.tracebacks import print_traceback
from artisan_py.errors import ArtisanError


def supervisor() -> None:
    with _ending_like_a_command():
        from artisan_py.console.worker.start_up import work

        sys.exit(0 if work(**json.loads(sys.argv.pop())) else 1)


def child() -> None:
    with _ending_like_a_command():
        from artisan_py.console.worker.lines import lines
        from artisan_py.worker.process import ChildProcess

        process = ChildProcess(sys.argv.pop())
        as_json = sys.argv.pop() == "json"
        # What a job prints must not be lost with its process, nor appear after the line that closes it.
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        app = runtime.application()
        process.work(app.queue, app.settings.queue_lease, lines(as_json))


@contextmanager
def _ending_like_a_command() -> Iterator[None]:
    show_warnings()
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(130)
    except ArtisanError as error:
        terminal.error(str(error))
        sys.exit(1)
    except Exception as error:
        print_traceback(error)
        sys.exit(1)
