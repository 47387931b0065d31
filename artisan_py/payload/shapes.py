"""What an instance's state consists of, and how to put it back without calling the class."""

import inspect
import struct
from collections.abc import Callable
from contextlib import suppress
from types import MemberDescriptorType
from typing import Any

from artisan_py.errors import PayloadError, UnknownCodeError
from artisan_py.hints import VARIADIC, parameters_of
from artisan_py.payload import fields
from artisan_py.payload.standard_types import SCALARS

TAG = "$"
# Marks a field that the instance lacked, so that only a field added since then gets its default.
UNSET = {TAG: "unset"}
# Marks an attribute that is not a declared field, so that it is kept while an unknown field is refused.
EXTRA = "+"
# The constructor's parameters that are not declared fields. A worker whose class lacks one would ignore its effect.
ARGUMENTS = "$arguments"
# The text or number itself, in a subclass of one.
VALUE = "$value"

Rebuild = Callable[[Any], object]

_SHAPES_KEPT = 2048
_COPY_HOOKS = ("__new__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")
# A hash is only good in the process that computed it.
_ATTRS_HASH, _STRUCT_HASH = "_attrs_cached_hash", "__msgspec_cached_hash__"


class Shape:
    """One class's fields. For a plain class they are the parameters of its `__init__`."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.is_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
        self.is_struct, self.is_pydantic = fields.is_struct(cls), fields.is_pydantic(cls)
        self.scalar = next((base for base in SCALARS if issubclass(cls, base)), None)
        declared = {VALUE: None} if self.scalar else fields.declared_fields(cls)
        self.declared = declared is not None
        undeclared = [] if self.declared else list(fields.undeclared_fields(cls))
        self.defaults: fields.Fields = {**(declared or {}), **{name: default for name, _, default in undeclared}}
        self.parameter_of = {name: parameter for name, parameter, _ in undeclared}
        parameters = (each.name for each in parameters_of(cls.__init__)[1:] if each.kind not in VARIADIC)  # type: ignore[misc]
        self.names = dict.fromkeys(parameters if declared is None else declared).keys()
        """The names that every row holds."""
        self.arguments = [name for name in fields.constructor_arguments(cls) if name not in (declared or ())]
        self.known = {*self.names, *self.arguments, *self.defaults}
        self.removed = {name.strip("_") for name in fields.removed_fields(cls, self.defaults)}
        self.slots = {
            name: member
            for base in reversed(cls.__mro__)
            if "__slots__" in vars(base)
            for name, member in vars(base).items()
            if type(member) is MemberDescriptorType and name != _STRUCT_HASH
        }
        self.has_dict = cls.__dictoffset__ != 0
        self.refusal = self._find_refusal()
        is_special = self.refusal or self.slots or self.is_tuple or self.is_struct or self.is_pydantic or self.scalar
        self.is_just_its_fields = self.declared and self.has_dict and not is_special

    def read(self, instance: Any) -> dict[str, Any]:
        """The instance's state under the names that a row gives it."""
        state: dict[str, Any] = dict(instance.__dict__) if self.has_dict else {}
        if self.is_tuple:
            state.update(zip(self.names, instance, strict=True))
        elif self.scalar:
            state[VALUE] = SCALARS[self.scalar](instance)
        for name, slot in self.slots.items():
            with suppress(AttributeError):
                state[name] = slot.__get__(instance)
        if state.keys() != self.names:
            if _ATTRS_HASH in state:
                state[_ATTRS_HASH] = None
            # Box[int](...) leaves its alias on the instance.
            state.pop("__orig_class__", None)
            prefix = EXTRA if self.declared else ""
            extras = {prefix + name: value for name, value in state.items() if name not in self.names}
            state = {name: state.get(name, UNSET) for name in self.names} | extras
        return state

    def build(self, stored: dict[str, Any], rebuild: Rebuild) -> Any:
        """An instance of the class as it is today, from a row that any version of it may have stored."""
        if self.refusal:
            raise PayloadError(f"The payload names {self.cls.__qualname__}, which is {self.refusal}.")
        kept, new = (stored, []) if self.declared and stored.keys() == self.names else self._fit(stored)
        state = {name: rebuild(value) for name, value in kept.items() if value != UNSET}
        for name, default in new:
            state[name] = default(None if self.is_tuple or self.is_struct else self._assemble(state))
        instance = self._assemble(state)
        if self.is_pydantic and (private := fields.private_defaults(instance)):
            object.__setattr__(instance, "__pydantic_private__", private | (instance.__pydantic_private__ or {}))
        return instance

    def build_from_plain(self, stored: dict[str, Any]) -> Any:
        """`build` for values that JSON gives as they are."""
        if not (self.is_just_its_fields and stored.keys() == self.names):
            return self.build(stored, lambda value: value)
        instance: object = object.__new__(self.cls)
        object.__getattribute__(instance, "__dict__").update(stored)
        return instance

    def refuse_unless_removed(self, name: str) -> None:
        if name.strip("_") not in self.removed:
            raise UnknownCodeError(
                f"The payload has a value for {self.cls.__qualname__}.{name}, which this code does not know. Run it "
                f'with the code that stored it or, if it was dropped on purpose, say so: removed_fields = ("{name}",).'
            )

    def missing(self, name: str) -> UnknownCodeError:
        return UnknownCodeError(
            f"The payload has no value for {self.cls.__qualname__}.{name}, which has no default. "
            "Give it one, so that what was stored without it can be rebuilt."
        )

    def _fit(self, stored: dict[str, Any]) -> tuple[dict[str, Any], list[tuple[str, fields.Default]]]:
        """The stored values by attribute, without those that were removed, and the defaults of the new fields."""
        arguments, kept, new = stored.get(ARGUMENTS, []), {}, []
        for name in arguments:
            if name not in self.known:
                self.refuse_unless_removed(name)
        for key, value in stored.items():
            name = key.removeprefix(EXTRA)
            if self._takes(key, value):
                kept[name] = value
            elif key != ARGUMENTS and not self._has_anyway(name, value):
                self.refuse_unless_removed(name)
        given = {*kept, *arguments}
        for name, default in self.defaults.items():
            if name not in kept and self.parameter_of.get(name) not in given:
                if default is None:
                    raise self.missing(name)
                new.append((name, default))
        return kept, new

    def _takes(self, key: str, value: object) -> bool:
        name = key.removeprefix(EXTRA)
        if self.declared and (name == key or name in self.names):
            return name in self.names
        if value == UNSET:
            return name in self.known
        has_room = key != ARGUMENTS and (self.has_dict or name in self.slots)
        return has_room and (name in self.known or name.strip("_") not in self.removed)

    def _has_anyway(self, name: str, value: object) -> bool:
        """A field that has become a constant of the class, with this very value, is not left out."""
        constant = inspect.getattr_static(self.cls, name, UNSET)
        return constant is not UNSET and type(constant) is type(value) and constant == value

    def _assemble(self, state: dict[str, Any]) -> Any:
        cls: Any = self.cls
        state = dict(state)
        if self.is_tuple:
            instance: object = tuple.__new__(cls, [state.pop(name) for name in self.names])
        elif self.is_struct:
            # msgspec has no other way to make one.
            instance = cls(**{name: state[name] for name in self.names})
        elif self.scalar:
            instance = self.scalar.__new__(cls, SCALARS[self.scalar](state.pop(VALUE)))
        else:
            instance = object.__new__(cls)
        for name, slot in self.slots.items():
            if name in state:
                slot.__set__(instance, state.pop(name))
        if self.has_dict:
            object.__getattribute__(instance, "__dict__").update(state)
        return instance

    def _find_refusal(self) -> str | None:
        cls = self.cls
        if hasattr(cls, "__del__"):
            return "an object that holds a resource (it has __del__)"
        if self.is_tuple or self.is_struct or self.scalar:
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
        shape = _shapes[cls] = inspect.getattr_static(cls, "__payload_shape__", Shape)(cls)
    return shape
