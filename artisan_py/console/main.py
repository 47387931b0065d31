"""The `artisan-py` program: global options, and how a command's end becomes an exit code."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from artisan_py.console import runner
from artisan_py.console.catalog import PROGRAM, UsageError
from artisan_py.console.loading import own_the_process
from artisan_py.console.output.capture import verbosity

_COMPLETION_OPTIONS = ("--install-completion", "--show-completion")


def main() -> NoReturn:
    own_the_process()
    arguments = sys.argv[1:]
    if arguments and arguments[0].startswith("make:"):
        # A generator runs none of the user's code, and would spend a fifth of its short life looking for garbage.
        gc.disable()
        atexit.register(gc.freeze)
    sys.exit(run(arguments))


def run(arguments: Sequence[str]) -> int:
    try:
        code = _run(_take_project_option(arguments))
        sys.stdout.flush()
    except (KeyboardInterrupt, Exception) as error:
        if isinstance(error, BrokenPipeError) and _reader_is_gone():
            # Python flushes once more as it exits, and would complain again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        from artisan_py.console.output.tracebacks import report

        return report(error)
    finally:
        verbosity().quiet = verbosity().verbose = False
    return code


def _run(arguments: list[str]) -> int:
    if "_ARTISAN_PY_COMPLETE" in os.environ or (arguments and arguments[0] in _COMPLETION_OPTIONS):
        from artisan_py.console.completion import complete

        complete(arguments)
        return 0
    return runner.run(arguments)


def _take_project_option(arguments: Sequence[str]) -> list[str]:
    """Move `--project` into the environment, where child processes see it too."""
    kept: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if argument == "--":
            kept += [argument, *remaining]
        elif name == "--project":
            path = value if equals else next(remaining, "")
            if not path:
                raise UsageError(f"--project needs a folder, as in `{PROGRAM} --project backend list`.")
            os.environ["ARTISAN_PROJECT"] = os.path.abspath(os.path.expanduser(path))
        else:
            kept.append(argument)
    return kept


def _reader_is_gone() -> bool:
    """Tell `| head` from a broken pipe of the command's own, such as a socket, which must be reported."""
    import select

    if not hasattr(select, "poll"):
        return True
    poller = select.poll()
    poller.register(1, select.POLLERR | select.POLLHUP)
    return bool(poller.poll(0))
