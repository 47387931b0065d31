"""What `handle` returned, as it is stored."""

import logging

from artisan_py import payload
from artisan_py.model.outcome import LARGEST_RESULT, Result
from artisan_py.model.returned import NOTHING
from artisan_py.queue.encryption import Cipher
from artisan_py.queue.run import failures
from artisan_py.queue.run.run import Run

logger = logging.getLogger("artisan_py.worker")

_NAME = "the value that handle returned"
_PRIVATE = "the job sets keep_history = False."
_TOO_LARGE = "it is over 64 KB, and so is kept only for the job's keep_result."
_SECRET = "it holds a secret, and so is kept only if the job is encrypted or sets keep_result."


def stored(run: Run, cipher: Cipher, has_history: bool) -> Result | None:
    """Never raises: the work is done, and another try would repeat it."""
    options = run.handler.options
    if not (options.keep_result or has_history):
        return None
    if not (options.keep_result or options.keep_history):
        return _only(_not_kept(_PRIVATE))
    try:
        if options.keep_result:
            text = payload.encode(run.result, name=_NAME)
        elif (small := payload.encode_if_small(run.result, LARGEST_RESULT, name=_NAME)) is None:
            return _only(_not_kept(_TOO_LARGE))
        else:
            text = small
        whole = cipher.seal(text, options.encrypted)
    except Exception as error:
        cause = failures.without_secrets(error)
        if not options.keep_result:
            return _only(_not_kept(failures.describe(error).message))
        logger.error("%s (job %s) is done, but its result cannot be kept: %s", run.name, run.job_id, cause)
        return _only(failures.lost_result(error), options.keep_result)
    why_not = _PRIVATE if not options.keep_history else _TOO_LARGE if len(text) > LARGEST_RESULT else None
    if not (why_not or options.encrypted) and payload.has_secret(text):
        why_not = _SECRET
    return Result(whole, _not_kept(why_not) if why_not else whole, options.keep_result)


def _not_kept(reason: str) -> str:
    return NOTHING._replace(not_kept=reason).dump()


def _only(text: str, keep_for: float | None = None) -> Result:
    return Result(text, text, keep_for)
