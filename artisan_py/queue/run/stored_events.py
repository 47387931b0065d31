"""Life-cycle events on their way to a queued listener. An exception cannot be stored, so its description is."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from artisan_py.errors import JobFailedError
from artisan_py.model.outcome import Failure
from artisan_py.queue import lifecycle
from artisan_py.queue.run import failures

_WITH_EXCEPTION = (lifecycle.JobFailed, lifecycle.JobExceptionOccurred, lifecycle.JobTimedOut)


def to_stored(arguments: Sequence[Any]) -> Sequence[Any]:
    return _with_exceptions(arguments, lambda error: failures.describe(error)._asdict())


def from_stored(arguments: Sequence[Any]) -> Sequence[Any]:
    return _with_exceptions(arguments, _stand_in)


def _with_exceptions(arguments: Sequence[Any], convert: Callable[[Any], Any]) -> Sequence[Any]:
    if len(arguments) == 1 and isinstance(event := arguments[0], _WITH_EXCEPTION):
        return [replace(event, exception=convert(event.exception))]
    return arguments


def _stand_in(stored: dict[str, str]) -> JobFailedError:
    failure = Failure(**stored)
    error = JobFailedError(f"{failure.exception}: {failure.message}")
    error.add_note(failure.traceback)
    return error
