"""Names for classes in stored rows, and the way back that imports only the project's own modules."""

import importlib
import importlib.util
import inspect
import itertools
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from artisan_py.errors import DiscoveryError, PayloadError

_names: WeakKeyDictionary[object, str] = WeakKeyDictionary()
_process_only: WeakValueDictionary[str, Any] = WeakValueDictionary()
_found: dict[str, tuple[str, ModuleType, type]] = {}
_aliases: dict[str, type] = {}
_alias_sources: list[Callable[[], Iterable[Iterable[type]]]] = []
_trusted: set[Path] = set()


def trust(path: Path | str) -> None:
    """Allow `find_class` to import the modules under `path`."""
    _trusted.add(Path(path).resolve())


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
        if getattr(spec, "_initializing", False) and cls.__qualname__.partition(".")[0] not in vars(module):
            return name
    name = f"{name}@{os.urandom(6).hex()}"
    _process_only[name] = cls
    return _names.setdefault(cls, name)


def display_name(name: str) -> str:
    return name.rpartition(":")[2].partition("@")[0].rpartition(".")[2]


def register_aliases(cls: type) -> None:
    """Let rows that were stored under the former names in `cls.aliases` find `cls`."""
    aliases = vars(cls).get("aliases")
    # A model's column may be called "aliases" too.
    if not isinstance(aliases, str | tuple | list | set | frozenset):
        return
    for alias in [aliases] if isinstance(aliases, str) else aliases:
        if not isinstance(alias, str):
            raise DiscoveryError(f'{cls.__qualname__}.aliases must hold names such as "app.jobs.old:OldName".')
        other = _aliases.get(key := alias.strip().replace(":", "."), cls)
        if other is not cls and other.__qualname__ != cls.__qualname__ and _is_current(other):
            raise DiscoveryError(f"Both {class_name(other)} and {class_name(cls)} have the alias {alias}. Keep one.")
        _aliases[key] = cls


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
    module = _module(module_name)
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
    raise PayloadError(
        f'The class {name} cannot be found: {reason}. If it was moved or renamed, give it aliases = ("{name}",).'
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
        raise PayloadError(f"A stored class was not found, and the search for its alias failed: {error}") from error


def _is_current(cls: type) -> bool:
    return _class_in(sys.modules.get(cls.__module__), cls.__qualname__) is cls


def _class_in(holder: object, qualified_name: str) -> type | None:
    # Not getattr, which would run the __getattr__ of a module or object that the row chose.
    for part in qualified_name.split("."):
        holder = vars(holder).get(part) if issubclass(type(holder), type | ModuleType) else None
    return _as_class(holder)


def _as_class(target: Any) -> type | None:
    if not issubclass(type(target), type) and inspect.getattr_static(target, "job_class", None) is not None:
        target = target.job_class
    return target if issubclass(type(target), type) else None


def _module(name: str) -> ModuleType | None:
    parts = name.split(".")
    if "__main__" in parts or not all(parts):
        return None
    try:
        if sys.modules.get(name):
            # Waits, if another thread is still importing it.
            return importlib.import_module(name)
        for length in range(1, len(parts) + 1):
            step = ".".join(parts[:length])
            if step not in sys.modules and not _is_trusted(step):
                return None
            module = importlib.import_module(step)
            if length < len(parts) and "__path__" not in vars(module):
                return None
    except (Exception, SystemExit) as error:
        raise PayloadError(f"The module {name} cannot be imported: {type(error).__name__}: {error}") from error
    return module


def _is_trusted(module_name: str) -> bool:
    spec = importlib.util.find_spec(module_name)
    if spec is None:
        return False
    places = [spec.origin] if spec.has_location and spec.origin else spec.submodule_search_locations or ()
    # Both spellings: the root may be reached through a link, and the project may link to a folder outside it.
    paths = [path for place in places for path in (Path(place).resolve(), Path(os.path.abspath(place)))]
    return any(_is_project_file(path) for path in paths)


def _is_project_file(path: Path) -> bool:
    for folder in (path, *path.parents):
        if folder in _trusted:
            return True
        if folder.name in ("site-packages", "dist-packages") or os.path.exists(folder / "pyvenv.cfg"):
            return False
    return False
