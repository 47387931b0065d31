"""One job as `queue:show` prints it. Nothing is imported or rebuilt, so it works for any row."""

import json
from datetime import datetime
from typing import Any

from artisan_py import payload
from artisan_py.console.output import terminal
from artisan_py.console.queue_arguments import as_datetime, local_time
from artisan_py.monitor import KeyLine, StoredJob

_TIMES = ("created_at", "available_at", "started_at", "failed_at", "retry_until")
_PLAIN = ("queue", "state", "attempts", "exceptions", "crashes", "batch_id", "chain_id", "waiting_for")
_BLOCKS = ("options", "payload", "result", "error", "traceback")


def job_sheet(job: StoredJob, keys: list[KeyLine]) -> dict[str, Any]:
    options, progress, result = _parsed(job.options), _parsed(job.progress), _parsed(job.result)
    encrypted = isinstance(options, dict) and "encrypted" in options
    sheet: dict[str, Any] = {"id": job.id, "class": job.name, "payload": None, "progress": None, "result": None}
    if job.payload is not None and not encrypted:
        sheet["payload"] = payload.describe(job.payload)
    match progress:
        case {"done": done, "total": total, "message": message}:
            sheet["progress"] = {"done": done, "total": total, "message": message}
    match result:
        case {"encrypted": is_secret, "value": str(text)}:
            encrypted, sheet["result"] = bool(is_secret), None if is_secret else payload.describe(text)
    sheet |= {name: getattr(job, name) for name in (*_PLAIN, "error", "traceback")}
    match result:
        case {"error": str(why_not_kept)}:
            sheet["error"] = why_not_kept
    sheet |= {"priority": job.priority or None, "group": job.fair_group or None}
    sheet |= {name: as_datetime(getattr(job, name)) for name in _TIMES}
    holders = [{"key": key.label, "held_by": [one if one > 0 else None for one in key.holders]} for key in keys]
    return sheet | {"encrypted": encrypted, "options": options, "keys": [key for key in holders if key["held_by"]]}


def print_sheet(sheet: dict[str, Any]) -> None:
    terminal.line()
    terminal.two_columns(f"Job {sheet['id']}", sheet["class"], left_color="bold")
    for name in (*_PLAIN, "priority", "group", *_TIMES):
        if (value := sheet[name]) is not None:
            terminal.two_columns(_title(name), local_time(value) if isinstance(value, datetime) else value)
    for key in sheet["keys"]:
        holders = ", ".join(f"job {job_id}" if job_id else "a synchronous job" for job_id in key["held_by"])
        terminal.two_columns(f"Key {key['key']}", f"held by {holders}")
    if progress := sheet["progress"]:
        total = "" if progress["total"] is None else f" of {progress['total']}"
        terminal.two_columns("Progress", f"{progress['done']}{total} {progress['message']}".strip())
    if sheet["encrypted"]:
        terminal.two_columns("Payload", "encrypted")
    for name in _BLOCKS:
        if (value := sheet[name]) not in (None, "", {}):
            text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
            terminal.line(f"\n  {_title(name)}", color="bold")
            terminal.line("    " + text.rstrip().replace("\n", "\n    "))
    terminal.line()


def _parsed(text: str | None) -> Any:
    try:
        return json.loads(text or "null")
    except (ValueError, RecursionError):
        return text


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()
