"""Importing this module gives every log record an `artisan_context`: the running job, and the `Context`.

One attribute with a name of our own, because `extra=` refuses any key that a record already has.
It also keeps our own loggers enabled, and keeps encrypted jobs' arguments out of them.
"""

import logging
import sys
from typing import Any

from artisan_py.context import Context
from artisan_py.model.scope import job_scope
from artisan_py.queue.run.failures import without_secrets
from artisan_py.queue.run.run import Run

LOGGERS = ("artisan_py", "artisan_py.worker", "artisan_py.schedule", "artisan_py.dashboard")


class LogContext(dict[str, Any]):
    """A dict for JSON formatters, and `key=value` pairs for text."""

    def __missing__(self, key: str) -> str:
        return "-"

    def __str__(self) -> str:
        return " ".join(f"{_word(key)}={_word(value)}" for key, value in self.items())


def _word(value: object) -> str:
    # A value from a request's header must not be able to forge a line or another pair.
    text = str(value)
    return text if text and text.isprintable() and not set(text) & set(" ='\"") else repr(text)


class _Factory:
    def __init__(self, inner: Any) -> None:
        # While the interpreter exits, this module's names may be gone already.
        self._inner, self._is_finalizing, self._empty = inner, sys.is_finalizing, LogContext

    def __call__(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        record: logging.LogRecord = self._inner(*args, **kwargs)
        record.artisan_context = self._empty() if self._is_finalizing() else _current_context()
        return record


def _current_context() -> LogContext:
    values, run = LogContext(Context.all()), job_scope.get()
    if isinstance(run, Run):
        values.update(job_id=run.job_id, job_name=run.name)
    return values


def _keep_enabled(logger: logging.Logger) -> None:
    """By default `dictConfig` and `fileConfig` disable every logger that exists, whenever they are called."""
    never = property(lambda logger: False, lambda logger, disabled: None)
    logger.__class__ = type(type(logger).__name__, (type(logger),), {"disabled": never})


def _withhold_secrets(record: logging.LogRecord) -> bool:
    if record.exc_info and (error := record.exc_info[1]) is not None and (shown := without_secrets(error)) is not error:
        record.exc_info = type(shown), shown, None
    return True


def install() -> None:
    """Wrap whatever factory there is. Called again once the project has loaded, which may have set its own."""
    if not isinstance(factory := logging.getLogRecordFactory(), _Factory):
        logging.setLogRecordFactory(_Factory(factory))


install()
for _name in LOGGERS:
    _keep_enabled(logging.getLogger(_name))
    logging.getLogger(_name).addFilter(_withhold_secrets)
