"""What `handle` returned, as it is stored."""

import json
import logging

from artisan_py import payload
from artisan_py.model.outcome import LARGEST_RESULT, Result
from artisan_py.queue.encryption import Cipher
from artisan_py.queue.run import failures
from artisan_py.queue.run.run import Run

logger = logging.getLogger("artisan_py.worker")


def stored(run: Run, cipher: Cipher, has_history: bool) -> Result | None:
    """Never raises: the work is done, and another try would repeat it."""
    options = run.handler.options
    if not options.keep_result and not has_history:
        return None
    if not (options.keep_result or options.keep_history):
        return _only(_not_kept("it sets keep_history = False."))
    try:
        text = payload.encode(run.result, name="the value that handle returned")
        value = cipher.encrypt(text) if options.encrypted else text
    except Exception as error:
        cause = failures.without_secrets(error)
        if not options.keep_result:
            return _only(_not_kept(failures.describe(error).message))
        logger.error("%s (job %s) is done, but its result cannot be kept: %s", run.name, run.job_id, cause)
        return _only(failures.lost_result(error), options.keep_result)
    whole = json.dumps({"encrypted": options.encrypted, "value": value})
    if not options.keep_history:
        return Result(whole, _not_kept("it sets keep_history = False."), options.keep_result)
    fits = len(text) <= LARGEST_RESULT
    return Result(
        whole, whole if fits else _not_kept("it is over 64 KB, which needs keep_result."), options.keep_result
    )


def _not_kept(reason: str) -> str:
    return json.dumps({"encrypted": False, "value": "null", "not_kept": reason})


def _only(text: str, keep_for: float | None = None) -> Result:
    return Result(text, text, keep_for)
