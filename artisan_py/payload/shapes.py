"""What an instance's state consists of, and how to put it back without calling the class."""

import dataclasses
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from types import MemberDescriptorType
from typing import Any

from artisan_py.errors import PayloadError
from artisan_py.hints import VARIADIC, parameters_of

TAG = "$"
# Marks a field that the instance lacked, so that only a field added since then gets its default.
UNSET = {TAG: "unset"}
# Marks an attribute that is not a declared field, so that it is kept while a removed field is dropped.
EXTRA = "+"

_SHAPES_KEPT = 2048
_COPY_HOOKS = ("__new__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")
_Defaults = dict[str, Callable[[], object] | None]


class Shape:
    """One class's fields. For a plain class they are the parameters of its `__init__`."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.is_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
        declared = _declared_fields(cls)
        self.declared = declared is not None
        self.defaults = _init_parameters(cls) if declared is None else declared
        self.names = self.defaults.keys()
        self.slots = {
            name: member
            for base in reversed(cls.__mro__)
            if "__slots__" in vars(base)
            for name, member in vars(base).items()
            if type(member) is MemberDescriptorType
        }
        self.has_dict = cls.__dictoffset__ != 0
        self.refusal = self._find_refusal()

    def read(self, instance: Any) -> dict[str, Any]:
        """The instance's state under the names that a row gives it."""
        state: dict[str, Any] = dict(instance.__dict__) if self.has_dict else {}
        if self.is_tuple:
            state.update(zip(self.names, instance, strict=True))
        for name, slot in self.slots.items():
            with suppress(AttributeError):
                state[name] = slot.__get__(instance)
        if state.keys() == self.names:
            return state
        prefix = EXTRA if self.declared else ""
        # Box[int](...) leaves its alias on the instance.
        extras = {prefix + name: state[name] for name in state if name not in self.names and name != "__orig_class__"}
        return {name: state.get(name, UNSET) for name in self.names} | extras

    def build(self, stored: dict[str, Any], rebuild: Callable[[Any], object]) -> Any:
        if self.refusal:
            raise PayloadError(f"The payload names {self.cls.__qualname__}, which is {self.refusal}.")
        state = self._reconcile(stored, rebuild)
        cls: Any = self.cls
        if self.is_tuple:
            instance: object = tuple.__new__(cls, [state.pop(name) for name in self.names])
        else:
            instance = object.__new__(cls)
        for name, slot in self.slots.items():
            if name in state:
                slot.__set__(instance, state.pop(name))
        if self.has_dict:
            object.__getattribute__(instance, "__dict__").update(state)
        return instance

    def _reconcile(self, stored: dict[str, Any], rebuild: Callable[[Any], object]) -> dict[str, Any]:
        """Fit a row to the class as it is today."""
        state, unset = {}, set()
        for key, value in stored.items():
            name = key.removeprefix(EXTRA)
            removed = self.declared and name == key and name not in self.names
            if removed or value == UNSET or not (self.has_dict or self.is_tuple or name in self.slots):
                unset.add(name)
            else:
                state[name] = rebuild(value)
        for name, default in self.defaults.items():
            if name in state or name in unset:
                continue
            if default is None:
                raise PayloadError(
                    f"The payload has no value for {self.cls.__qualname__}.{name}, which has no default. "
                    "Give it one, so that what was stored before it existed can be rebuilt."
                )
            state[name] = default()
        return state

    def _find_refusal(self) -> str | None:
        cls = self.cls
        if hasattr(cls, "__del__"):
            return "an object that holds a resource (it has __del__)"
        if self.is_tuple:
            return None
        pointers = len(self.slots) + (cls.__dictoffset__ > 0) + (cls.__weakrefoffset__ > 0)
        if cls is object or cls.__basicsize__ > object.__basicsize__ + pointers * struct.calcsize("P"):
            return "an object whose state is not all in Python attributes"
        try:
            object.__new__(cls)
        except TypeError:
            return "an object that cannot be rebuilt from its attributes"
        if not (self.declared or hasattr(cls, "__attrs_attrs__")):
            for hook in _COPY_HOOKS:
                if any(hook in vars(base) for base in cls.__mro__[:-1]):
                    return f"an object that cannot be rebuilt from its attributes alone (it has {hook})"
        return None


_shapes: dict[type, Shape] = {}


def shape_of(cls: type) -> Shape:
    shape = _shapes.get(cls)
    if shape is None:
        if len(_shapes) >= _SHAPES_KEPT:
            _shapes.clear()
        shape = _shapes[cls] = Shape(cls)
    return shape


def _declared_fields(cls: Any) -> _Defaults | None:
    pydantic = sys.modules.get("pydantic.main")
    if pydantic and issubclass(cls, pydantic.BaseModel):
        return {name: _pydantic_default(info) for name, info in cls.model_fields.items()}
    if dataclasses.is_dataclass(cls):
        fields: _Defaults = {field.name: _dataclass_default(field) for field in dataclasses.fields(cls)}
        # A plain subclass of a dataclass keeps its own state in attributes that no field declares.
        return fields if "__dataclass_fields__" in vars(cls) or not _has_own_init(cls) else None
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        defaults = getattr(cls, "_field_defaults", {})
        return {name: partial(copy, defaults[name]) if name in defaults else None for name in cls._fields}
    return None


def _has_own_init(cls: Any) -> bool:
    return "__dataclass_fields__" not in vars(next(base for base in cls.__mro__ if "__init__" in vars(base)))


def _pydantic_default(info: Any) -> Callable[[], object] | None:
    return None if info.is_required() else partial(info.get_default, call_default_factory=True)


def _dataclass_default(field: "dataclasses.Field[object]") -> Callable[[], object] | None:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory
    return None if field.default is dataclasses.MISSING else lambda: field.default


def _init_parameters(cls: Any) -> _Defaults:
    named = [each for each in parameters_of(cls.__init__)[1:] if each.kind not in VARIADIC]
    return {each.name: None if each.default is each.empty else partial(copy, each.default) for each in named}
