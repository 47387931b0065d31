"""A stored payload as people read it. Nothing is imported or rebuilt, so it works for any row."""

import json
from datetime import timedelta
from typing import Any

from artisan_py.errors import PayloadError
from artisan_py.payload.decoding import parse
from artisan_py.payload.names import display_name
from artisan_py.payload.shapes import ARGUMENTS, EXTRA, TAG, UNSET, VALUE
from artisan_py.payload.standard_types import REBUILDERS

SECRET = '_secret_value"'
"""Stands before the value in any payload that holds one of pydantic's secrets."""
_LONGEST_SUMMARY = 300
_MASK = "**********"
# The longest string and the most items, from the mildest cut to the hardest.
_CUTS = ((500, 200), (200, 50), (60, 10), (20, 3))


class _Bare(str):
    """The name of a model or of an enum's member, which a summary shows without quotes."""


class _Instance(dict[str, Any]):
    """An object's fields, under the name of its class."""


def describe(text: str) -> object:
    """Plain JSON values, with secrets masked. A row that cannot be understood is shown as the text it is."""
    try:
        stored = parse(text)
        return _fields(stored) if isinstance(stored, dict) and TAG not in stored else _view(stored)
    except (PayloadError, ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        return _before_any_secret(text)


def summarize(text: str) -> str:
    """One line, such as `order=Order(4711), to="ann@example.com"`."""
    view = describe(text)
    if isinstance(view, dict | list):
        view = _shortened(view, *_CUTS[1])
        line = _arguments(view) if isinstance(view, dict) else ", ".join(map(_code, view))
    else:
        line = str(view)
    line = line if len(line) <= _LONGEST_SUMMARY else line[: _LONGEST_SUMMARY - 1] + "…"
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in line)


def abridge(text: str, limit: int) -> str:
    """Its description, as a payload of at most `limit` characters."""
    view = describe(text)
    for cut in _CUTS:
        if len(short := json.dumps(_shortened(view, *cut), separators=(",", ":"))) <= limit:
            break
    return short[:limit]


def has_secret(text: str) -> bool:
    return f'"{SECRET}:' in text


def _before_any_secret(text: str) -> str:
    before, found, _ = text.partition(SECRET)
    return f"{before}{found}:{_MASK}" if found else text


def _shortened(view: Any, longest: int, most: int, levels: int = 20) -> Any:
    if isinstance(view, str):
        return view if len(view) <= longest or type(view) is _Bare else view[:longest] + "..."
    if not isinstance(view, list | dict):
        return view
    if not levels:
        return "..."
    if isinstance(view, list):
        return [_shortened(item, longest, most, levels - 1) for item in view[:most]] + ["..."] * (len(view) > most)
    # A job's few fields say more than the items of a list, so more of them stay.
    kept = list(view.items())[: max(most, 20)]
    fields = {name[:100]: _shortened(value, longest, most, levels - 1) for name, value in kept}
    return type(view)(fields | ({"...": "..."} if len(kept) < len(view) else {}))


def _arguments(fields: dict[str, Any]) -> str:
    return ", ".join(f"{name}={_code(value)}" for name, value in fields.items())


def _code(view: Any) -> str:
    if isinstance(view, _Instance):
        return "".join(f"{name}({_arguments(each) if isinstance(each, dict) else each})" for name, each in view.items())
    if isinstance(view, dict):
        return "{" + ", ".join(f"{_code(key)}: {_code(value)}" for key, value in view.items()) + "}"
    if isinstance(view, list):
        return f"[{', '.join(map(_code, view))}]"
    return view if isinstance(view, _Bare) else json.dumps(view, ensure_ascii=False)


def _fields(stored: dict[str, Any]) -> dict[str, object]:
    return {_field_name(name): _view(value) for name, value in stored.items() if value != UNSET and name != ARGUMENTS}


def _field_name(name: str) -> str:
    return name[1:] if name.startswith(EXTRA) and name[1:].isidentifier() else name


def _view(stored: Any) -> Any:
    if isinstance(stored, list):
        return [_view(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if TAG not in stored:
        return {key: _view(value) for key, value in stored.items()}
    content: Any = stored.get("value")
    match stored[TAG], content:
        case "object", _ if any(f'{name}"'.endswith(SECRET) for name in stored["fields"]):
            return _MASK
        case "object", _ if VALUE in stored["fields"]:
            return _view(stored["fields"][VALUE])
        case "object", _:
            fields = {name: value for name, value in _fields(stored["fields"]).items() if "__pydantic_" not in name}
            return _Instance({display_name(stored["class"]): fields})
        case "model", _:
            return _Bare(f"{display_name(stored['class'])}({', '.join(map(str, _view(stored['key'])))})")
        case "enum", member:
            return _Bare(f"{display_name(stored['class'])}.{_view(member)}")
        case "dict", pairs:
            return {str(_view(key)): _view(value) for key, value in pairs}
        case "datetime" | "time", [moment, zone, _]:
            return f"{moment} {_view(zone)}" if zone else moment
        case "timezone" | "pydantic.TzInfo", offset:
            return str(REBUILDERS["timezone"](offset))
        case "timedelta", parts:
            return str(timedelta(*parts))
        case "int", digits if len(digits) < 1000:
            return str(int(digits, 16))
        case "bytes" | "bytearray", data:
            return f"base64:{data}"
        case "str", pieces:
            return "".join(pieces)
        case "deque", [items, _]:
            return _view(items)
    return _view(stored["value"])
