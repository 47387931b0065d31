"""The fields of each kind of class, with their defaults. No library is imported: whoever made the class has done so."""

import dataclasses
import sys
from collections.abc import Callable, Iterator
from copy import copy, deepcopy
from inspect import Parameter, isfunction
from typing import Any

from artisan_py.hints import VARIADIC, parameters_of

Default = Callable[[Any], object]
"""Takes the instance as far as it is rebuilt, since some factories read the other fields."""
Fields = dict[str, Default | None]


def declared_fields(cls: Any) -> Fields | None:
    """None for a class whose state is whatever its `__init__` leaves behind."""
    if is_pydantic(cls):
        return {name: _pydantic_default(info) for name, info in cls.model_fields.items()}
    if dataclasses.is_dataclass(cls):
        fields = {field.name: _dataclass_default(field) for field in dataclasses.fields(cls)}
        # A plain subclass of a dataclass keeps its own state in attributes that no field declares.
        return fields if "__dataclass_fields__" in vars(cls) or not _has_own_init(cls) else None
    if is_struct(cls):
        defaults = dict(zip(reversed(cls.__struct_fields__), reversed(cls.__struct_defaults__), strict=False))
        return {name: _struct_default(defaults[name]) if name in defaults else None for name in cls.__struct_fields__}
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        defaults = getattr(cls, "_field_defaults", {})
        return {name: _constant(defaults[name]) if name in defaults else None for name in cls._fields}
    return None


def undeclared_fields(cls: Any) -> Iterator[tuple[str, str, Default | None]]:
    """For a plain class or one made by attrs: each attribute, the parameter that sets it, and its default."""
    attributes = {getattr(each, "alias", each.name.lstrip("_")): each for each in getattr(cls, "__attrs_attrs__", ())}
    for name, attribute in attributes.items():
        if (default := _attrs_default(attribute)) or attribute.init:
            yield attribute.name, name, default
    own = {parameter.name for parameter in parameters_of(cls.__init__)}
    for owner, parameter in _constructor_parameters(cls):
        default = None if parameter.default is parameter.empty else _constant(parameter.default)
        # What a base requires, the subclass may well have supplied by itself.
        if parameter.name not in attributes and (default or parameter.name in own):
            yield _attribute_for(parameter.name, owner), parameter.name, default


def constructor_arguments(cls: type) -> list[str]:
    return list(dict.fromkeys(parameter.name for _, parameter in _constructor_parameters(cls)))


def removed_fields(cls: type, fields: Fields) -> set[str]:
    """What the class and its bases say that they have dropped."""
    said = [vars(base).get("removed_fields") for base in cls.__mro__]
    # An annotation makes it a field.
    if default := fields.get("removed_fields"):
        said.append(default(None))
    lists = [[each] if isinstance(each, str) else each for each in said if isinstance(each, str | tuple | list | set)]
    return {name for names in lists for name in names if isinstance(name, str)}


def private_defaults(model: Any) -> dict[str, object]:
    """Of a pydantic model."""
    defaults = {name: _pydantic_default(info) for name, info in type(model).__private_attributes__.items()}
    stored = model.__pydantic_private__ or {}
    return {name: default(model) for name, default in defaults.items() if default and name not in stored}


def is_pydantic(cls: type) -> bool:
    return _inherits(cls, "pydantic.main", "BaseModel")


def is_struct(cls: type) -> bool:
    return _inherits(cls, "msgspec", "Struct")


def _inherits(cls: type, module: str, name: str) -> bool:
    return issubclass(cls, getattr(sys.modules.get(module), name, ()))


def _constant(value: object) -> Default:
    return lambda instance: copy(value)


def _has_own_init(cls: Any) -> bool:
    return "__dataclass_fields__" not in vars(next(base for base in cls.__mro__ if "__init__" in vars(base)))


def _constructor_parameters(cls: type) -> Iterator[tuple[type, Parameter]]:
    """Each with the class that takes it. `*args` and `**kwargs` are taken to go on to the next base."""
    for base in cls.__mro__:
        if constructor := vars(base).get("__init__"):
            parameters = parameters_of(constructor)[1:]
            yield from ((base, each) for each in parameters if each.kind not in VARIADIC)
            if not any(each.kind in VARIADIC for each in parameters):
                return


def _attribute_for(parameter: str, owner: type) -> str:
    """`size`, unless the constructor keeps that parameter as `_size` or `__size`."""
    constructor = vars(owner)["__init__"]
    mentioned = constructor.__code__.co_names if isfunction(constructor) else ()
    spellings = (parameter, f"_{parameter}", f"_{owner.__name__.lstrip('_')}__{parameter}")
    return next((name for name in spellings if name in mentioned), parameter)


def _dataclass_default(field: "dataclasses.Field[object]") -> Default | None:
    if (factory := field.default_factory) is not dataclasses.MISSING:
        return lambda instance: factory()
    if _inherits(type(field.default), "pydantic.fields", "FieldInfo"):
        return _pydantic_default(field.default)
    return None if field.default is dataclasses.MISSING else lambda instance: field.default


def _pydantic_default(info: Any) -> Default | None:
    if getattr(info, "default_factory_takes_validated_data", False):
        return lambda instance: info.default_factory(dict(getattr(instance, "__dict__", {})))
    if info.default_factory:
        return lambda instance: info.default_factory()
    return None if info.default is sys.modules["pydantic_core"].PydanticUndefined else lambda _: deepcopy(info.default)


def _struct_default(default: Any) -> Default | None:
    if _inherits(type(default), "msgspec._core", "Factory"):
        return lambda instance: default.factory()
    return None if default is sys.modules["msgspec"].NODEFAULT else lambda instance: default


def _attrs_default(attribute: Any) -> Default | None:
    attrs, default, converter = sys.modules["attr"], attribute.default, attribute.converter
    # attrs takes whatever it finds in the class for a default, also a descriptor.
    if default is attrs.NOTHING or (hasattr(default, "__get__") and not callable(default)):
        return None

    def make(instance: object) -> object:
        value = default
        if isinstance(default, attrs.Factory):
            value = default.factory(*[instance] * default.takes_self)
        if hasattr(converter, "takes_self"):
            return converter.converter(value, *[instance] * converter.takes_self, *[attribute] * converter.takes_field)
        return converter(value) if converter else value

    return make
