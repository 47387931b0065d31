"""JSON text to values. Whatever a row holds, the only error of its own is PayloadError."""

import json
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, Flag
from typing import Any, TypeVar

from artisan_py.errors import PayloadError, UnknownCodeError
from artisan_py.payload.encoding import MAX_BYTES
from artisan_py.payload.names import find_class
from artisan_py.payload.shapes import TAG, shape_of
from artisan_py.payload.standard_types import REBUILDERS

T = TypeVar("T")
Load = Callable[[type, tuple[object, ...]], object]

MODEL_MARK = '{"$":"model"'
"""How a model begins. Inside a string its quotes would be escaped."""
_TAG_MARK = json.dumps(TAG)
_raw_decode = json.JSONDecoder().raw_decode


def decode(text: str, load: Load | None = None) -> object:
    return _read(_Decoder(load).value, parse(text)) if _TAG_MARK in text else parse(text)


def decode_fields(cls: type[T], text: str, load: Load | None = None) -> T:
    """An instance of `cls`, with the state that `encode_fields` stored. Its `__init__` does not run."""
    stored = parse(text)
    if type(stored) is not dict:
        raise PayloadError(f"The payload is corrupt: it does not hold the fields of {cls.__name__}.")
    shape = shape_of(cls)
    instance: T = (
        _read(shape.build, stored, _Decoder(load).value) if _TAG_MARK in text else _read(shape.build_from_plain, stored)
    )
    return instance


def decode_arguments(text: str, load: Load | None = None) -> list[Any]:
    arguments = decode(text, load)
    if type(arguments) is not list:
        raise PayloadError("The payload is corrupt: it does not hold a list of arguments.")
    return arguments


def references(text: str) -> list[tuple[type, tuple[object, ...]]]:
    """The class and key of each model in a payload, without rebuilding anything else."""
    found: list[tuple[type, tuple[object, ...]]] = []
    decoder, start = _Decoder(lambda *reference: found.append(reference)), 0
    while (start := text.find(MODEL_MARK, start)) >= 0:
        stored, start = _raw_decode(text, start)
        decoder.value(stored)
    return found


def parse(text: str) -> Any:
    try:
        if len(text) > MAX_BYTES:
            raise PayloadError("The payload is larger than the limit of 16 MiB.")
        stored, end = _raw_decode(text) if text[:1] in "{[" else (None, -1)  # `loads` takes twice as long.
        return stored if end == len(text) else json.loads(text)
    except (ValueError, TypeError, RecursionError) as error:
        raise PayloadError(f"The payload is corrupt: it is not valid JSON ({error}).") from None


class _LoadFailed(Exception):
    """Carries an error of `load` past `_read`: a missing model or a lost connection is no fault of the row."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def _read(rebuild: Callable[..., Any], *arguments: object) -> Any:
    try:
        return rebuild(*arguments)
    except PayloadError:
        raise
    except _LoadFailed as failure:
        original = failure.error
    except Exception as error:
        raise PayloadError(f"The payload cannot be rebuilt: {type(error).__name__}: {str(error)[:200]}") from error
    raise original


class _Decoder:
    __slots__ = ("load",)

    def __init__(self, load: Load | None) -> None:
        self.load = load

    def value(self, stored: Any) -> Any:
        kind = type(stored)
        if kind is list:
            return [self.value(item) for item in stored]
        if kind is not dict:
            return stored
        if TAG not in stored:
            return {key: self.value(item) for key, item in stored.items()}
        tag = stored[TAG]
        if tag == "object":
            cls: Any = find_class(stored["class"])
            if "of" in stored and "__pydantic_generic_metadata__" in vars(cls):
                cls = cls[tuple(find_class(name) for name in stored["of"])]
            return shape_of(cls).build(stored["fields"], self.value)
        if tag == "model":
            return self._model(find_class(stored["class"]), tuple(self.value(stored["key"])))
        if tag == "enum":
            return _member(find_class(stored["class"]), self.value(stored["value"]))
        if tag not in REBUILDERS:
            raise UnknownCodeError(f"The payload holds a value of the unknown kind {str(tag)[:40]!r}.")
        simpler = self.value(stored["value"])
        # A few bytes of range would make tuple() or set() fill the memory.
        if type(simpler) is range or (tag == "deque" and type(simpler[0]) is not list):
            raise PayloadError(f"The payload is corrupt: its {tag} has the wrong form.")
        return REBUILDERS[tag](simpler)

    def _model(self, model: type, key: tuple[object, ...]) -> object:
        if self.load is None:
            raise PayloadError(f"The payload refers to the model {model.__name__}, which cannot be loaded here.")
        try:
            return self.load(model, key)
        except Exception as error:
            raise _LoadFailed(error) from None


def _member(enum: type, stored: object) -> object:
    if issubclass(enum, Flag) and type(stored) is int:
        with suppress(ValueError):
            return enum(stored)
    if issubclass(enum, Enum) and type(stored) is str and stored in enum.__members__:
        return enum.__members__[stored]
    raise UnknownCodeError(
        f"The payload holds {enum.__name__}.{stored}, which is not a member of an enum in this code."
    )
