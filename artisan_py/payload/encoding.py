"""Values to JSON text."""

import json
import math
import re
from collections.abc import Callable, Sequence
from enum import Enum, Flag
from typing import Any

from artisan_py.errors import PayloadError
from artisan_py.payload.imports import missing_import
from artisan_py.payload.library_values import standard
from artisan_py.payload.names import class_name
from artisan_py.payload.shapes import ARGUMENTS, EXTRA, TAG, UNSET, shape_of
from artisan_py.payload.standard_types import form_of

Refer = Callable[[object], tuple[type, tuple[object, ...]] | None]

MAX_BYTES = 16 * 1024 * 1024
MAX_LEVELS = 100

_TOO_LARGE = "takes the payload past its limit of 16 MiB. Store the data elsewhere, and pass its key"
LARGEST_PLAIN_INT = 2**64
_FEW, _SHORT = 100, 10_000
# JSON would read these two code points back as one character.
_INSIDE_SURROGATE_PAIR = re.compile("(?<=[\ud800-\udbff])(?=[\udc00-\udfff])")
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
# JSONEncoder.encode makes a new one of these for each call, which doubles the time for a small job.
_json_chunks = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, None, json.encoder.encode_basestring_ascii, None, ":", ",", False, False, False
)


def encode(value: object, refer: Refer | None = None, *, name: str = "value") -> str:
    """Any value. `name` is what an error calls it."""
    return _write(name, _Encoder(refer, roots=(value,)).value, value)


def encode_if_small(value: object, most: int, *, name: str = "value") -> str | None:
    """None if the text is sure to be longer than `most`, which costs no more than encoding that much."""
    encoder = _Encoder(None, roots=(value,))
    encoder.room = most
    try:
        return _write(name, encoder.value, value)
    except PayloadError:
        if encoder.room < 0:
            return None
        raise


def encode_fields(obj: object, refer: Refer | None = None) -> str:
    """An instance's state, without its class."""
    shape = shape_of(type(obj))
    if shape.is_just_its_fields and not shape.arguments and _is_flat(state := shape.read(obj)):
        return "".join(_json_chunks(state, 0))
    return _write(type(obj).__name__, _Encoder(refer, roots=(obj,), for_worker=True).fields, obj)


def encode_arguments(args: Sequence[object], refer: Refer | None = None) -> str:
    """A listener's arguments: the event, or a named event's payload."""
    encoder = _Encoder(refer, roots=args, for_worker=True)
    if len(args) == 1:
        return _write(type(args[0]).__name__, lambda only, level: [encoder.value(only, level)], args[0])
    return _write("payload", lambda items, level: encoder.value(items, level - 1), list(args))


def _is_flat(state: dict[str, Any]) -> bool:
    """Whether JSON holds these few values as they are. Most jobs carry only ids and short texts."""
    for value in state.values():
        kind = type(value)
        if kind is int:
            if not -LARGEST_PLAIN_INT < value < LARGEST_PLAIN_INT:
                return False
        elif not (len(value) <= _SHORT and value.isascii() if kind is str else value is None or kind is bool):
            return False
    return len(state) <= _FEW and TAG not in state


class _Refusal(Exception):
    """Collects its path, innermost first, on the way out, so that a value which is accepted pays nothing for it."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.path: list[tuple[object, str]] = []

    def explain(self, name: str) -> str:
        seen: set[int] = set()
        reason = self.reason
        for holder, step in reversed(self.path):
            if id(holder) in seen:
                reason = "refers back to a value that contains it. A cycle cannot be stored"
                break
            seen.add(id(holder))
            name += step
        return f"{name if len(name) < 200 else name[:200] + '...'} {reason}."


def _write(name: str, simplify: Callable[[Any, int], object], value: object) -> str:
    try:
        text = "".join(_json_chunks(simplify(value, 0), 0))
    except _Refusal as refusal:
        raise PayloadError(refusal.explain(name)) from None
    except RecursionError:
        raise PayloadError(f"{name} is nested too deeply to be stored.") from None
    if len(text) > MAX_BYTES:
        raise PayloadError(f"{name} {_TOO_LARGE}.")
    return text


def _unsupported(value: object, what: str, advice: str = "Pass plain data, a dataclass or a model instead") -> _Refusal:
    return _Refusal(f"cannot be stored: it is of type {type(value).__name__}, {what}. {advice}")


class _Encoder:
    """Turns one payload into what JSON can hold. `level` counts the containers around a value."""

    __slots__ = ("for_worker", "refer", "room", "roots")

    def __init__(self, refer: Refer | None, roots: Sequence[object], for_worker: bool = False) -> None:
        self.for_worker = for_worker
        self.refer = refer
        self.roots = roots
        # Never overestimates, and stops a huge value long before its text exists.
        self.room = MAX_BYTES

    def value(self, value: Any, level: int) -> object:
        kind = type(value)
        if kind is str:
            self._spend(len(value) + 1)
            if value.isascii() or not _SURROGATE_PAIR.search(value):
                return value
            return {TAG: "str", "value": _INSIDE_SURROGATE_PAIR.split(value)}
        if kind is int:
            if -LARGEST_PLAIN_INT < value < LARGEST_PLAIN_INT:
                return value
            self._spend(value.bit_length() // 4)
            return {TAG: "int", "value": hex(value)}
        if value is None or kind is bool:
            return value
        if kind is float:
            return value if math.isfinite(value) else {TAG: "float", "value": repr(value)}
        if kind is list:
            return self._items(value, level)
        if kind is dict:
            return self._mapping(value, level)
        self._spend(16)
        try:
            plain = standard(value)
        except ValueError as error:
            raise _unsupported(value, str(error), "Pass a value of a standard type") from None
        if type(plain) is not kind:
            return self.value(plain, level)
        value, form = plain, form_of(kind)
        if form is None:
            return self._instance(value, level)
        if kind in (tuple, set, frozenset):
            items = self._items(value, level)
            # Equal sets may differ in order, and each process has its own.
            return {TAG: form.tag, "value": items if kind is tuple else sorted(items, key=repr)}
        if kind in (bytes, bytearray) and len(value) > self.room:
            self._spend(len(value))
        try:
            simpler = form.simplify(value)
        except ValueError as error:
            raise _unsupported(value, str(error)) from None
        # A deque's items are one level down, not two, and the parts of a datetime are no level at all.
        inner_level = level - 1 if form.tag == "deque" else level if isinstance(simpler, dict) else 0
        return {TAG: form.tag, "value": self.value(simpler, inner_level)}

    def fields(self, instance: object, level: int) -> dict[str, object]:
        shape = shape_of(type(instance))
        if shape.refusal:
            raise _unsupported(instance, shape.refusal)
        state = shape.read(instance)
        if TAG in state:
            raise _unsupported(instance, f"and has an attribute called {TAG}")
        self._enter(2 * len(state), level)
        stored: dict[str, object] = {}
        for name, value in state.items():
            try:
                stored[name] = UNSET if value is UNSET else self.value(value, level + 1)
            except _Refusal as refusal:
                refusal.path.append((instance, f".{name.removeprefix(EXTRA)}"))
                raise
        if shape.arguments:
            stored[ARGUMENTS] = shape.arguments
        return stored

    def _name(self, cls: type) -> str:
        name = class_name(cls)
        if self.for_worker and (package := missing_import(name)):
            raise _Refusal(
                f"cannot be stored: {cls.__name__} comes from {package}, which no module of the project imports, so a "
                f"worker could not load it. Pass plain data, or add `import {package}` to the job's module"
            )
        return name

    def _spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise _Refusal(_TOO_LARGE)

    def _enter(self, length: int, level: int) -> None:
        if level >= MAX_LEVELS:
            raise _Refusal(f"is nested more than {MAX_LEVELS} levels deep")
        self._spend(2 * length)

    def _items(self, items: Any, level: int) -> list[object]:
        self._enter(len(items), level)
        stored: list[object] = []
        try:
            for item in items:
                stored.append(self.value(item, level + 1))
        except _Refusal as refusal:
            refusal.path.append((items, f"[{len(stored)}]"))
            raise
        return stored

    def _mapping(self, mapping: dict[Any, object], level: int) -> object:
        self._enter(len(mapping), level)
        pairs = []
        plain = TAG not in mapping
        for key, value in mapping.items():
            try:
                stored_key = self.value(key, level + 1)
                pairs.append((stored_key, self.value(value, level + 1)))
            except _Refusal as refusal:
                shown = repr(key[:40]) if type(key) is str else f"<{type(key).__name__} key>"
                refusal.path.append((mapping, f"[{key if type(key) is int and abs(key) < 2**64 else shown}]"))
                raise
            plain = plain and type(stored_key) is str
        return dict(pairs) if plain else {TAG: "dict", "value": pairs}

    def _instance(self, value: Any, level: int) -> object:
        kind = type(value)
        try:
            reference = self.refer and self.refer(value)
        except PayloadError as error:
            raise _Refusal(f"cannot be stored: {str(error).rstrip('.')}") from None
        if reference:
            model, key = reference
            return {TAG: "model", "class": self._name(model), "key": self._items(key, 0)}
        if issubclass(kind, Enum):
            name = value._name_
            if name in kind.__members__:
                return {TAG: "enum", "class": self._name(kind), "value": name}
            if issubclass(kind, Flag):
                return {TAG: "enum", "class": self._name(kind), "value": self.value(value._value_, level)}
            raise _unsupported(value, "but not one of its declared members")
        if hasattr(type(value), "__mapper__"):
            raise _unsupported(value, "a database model", "Store its key instead")
        shape = shape_of(kind)
        if shape.refusal and (plain := next((base for base in (list, set, dict) if issubclass(kind, base)), None)):
            raise _unsupported(value, f"a special kind of {plain.__name__}", f"Pass {plain.__name__}(...) of it")
        if shape.refusal and hasattr(kind, "tolist"):
            raise _unsupported(value, "an array", "Pass its .tolist()")
        if not (shape.declared or shape.refusal):
            if hasattr(kind, "__enter__") or hasattr(kind, "__aenter__"):
                raise _unsupported(value, "an object that holds a resource (it is a context manager)")
            # An event may well be empty. Anywhere else such an object is a sentinel, and a copy would not be it.
            has_only_identity = not shape.read(value) and all("__eq__" not in vars(base) for base in kind.__mro__[:-1])
            if has_only_identity and not any(value is root for root in self.roots):
                raise _unsupported(value, "an object with no state, which would not come back equal")
        fields = self.fields(value, level)
        stored = {TAG: "object", "class": self._name(kind), "fields": fields}
        # Pydantic makes Page[Item] where it is first written, so a worker may have to make it again.
        generic = vars(kind).get("__pydantic_generic_metadata__")
        if generic and generic["origin"] and "@" in class_name(kind):
            if any(not isinstance(argument, type) for argument in generic["args"]):
                raise _unsupported(value, "which a worker could not find", "Declare a subclass of it in a module")
            stored |= {"class": self._name(generic["origin"]), "of": [self._name(each) for each in generic["args"]]}
        return stored
