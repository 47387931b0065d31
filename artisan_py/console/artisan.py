"""Run console commands from code."""

import io
import shlex
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

from artisan_py.console.output.capture import capturing
from artisan_py.errors import ArtisanError

_last_output: ContextVar[str] = ContextVar("artisan_last_output", default="")


class Artisan:
    @staticmethod
    def call(command: str, parameters: Mapping[str, object] | None = None) -> int:
        """Run a command in this process and return its exit code. Its exceptions reach the caller.

        In `parameters`, a key that starts with a dash is an option. The other values are the arguments, in order.
        """
        from artisan_py.console import runner

        try:
            words = shlex.split(command)
        except ValueError as error:
            raise ArtisanError(f"The command line [{command}] cannot be read: {error}.") from None
        buffer = io.StringIO()
        try:
            with capturing(buffer):
                return runner.run([*words, *_as_words(parameters or {})])
        except SystemExit as stop:
            if stop.code is None or isinstance(stop.code, int):
                return stop.code or 0
            print(stop.code, file=buffer)
            return 1
        finally:
            _last_output.set(buffer.getvalue())

    @staticmethod
    def output() -> str:
        """What the last `call` of this thread or task wrote."""
        return _last_output.get()


def _as_words(parameters: Mapping[str, object]) -> Iterator[str]:
    arguments: list[str] = []
    for name, given in parameters.items():
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is None:
                continue
            if not name.startswith("-"):
                arguments.append(str(value))
            elif value is True:
                yield name
            elif value is not False:
                yield from (name, str(value))
    if arguments:
        # After `--`, an argument that starts with a dash is still an argument.
        yield from ("--", *arguments)
