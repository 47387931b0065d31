"""The lines that a worker prints for each job. They are collected, and written once per turn of its loop."""

import functools
import json
import shutil
import time
from contextlib import suppress
from datetime import UTC, datetime

from artisan_py.console.output import terminal
from artisan_py.console.output.capture import verbosity
from artisan_py.model.job import Claim
from artisan_py.model.outcome import Outcome, Settlement
from artisan_py.payload import display_name
from artisan_py.wording import duration

_COLORS: dict[str, terminal.Color] = {"DONE": "green", "FAIL": "red", "SKIPPED": "blue"}
_STATUSES = {
    Outcome.DONE: "success",
    Outcome.SKIPPED: "skipped",
    Outcome.RETRY: "released_after_exception",
    Outcome.RELEASED: "released",
    Outcome.FAIL: "failed",
}
_MOST_LINES = 1024
_UNWRITABLE = suppress(OSError, ValueError)


class _Lines:
    def __init__(self) -> None:
        self._stream = terminal.stream()
        self._lines: list[str] = []

    def flush(self) -> None:
        if self._lines:
            text, self._lines = self._join(self._lines), []
            # A full disk, a closed pipe or a job that closed the stream must not keep jobs from being worked.
            with _UNWRITABLE:
                terminal.write(text, self._stream)

    def _join(self, lines: list[str]) -> str:
        return "".join(lines)


class TextLines(_Lines):
    def __init__(self) -> None:
        super().__init__()
        self._is_terminal = self._stream.isatty()
        self._width = min(shutil.get_terminal_size().columns, terminal.MAX_WIDTH) if self._is_terminal else 80
        self._is_verbose = verbosity().verbose
        self._line = functools.lru_cache(_MOST_LINES)(self._format)

    def started(self, claim: Claim) -> None:
        self._lines.append(self._line(claim.name, _about(claim) if self._is_verbose else "", "RUNNING"))

    def ended(self, settlement: Settlement, seconds: float | None) -> None:
        detail = "" if seconds is None else f" {duration(seconds)}"
        if settlement.reason:
            detail = f" {terminal.clean(settlement.reason[:200])}{detail}"
        if self._is_verbose:
            detail = _about(settlement.claim) + detail
        status = "CANCELLED" if settlement.failure and settlement.is_cancelled else settlement.outcome._value_
        self._lines.append(self._line(settlement.claim.name, detail, status))

    def _join(self, lines: list[str]) -> str:
        timestamp = _timestamp(time.time() // 1)
        return timestamp + timestamp.join(lines)

    def _format(self, stored_name: str, detail: str, status: str) -> str:
        name = terminal.clean(display_name(stored_name))
        middle = "." * max(self._width - 26 - len(name) - len(detail) - len(status), 2) + detail
        if self._is_terminal:
            middle = terminal.paint(middle, "gray", self._stream)
            status = terminal.paint(status, _COLORS.get(status, "yellow"), self._stream)
        return f"{name} {middle} {status}\n"


class JsonLines(_Lines):
    def started(self, claim: Claim) -> None:
        self._add(claim, {"level": "info", "status": "starting"})

    def ended(self, settlement: Settlement, seconds: float | None) -> None:
        outcome, failure = settlement.outcome, settlement.failure
        details = {
            "level": "warning" if outcome in (Outcome.RETRY, Outcome.FAIL) else "info",
            "status": _STATUSES[outcome],
            "exception": failure and failure.exception,
            "message": failure.message if failure else settlement.reason,
            "duration": seconds and round(seconds, 6),
        }
        if failure and settlement.is_cancelled:
            details |= {"level": "info", "status": "cancelled", "exception": None, "message": None}
        self._add(settlement.claim, {name: value for name, value in details.items() if value is not None})

    def _add(self, claim: Claim, details: dict[str, object]) -> None:
        job = {"id": claim.id, "queue": claim.queue, "job": display_name(claim.name), "attempts": claim.attempts}
        self._lines.append(json.dumps({**details, **job, "timestamp": datetime.now(UTC).isoformat()}) + "\n")


def lines(as_json: bool) -> TextLines | JsonLines:
    return JsonLines() if as_json else TextLines()


def _about(claim: Claim) -> str:
    return f" #{claim.id} [{terminal.clean(claim.queue)}]"


@functools.lru_cache(1)
def _timestamp(second: float) -> str:
    return time.strftime("  %Y-%m-%d %H:%M:%S ", time.localtime(second))
