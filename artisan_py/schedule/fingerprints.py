"""What tells a task's work from that of its namesakes, in the same way in every process."""

import functools
import hashlib
import json
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from artisan_py import payload
from artisan_py.errors import PayloadError
from artisan_py.payload.shapes import ARGUMENTS

UNSURE = "?"
"""Ends the fingerprint of a function that holds something which cannot be compared, such as a connection."""

_MOST_LEVELS = 8


def of_job(job: object, queue: str | None) -> str:
    try:
        fields = _in_one_order(json.loads(payload.encode_fields(job)))
    except PayloadError:
        fields = None  # As for one that carries a model. It needs a name.
    return digest([queue, fields])


def of_function(function: Callable[..., object]) -> str:
    """Covers a partial's arguments, a lambda's code, what a closure holds, and the plain attributes of an object."""
    describer = _Describer()
    return digest(describer.read(function, 0)) + UNSURE * describer.is_unsure


def variables_of(function: Callable[..., object]) -> dict[str, object]:
    """Those of the enclosing function that it uses."""
    variables = {}
    if isinstance(function, FunctionType):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # It has no value yet.
                variables[name] = cell.cell_contents
    return variables


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def name_of(target: Any) -> str:
    named = target if hasattr(target, "__qualname__") else type(target)
    return f"{getattr(named, '__module__', None)}:{named.__qualname__}"


class _Describer:
    is_unsure = False

    def read(self, value: Any, level: int, *, opens_objects: bool = True) -> object:
        if level <= _MOST_LEVELS:
            with suppress(Exception):  # A proxy may raise at any touch.
                return self._read(value, level, opens_objects)
        return self._unknown(type(value))

    def _read(self, value: Any, level: int, opens_objects: bool) -> object:
        read = functools.partial(self.read, level=level + 1, opens_objects=opens_objects)
        if isinstance(value, ModuleType):
            return value.__name__
        if callable(value) and _is_known_by_name(value):
            return name_of(value)
        if isinstance(value, functools.partial):
            return read([value.func, value.args, value.keywords])
        if isinstance(value, MethodType | BuiltinMethodType):
            return [value.__name__, read(value.__self__)]
        if isinstance(value, FunctionType):
            held = [value.__defaults__, value.__kwdefaults__, variables_of(value)]
            # A function with a name stays itself when its body is edited, but one scope may define several of a name.
            return [read(value.__code__) if value.__name__ == "<lambda>" else self._unknown(value), read(held)]
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, [read(constant) for constant in value.co_consts]]
        if isinstance(value, list | tuple):
            return [read(item) for item in value]
        if isinstance(value, set | frozenset | Mapping):
            return sorted(map(read, value.items() if isinstance(value, Mapping) else value), key=json.dumps)
        with suppress(PayloadError):
            stored = _in_one_order(json.loads(payload.encode(value)))
            if is_dataclass(value) or not (hasattr(value, "__dict__") and "fields" in stored):
                return stored
        if opens_objects and not isinstance(value, type):
            # An object's collaborators are not looked into: a client or a pool differs from process to process.
            return [self._unknown(value), read(getattr(value, "__dict__", None), opens_objects=False)]
        return self._unknown(value)

    def _unknown(self, value: object) -> str:
        self.is_unsure = True
        return name_of(value)


def _is_known_by_name(target: Any) -> bool:
    module, _, path = name_of(target).partition(":")
    found = functools.reduce(lambda holder, part: getattr(holder, part, None), path.split("."), sys.modules.get(module))
    return found is target


def _in_one_order(value: Any) -> Any:
    """A set is stored in an order that differs from one process to the next."""
    if isinstance(value, list):
        return [_in_one_order(item) for item in value]
    if not isinstance(value, dict):
        return value
    ordered = {name: _in_one_order(item) for name, item in sorted(value.items()) if name != ARGUMENTS}
    if ordered.get("$") in ("set", "frozenset"):
        ordered["value"].sort(key=json.dumps)
    return ordered
