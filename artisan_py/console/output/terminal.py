"""Artisan's output shapes. Every text is cleaned first, so nothing that a job or a user wrote can steer the terminal.

Plain ANSI rather than Rich: a worker prints two lines for each job, and must stay small and quick.
"""

import json
import os
import re
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal, TextIO

from artisan_py.console.output.capture import called_in_process as called_in_process
from artisan_py.console.output.capture import error_stream
from artisan_py.console.output.capture import stream as stream
from artisan_py.errors import ArtisanError
from artisan_py.wording import duration

Color = Literal["red", "green", "yellow", "blue", "cyan", "gray", "bold"]

MAX_WIDTH = 150
_CODES = {"red": "31", "green": "32", "yellow": "33", "blue": "34", "cyan": "36", "gray": "90", "bold": "1"}
_BADGES = {"INFO": "37;44", "WARN": "30;43", "ERROR": "37;41"}
# C0 but for tab and newline, C1, line separators, bidirectional controls and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def clean(text: object, *, multiline: bool = False) -> str:
    """`text` with control codes spelled out, such as `\\x1b`. Newlines and tabs too, unless `multiline`."""
    plain = str(text)
    if plain.isprintable():
        return plain
    plain = _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], plain.replace("\r\n", "\n"))
    return plain if multiline else plain.replace("\n", "\\n").replace("\t", "\\t")


def info(message: str) -> None:
    _badge("INFO", message, stream())


def warn(message: str, *, stderr: bool = False) -> None:
    _badge("WARN", message, error_stream() if stderr else stream())


def error(message: str) -> None:
    _badge("ERROR", message, error_stream())


def line(text: object = "", *, color: Color | None = None, stderr: bool = False) -> None:
    target = error_stream() if stderr else stream()
    write(paint(clean(text, multiline=True), color, target) + "\n", target)


def bullet(text: object) -> None:
    line(f"  ⇂ {clean(text)}", color="gray")


def two_columns(
    left: object, right: object = "", *, color: Color | None = None, detail: str = "", left_color: Color | None = None
) -> None:
    """`  left ........ detail right`, with `right` in `color` and `detail` (such as a duration) in gray."""
    target = stream()
    first, last = clean(left), clean(right)
    middle = f" {clean(detail)}" if detail else ""
    columns = min(shutil.get_terminal_size().columns, MAX_WIDTH) if target.isatty() else 80
    dots = "." * max(columns - len(first) - len(middle) - len(last) - (6 if last else 5), 2)
    ending = f" {paint(last, color, target)}" if last else ""
    write(f"  {paint(first, left_color, target)} {paint(dots + middle, 'gray', target)}{ending}\n", target)


@contextmanager
def task(text: object) -> Iterator[None]:
    """Run the block, then print `  text ...... 12.3 ms DONE`, or `FAIL` if it raised."""
    started = time.perf_counter()
    try:
        yield
    except BaseException:
        two_columns(text, "FAIL", color="red", detail=duration(time.perf_counter() - started))
        raise
    two_columns(text, "DONE", color="green", detail=duration(time.perf_counter() - started))


def json_output(value: object) -> None:
    """One line of JSON. Dates are written in ISO 8601, and other unknown values as their text."""
    write(_to_json(value) + "\n", stream())


def json_list(items: Iterable[object]) -> None:
    """A JSON list, written item by item so that a long one takes no memory."""
    target = stream()
    target.write("[")
    for index, item in enumerate(items):
        target.write((", " if index else "") + _to_json(item))
    write("]\n", target)


def can_ask() -> bool:
    return not called_in_process() and sys.stdin is not None and sys.stdin.isatty()


def ask(question: str) -> str | None:
    """None if there is nobody to answer."""
    if not can_ask():
        return None
    write(f"\n  {clean(question)} ", error_stream())
    return answer.strip() if (answer := sys.stdin.readline()) else None


def agrees(question: str) -> bool | None:
    answer = ask(f"{question} [y/N]")
    return None if answer is None else answer.lower() in ("y", "yes")


def confirm(question: str, force: bool = False) -> None:
    """Return if `force` is set or the user agrees. Otherwise raise, which ends the command with exit code 1."""
    answer = force or agrees(question)
    if answer is None:
        raise ArtisanError(f"{question} There is no terminal to answer on: pass --force to go ahead.")
    if not answer:
        raise ArtisanError("Command cancelled.")


def _to_json(value: object) -> str:
    return json.dumps(value, default=lambda other: other.isoformat() if hasattr(other, "isoformat") else str(other))


def _badge(label: str, message: str, target: TextIO) -> None:
    text = clean(message, multiline=True).strip()
    if "\n" not in text and not text.endswith((".", "?", "!", ":")):
        text += "."
    text = text.replace("\n", "\n" + " " * (len(label) + 5))
    badge = f" {label} "
    if _has_color(target):
        badge = f"\x1b[{_BADGES[label]}m{badge}\x1b[0m"
        text = re.sub(r"\[[^\[\]\n]+\]", "\x1b[1m\\g<0>\x1b[0m", text)
    write(f"\n  {badge} {text}\n\n", target)


def paint(text: str, color: Color | None, target: TextIO) -> str:
    return f"\x1b[{_CODES[color]}m{text}\x1b[0m" if color and _has_color(target) else text


def _has_color(target: TextIO) -> bool:
    return target.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def write(text: str, target: TextIO) -> None:
    """One write and one flush, so that lines from several threads or processes do not mix."""
    if not text.isascii():
        encoding = getattr(target, "encoding", None) or "utf-8"
        text = text.encode(encoding, "backslashreplace").decode(encoding)
    target.write(text)
    target.flush()
