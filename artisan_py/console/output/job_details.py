"""One job as `queue:show` prints it. Nothing is imported or rebuilt, so it works for any row."""

import json
from datetime import datetime
from typing import Any

from artisan_py import payload
from artisan_py.console.output import terminal
from artisan_py.console.queue_arguments import as_datetime, local_time
from artisan_py.model.returned import NOTHING, Returned
from artisan_py.monitor import Attempt, KeyLine, ListedStep, Node, StoredJob
from artisan_py.wording import duration

_TIMES = ("created_at", "available_at", "started_at", "failed_at", "ended_at", "retry_until")
_PLAIN = ("queue", "state", "attempts", "exceptions", "crashes", "batch_id", "chain_id", "worker", "waiting_for")
_BLOCKS = ("options", "payload", "result", "result_not_kept", "error", "traceback")


def job_sheet(
    job: StoredJob, keys: list[KeyLine], attempts: list[Attempt], tree: list[Node], steps: list[ListedStep]
) -> dict[str, Any]:
    options, progress, result = _parsed(job.options), _parsed(job.progress), Returned.for_showing(job.result)
    encrypted = isinstance(options, dict) and "encrypted" in options
    sheet: dict[str, Any] = {"id": job.id, "class": job.name, "payload": None, "progress": None, "result": None}
    sheet["result_not_kept"] = result.not_kept
    if job.payload is not None and not encrypted:
        sheet["payload"] = payload.describe(job.payload)
    match progress:
        case {"done": done, "total": total, "message": message}:
            sheet["progress"] = {"done": done, "total": total, "message": message}
    if result is not NOTHING:
        encrypted, sheet["result"] = result.encrypted, None if result.encrypted else payload.describe(result.value)
    sheet |= {name: getattr(job, name) for name in _PLAIN}
    sheet |= {"error": result.error or job.error, "traceback": job.traceback}
    sheet |= {"priority": job.priority or None, "group": job.fair_group or None}
    sheet |= {name: as_datetime(getattr(job, name)) for name in _TIMES}
    sheet |= {"parent_id": job.parent_id, "cause": _parsed(job.cause), "tree": [node._asdict() for node in tree]}
    sheet["attempt_log"] = [
        one._asdict() | {"started_at": as_datetime(one.started_at), "ended_at": as_datetime(one.ended_at)}
        for one in attempts
    ]
    sheet["steps"] = [
        one._asdict() | {"started_at": as_datetime(one.started_at), "finished_at": as_datetime(one.finished_at)}
        for one in steps
    ]
    holders = [{"key": key.label, "held_by": [one if one > 0 else None for one in key.holders]} for key in keys]
    return sheet | {"encrypted": encrypted, "options": options, "keys": [key for key in holders if key["held_by"]]}


def print_sheet(sheet: dict[str, Any]) -> None:
    terminal.line()
    terminal.two_columns(f"Job {sheet['id']}", sheet["class"], left_color="bold")
    for name in (*_PLAIN, "priority", "group", *_TIMES):
        if (value := sheet[name]) is not None and not (name == "ended_at" and sheet["failed_at"]):
            title = "Reason" if name == "waiting_for" and sheet["ended_at"] else _title(name)
            title = "Cancelled at" if name == "failed_at" and sheet["state"] == "cancelled" else title
            terminal.two_columns(title, local_time(value) if isinstance(value, datetime) else value)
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
    _print_steps(sheet["steps"])
    _print_attempts(sheet["attempt_log"])
    _print_tree([Node(**node) for node in sheet["tree"]])
    terminal.line()


def _print_steps(steps: list[dict[str, Any]]) -> None:
    if steps:
        terminal.line("\n  Steps", color="bold")
    for step in steps:
        started, finished = step["started_at"], step["finished_at"]
        took = f"took {duration((finished - started).total_seconds())}" if finished else "not finished"
        about = f"{step['number']}. {step['name']} ({step['kind']})"
        terminal.line(terminal.clean(f"    {local_time(started)}  {about} {took}"))
        if note := _note_on(step):
            terminal.line(terminal.clean("      " + note.partition("\n")[0][:200]), color="gray")


def _note_on(step: dict[str, Any]) -> str | None:
    if step["waits_for"]:
        return f"waits for {step['waits_for']}"
    if step["result"] is not None:
        return json.dumps(step["result"], ensure_ascii=False)
    note: str | None = step["error"] or step["note"]
    return note


def _print_attempts(attempts: list[dict[str, Any]]) -> None:
    if attempts:
        terminal.line("\n  Attempts", color="bold")
    for attempt in attempts:
        started, ended = attempt["started_at"], attempt["ended_at"]
        took = f" after {duration((ended - started).total_seconds())}" if started and ended else ""
        worker = f" on {attempt['worker']}" if attempt["worker"] else ""
        terminal.line(terminal.clean(f"    {local_time(started)}  {attempt['outcome']}{took}{worker}"))
        if note := attempt["error"] or attempt["reason"]:
            terminal.line(terminal.clean("      " + note.strip().partition("\n")[0][:200]), color="gray")


def _print_tree(nodes: list[Node]) -> None:
    if len(nodes) < 2:
        return
    terminal.line("\n  Cause and effect", color="bold")
    lines, goes_on = [], set[int]()
    for node in reversed(nodes):  # From the end, so that it is known which branches go on below.
        stems = "".join("│  " if depth in goes_on else "   " for depth in range(1, node.depth))
        twig = "" if not node.depth else "├─ " if node.depth in goes_on else "└─ "
        goes_on = {depth for depth in goes_on if depth < node.depth} | {node.depth}
        lines.append((f"    {stems}{twig}{terminal.clean(_label(node))}", node.is_subject))
    for text, is_subject in reversed(lines):
        terminal.line(text, color="bold" if is_subject else None)


def _label(node: Node) -> str:
    if node.kind == "job":
        return f"{node.name} (job {node.id}) {node.state or ''}".rstrip() + "  <- this job" * node.is_subject
    if node.kind == "more":
        return node.name + (f": queue:jobs --parent={node.id}" if node.id else "")
    return f"{node.name} linked" if node.kind == "link" else f"{node.kind.capitalize()} {node.name}"


def _parsed(text: str | None) -> Any:
    try:
        return json.loads(text or "null")
    except (ValueError, RecursionError):
        return text


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()
