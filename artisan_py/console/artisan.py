"""Run console commands from code."""

import io
from collections.abc import Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING

from artisan_py.console.output.capture import capturing
from artisan_py.durations import Delay, Duration

if TYPE_CHECKING:
    from artisan_py.orm.caller.joining import AnySession
    from artisan_py.queue.options import QueueName

_last_output: ContextVar[str] = ContextVar("artisan_last_output", default="")


class Artisan:
    @staticmethod
    def call(command: str, parameters: Mapping[str, object] | None = None) -> int:
        """Run a command in this process and return its exit code. Its exceptions reach the caller.

        In `parameters`, a key that starts with a dash is an option. The others are arguments.
        """
        from artisan_py.console import runner

        buffer = io.StringIO()
        try:
            with capturing(buffer):
                return runner.run(runner.split(command), parameters)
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

    @staticmethod
    def queue(
        command: str,
        parameters: Mapping[str, object] | None = None,
        *,
        queue: "QueueName | None" = None,
        delay: Delay | None = None,
        timeout: Duration | None = None,
        session: "AnySession | None" = None,
        detached: bool = False,
    ) -> int | None:
        """Have a worker `call` the command, and return the job's id. An exit code other than 0 fails the attempt."""
        from artisan_py.console.queued_command import QueuedCommand

        return QueuedCommand.of(command, parameters or {}, timeout).dispatch(
            queue=queue, delay=delay, session=session, detached=detached
        )

    @staticmethod
    async def aqueue(
        command: str,
        parameters: Mapping[str, object] | None = None,
        *,
        queue: "QueueName | None" = None,
        delay: Delay | None = None,
        timeout: Duration | None = None,
        session: "AnySession | None" = None,
        detached: bool = False,
    ) -> int | None:
        """`queue` for async code."""
        from artisan_py.console.queued_command import QueuedCommand

        job = QueuedCommand.of(command, parameters or {}, timeout)
        return await job.adispatch(queue=queue, delay=delay, session=session, detached=detached)
