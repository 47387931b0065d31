"""Names for classes in stored rows, and the way back."""

import inspect
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from artisan_py.errors import DiscoveryError, PayloadError, UnknownCodeError
from artisan_py.payload.imports import load_module, loaded_project_modules
from artisan_py.project import is_being_imported

_names: WeakKeyDictionary[object, str] = WeakKeyDictionary()
_process_only: WeakValueDictionary[str, Any] = WeakValueDictionary()
_found: dict[str, tuple[str, ModuleType, type]] = {}
_aliases: dict[str, type] = {}
_alias_sources: list[Callable[[], Iterable[Iterable[type]]]] = []


def find_aliases_with(load: Callable[[], Iterable[Iterable[type]]]) -> None:
    """Say where classes with aliases are. They are imported only once a stored name is not found."""
    _alias_sources[:] = [load]


def class_name(cls: Any) -> str:
    """A class or function as "module:QualName". One that no other process could import gets a "@token" too."""
    if name := _names.get(cls):
        return name
    name = f"{cls.__module__}:{cls.__qualname__}"
    module = sys.modules.get(cls.__module__)
    spec = getattr(module, "__spec__", None)
    if spec and cls.__module__ not in ("__main__", "__mp_main__") and "<" not in cls.__qualname__:
        if not isinstance(cls, type) or _class_in(module, cls.__qualname__) is cls:
            return _names.setdefault(cls, name)
        # A decorator sees a class before its module has given it a name.
        if is_being_imported(module) and cls.__qualname__.partition(".")[0] not in vars(module):
            return name
    if isinstance(cls, type) and (variable := _variable_holding(cls)):
        return _names.setdefault(cls, variable)
    name = f"{name}@{os.urandom(6).hex()}"
    _process_only[name] = cls
    return _names.setdefault(cls, name)


def _variable_holding(cls: type) -> str | None:
    """For `send = job(deliver)`, or a class that a factory made: the name that a module has given it."""
    for name in [cls.__module__, *loaded_project_modules()]:
        if name not in ("__main__", "__mp_main__") and getattr(module := sys.modules.get(name), "__spec__", None):
            for variable, value in list(vars(module).items()):
                if value is cls or (callable(value) and _as_class(value) is cls):
                    return f"{name}:{variable}"
    return None


def display_name(name: str) -> str:
    return name.rpartition(":")[2].partition("@")[0].rpartition(".")[2]


def register_aliases(cls: type) -> None:
    """Let rows that were stored under the former names in `cls.aliases` find `cls`."""
    for alias in _declared_aliases(cls):
        other = _aliases.get(key := alias.strip().replace(":", "."), cls)
        if other is not cls and other.__qualname__ != cls.__qualname__ and _is_current(other):
            raise DiscoveryError(f"Both {class_name(other)} and {class_name(cls)} have the alias {alias}. Keep one.")
        _aliases[key] = cls


def key_names(cls: type) -> list[str]:
    """The names that keys hold for a class, in this release and in earlier ones: its aliases, then its own."""
    return [*map(_with_colon, _declared_aliases(cls)), class_name(cls)]


def _declared_aliases(cls: type) -> list[str]:
    aliases = vars(cls).get("aliases")
    # A model's column may be called "aliases" too.
    if not isinstance(aliases, str | tuple | list | set | frozenset):
        return []
    listed = [aliases] if isinstance(aliases, str) else list(aliases)
    if not all(isinstance(alias, str) for alias in listed):
        raise DiscoveryError(f'{cls.__qualname__}.aliases must hold names such as "app.jobs.old:OldName".')
    return sorted(listed) if isinstance(aliases, set | frozenset) else listed


def _with_colon(alias: str) -> str:
    """A dotted alias does not say where its module ends: before the first capital, or else at the last dot."""
    alias = alias.strip()
    return alias if ":" in alias else re.sub(r"\.(?=[A-Z]|[^.]*$)", ":", alias, count=1)


def find_class(name: str) -> type:
    """The class that `class_name` gave this name, or that has it as an alias."""
    if (entry := _found.get(name)) and sys.modules.get(entry[0]) is entry[1]:
        return entry[2]
    if "@" in name:
        if cls := _as_class(_process_only.get(name)):
            return cls
        raise PayloadError(
            f"The class {display_name(name)} lived only in the process that dispatched it: it was defined in tinker, "
            "in a script or inside a function. Define it at the top of a module of the project, such as in app/jobs."
        )
    module_name, _, qualified_name = name.partition(":")
    if not qualified_name:
        raise PayloadError(f"The class {name} cannot be found: that is not the name of a class.")
    module = load_module(module_name)
    if module and (cls := _class_in(module, qualified_name)):
        _found[name] = (module_name, module, cls)
        return cls
    if module_name.startswith("artisan_py.") and (cls := _own_class(qualified_name)):
        return cls
    if name.replace(":", ".") not in _aliases:
        _load_aliases()
    if cls := _aliases.get(name.replace(":", ".")):
        return cls
    reason = "its module has no such class" if module else "its module is neither loaded nor part of the project"
    raise UnknownCodeError(
        f'The class {name} cannot be found: {reason}. If it was moved or renamed, give it aliases = ("{name}",). '
        "If a field that held it was dropped, name that field in `removed_fields`."
    )


def _own_class(name: str) -> type | None:
    """A class of ours is known by its name alone, so that its file may move between releases."""
    getattr(sys.modules["artisan_py"], name, None)  # A public name loads its module.
    ours = [module for path, module in list(sys.modules.items()) if path.startswith("artisan_py.")]
    return next(filter(None, (_class_in(module, name) for module in ours)), None)


def _load_aliases() -> None:
    try:
        for load in _alias_sources:
            for cls in itertools.chain.from_iterable(load()):
                register_aliases(cls)
    except DiscoveryError as error:
        raise UnknownCodeError(f"A stored class was not found, and the search for its alias failed: {error}") from error


def _is_current(cls: type) -> bool:
    return _class_in(sys.modules.get(cls.__module__), cls.__qualname__) is cls


def _class_in(holder: object, qualified_name: str) -> type | None:
    # Not getattr, which would run the __getattr__ of a module or object that the row chose.
    for part in qualified_name.split("."):
        holder = vars(holder).get(part) if issubclass(type(holder), type | ModuleType) else None
    return _as_class(holder)


def _as_class(target: Any) -> type | None:
    if type(target) is staticmethod:
        target = target.__func__
    if not issubclass(type(target), type) and inspect.getattr_static(target, "job_class", None) is not None:
        target = target.job_class
    return target if issubclass(type(target), type) else None
