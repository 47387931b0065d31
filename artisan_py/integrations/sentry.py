"""Sends the errors that we log to Sentry, and says on every event of a job's which job that is."""

import logging
from typing import TYPE_CHECKING

import sentry_sdk
from sentry_sdk.integrations import Integration
from sentry_sdk.integrations.logging import EventHandler
from sentry_sdk.scope import add_global_event_processor

from artisan_py.model.scope import job_scope
from artisan_py.queue.run.log_records import LOGGERS
from artisan_py.queue.run.run import Run

if TYPE_CHECKING:
    from sentry_sdk.types import Event, Hint

_REPORTED = "_artisan_is_reported"


class ArtisanIntegration(Integration):
    """For `sentry_sdk.init(integrations=[ArtisanIntegration()])`."""

    identifier = "artisan_py"

    @staticmethod
    def setup_once() -> None:
        add_global_event_processor(_process)
        # A handler would make the worker think that the application shows its errors. And as a filter this comes after
        # the one that withholds an encrypted job's arguments.
        for name in LOGGERS:
            logging.getLogger(name).addFilter(_report)


def _is_on() -> bool:
    return sentry_sdk.get_client().get_integration(ArtisanIntegration) is not None


def _report(record: logging.LogRecord) -> bool:
    if record.levelno >= logging.ERROR and _is_on():
        EventHandler().emit(record)
        setattr(record, _REPORTED, True)
    return True


def _process(event: "Event", hint: "Hint") -> "Event | None":
    if hasattr(hint.get("log_record"), _REPORTED):
        return None  # Sentry's own integration of `logging` has come across it too.
    run = job_scope.get()
    if isinstance(run, Run) and event.get("type") != "transaction" and _is_on():
        claim = run.claim
        tags = {"name": run.name, "id": run.job_id, "queue": claim.queue, "attempt": claim.attempts}
        known = {name: value for name, value in (tags | {"batch": claim.batch_id}).items() if value is not None}
        event.setdefault("tags", {}).update({f"job.{name}": str(value) for name, value in known.items()})
        # sentry-sdk 3 names the transaction after the last span without a parent, such as a query. That has no source.
        if not (event.get("transaction") and (event.get("transaction_info") or {}).get("source")):
            event["transaction"] = run.name
    _drop_our_variables(event)
    return event


def _drop_our_variables(event: "Event") -> None:
    """Our frames hold a job as it is stored, with the values of its secrets and its hidden context."""
    for stacks in (event.get("exception"), event.get("threads")):
        for stack in (stacks or {}).get("values", ()):
            for frame in (stack.get("stacktrace") or {}).get("frames", ()):
                if (frame.get("module") or "").startswith("artisan_py."):
                    frame.pop("vars", None)
