"""What an exception means for a job, and how it is written down."""

import itertools
import os
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import artisan_py
from artisan_py.errors import (
    ClaimLostError,
    JobCancelledError,
    JobCrashedError,
    JobTimeoutError,
    UnknownCodeError,
)
from artisan_py.model.job import Claim
from artisan_py.model.outcome import Failure, Verdict
from artisan_py.model.records import storable
from artisan_py.model.returned import NOTHING
from artisan_py.model.scope import job_scope
from artisan_py.queue.options import Exponential, Options

MOST_CRASHES = 3
_QUICK_RETRIES, _SLOWING_DOWN = 5, Exponential(1, max=60)
_OUR_FILES = os.path.dirname(artisan_py.__file__) + os.sep
_BRIDGE_FILES = (
    "concurrency.py",
    "_concurrency_py3k.py",
    "threading.py",
    f"futures{os.sep}thread.py",
    "<frozen runpy>",
)
_ERRORS = {"timeout": JobTimeoutError, "crash": JobCrashedError, "cancel": JobCancelledError}
_QUOTE_NOTHING = (*_ERRORS.values(), ClaimLostError, UnknownCodeError)
_SECRET, _LONGEST_CHAIN = "_artisan_has_secrets", 20
_WITHHELD = "(the message is withheld, since the job is encrypted)"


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
    tries = defaults.tries if options.tries is None else options.tries
    is_uncounted = not options.max_exceptions and (claim.retry_until is not None or tries == 0)
    if is_uncounted and failures > _QUICK_RETRIES and options.backoff is None and not any(defaults.backoff):
        # Nothing else would keep it from calling a service that is down hundreds of times a second.
        delay = _SLOWING_DOWN.delay(failures - _QUICK_RETRIES)
    if isinstance(error, JobTimeoutError) and options.fail_on_timeout:
        return None
    if options.max_exceptions and failures >= options.max_exceptions:
        return None
    if claim.retry_until is not None:
        return delay if now + delay < claim.retry_until else None
    return None if 0 < tries <= failures else delay


def lost_result(error: BaseException) -> str:
    """What is kept in place of a result that cannot be."""
    kind, message, _ = describe(error)
    return NOTHING._replace(error=f"{kind}: {message}").dump()


def error_for(verdict: Verdict) -> BaseException:
    if verdict.kind not in _ERRORS:
        return UnknownCodeError(f"This release of artisan-py does not know the verdict `{verdict.kind:.80}`.")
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
    error = without_secrets(error)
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


def without_secrets(error: BaseException) -> BaseException:
    """For an encrypted job's error, a stand-in with its types and places. Any message may quote an argument."""
    chain = _chain(error)
    if getattr(job_scope.get(), "has_secrets", False):
        vars(error)[_SECRET] = True  # It may travel on, as to the caller of `dispatch_sync`.
    if not any(_SECRET in vars(one) for one in chain):
        return error
    stand_ins = list(map(_stand_in, chain))
    for effect, cause in itertools.pairwise(stand_ins):
        effect.__cause__ = cause
    return stand_ins[0]


def _chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    for one in chain:
        members = one.exceptions if isinstance(one, BaseExceptionGroup) else ()
        for other in (one.__cause__, one.__context__, *members):
            if other is not None and all(other is not known for known in chain) and len(chain) < _LONGEST_CHAIN:
                chain.append(other)
    return chain


def _stand_in(error: BaseException) -> BaseException:
    """It has no traceback, since error trackers read the variables of its frames."""
    kind = type(error)
    stand_in: BaseException
    if kind in _QUOTE_NOTHING:
        stand_in = kind(*error.args)
        stand_in.__notes__ = list(getattr(error, "__notes__", ()))
    else:
        stand_in = type(kind.__name__, (Exception,), {"__module__": kind.__module__})(_WITHHELD)
    if stack := stack_of(error):
        stand_in.add_note(f"It was raised at:\n{stack}")
    return stand_in
