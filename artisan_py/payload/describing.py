"""A stored payload as people read it. Nothing is imported or rebuilt, so it works for any row."""

from datetime import timedelta
from typing import Any

from artisan_py.errors import PayloadError
from artisan_py.payload.decoding import parse
from artisan_py.payload.names import display_name
from artisan_py.payload.shapes import ARGUMENTS, EXTRA, TAG, UNSET, VALUE
from artisan_py.payload.standard_types import REBUILDERS


def describe(text: str) -> object:
    """Plain JSON values. A row that cannot be understood is shown as the text it is."""
    try:
        stored = parse(text)
        return _fields(stored) if isinstance(stored, dict) and TAG not in stored else _view(stored)
    except (PayloadError, ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        return text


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
        case "object", _ if VALUE in stored["fields"]:
            return _view(stored["fields"][VALUE])
        case "object", _:
            fields = {name: value for name, value in _fields(stored["fields"]).items() if "__pydantic_" not in name}
            return {display_name(stored["class"]): fields}
        case "model", _:
            return f"{display_name(stored['class'])}({', '.join(map(str, _view(stored['key'])))})"
        case "enum", member:
            return f"{display_name(stored['class'])}.{_view(member)}"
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
