"""What an exception means for a job, and how it is written down."""

import os
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy.exc import TimeoutError as PoolTimeoutError

import artisan_py
from artisan_py.errors import DatabaseUnavailableError, JobCancelledError, JobCrashedError, JobTimeoutError
from artisan_py.model.job import Claim
from artisan_py.model.outcome import Failure, Verdict
from artisan_py.model.records import storable
from artisan_py.queue.options import Options

MOST_CRASHES = 3
_OUR_FILES = os.path.dirname(artisan_py.__file__) + os.sep
_BRIDGE_FILES = (
    "concurrency.py",
    "_concurrency_py3k.py",
    "threading.py",
    f"futures{os.sep}thread.py",
    "<frozen runpy>",
)
_ERRORS = {"timeout": JobTimeoutError, "crash": JobCrashedError, "cancel": JobCancelledError}


@dataclass(frozen=True)
class Defaults:
    """What a worker's flags give to jobs that do not say."""

    tries: int = 1
    backoff: Sequence[float] = (0.0,)
    timeout: float = 60.0


def retry_delay(claim: Claim, options: Options, defaults: Defaults, error: BaseException, now: float) -> float | None:
    """How long until the next try, or None if there is to be none."""
    failures = claim.exceptions + 1
    delay = options.delay_after(failures, defaults.backoff)
    if isinstance(error, JobTimeoutError) and options.fail_on_timeout:
        return None
    if options.max_exceptions and failures >= options.max_exceptions:
        return None
    if claim.retry_until is not None:
        return delay if now + delay < claim.retry_until else None
    tries = defaults.tries if options.tries is None else options.tries
    return None if 0 < tries <= failures else delay


def is_waiting_trouble(error: BaseException) -> bool:
    return isinstance(error, DatabaseUnavailableError | PoolTimeoutError)


def error_for(verdict: Verdict) -> BaseException:
    error = _ERRORS[verdict.kind](verdict.message)
    if verdict.stack:
        error.add_note(f"It was at:\n{verdict.stack}")
    return error


def stack_of(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_our_file(frame.filename)]
    return "".join(traceback.format_list(frames)).rstrip()


def is_our_file(path: str) -> bool:
    return path.startswith(_OUR_FILES) or path.endswith(_BRIDGE_FILES)


def describe(error: BaseException) -> Failure:
    """Never raises, whatever the exception holds."""
    kind, message = type(error).__name__, "(its text cannot be shown)"
    with suppress(BaseException):
        message = str.__str__(str(error))
    trace = f"{kind}: {message}"
    with suppress(BaseException):
        frames = error.__traceback__
        while frames and is_our_file(frames.tb_frame.f_code.co_filename):
            frames = frames.tb_next
        trace = "".join(traceback.format_exception(type(error), error, frames))
    return Failure(storable(kind, 200), storable(message, 4000), storable(trace, 60_000))
