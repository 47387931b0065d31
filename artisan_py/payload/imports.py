"""What a stored row may have imported: the project's own modules, and the libraries that those import."""

import ast
import functools
import importlib
import importlib.util
import os
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from artisan_py.errors import UnknownCodeError

# Payloads hold classes of these packages whether or not a project names them.
_ALWAYS_IMPORTABLE = ("artisan_py", "builtins", "pydantic", "pydantic_core", "sqlalchemy")
_LIBRARY_FOLDERS = ("site-packages", "dist-packages")

_trusted: set[Path] = set()


def trust(path: Path | str) -> None:
    """Allow `find_class` to import the modules under `path`."""
    _trusted.add(Path(path).resolve())
    _is_library.cache_clear()
    _is_imported_by_project.cache_clear()


def is_from_library(cls: type) -> bool:
    """Whether the class comes with Python or with an installed package."""
    return _is_library(cls.__module__)


def missing_import(name: str) -> str | None:
    """The library that the project would have to import, for `find_class` to find this name in any process."""
    module = name.partition(":")[0]
    package = module.partition(".")[0]
    return (
        package
        if _trusted and "@" not in name and _is_library(module) and not _is_imported_by_project(package)
        else None
    )


def loaded_project_modules() -> list[str]:
    folders = tuple(map(str, _trusted))
    files = {name: vars(each).get("__file__") for name, each in list(sys.modules.items()) if type(each) is ModuleType}
    return sorted(name for name, file in files.items() if str(file).startswith(folders) and not _is_library(name))


def load_module(name: str) -> ModuleType | None:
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
        # A new module may need what its neighbours, loaded before the deploy, do not have yet.
        raise UnknownCodeError(f"The module {name} cannot be imported: {type(error).__name__}: {error}") from error
    return module


def _is_trusted(module_name: str) -> bool:
    spec = importlib.util.find_spec(module_name)
    if spec is None:
        return False
    places = [spec.origin] if spec.has_location and spec.origin else spec.submodule_search_locations or ()
    # Both spellings: the root may be reached through a link, and the project may link to a folder outside it.
    paths = [path for place in places for path in (Path(place).resolve(), Path(os.path.abspath(place)))]
    return any(_is_project_file(path) for path in paths) or _is_imported_by_project(module_name.partition(".")[0])


@functools.cache
def _is_library(module_name: str) -> bool:
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if file and _is_project_file(Path(file).resolve()):
        return False
    in_library_folder = any(folder in Path(file or "").parts for folder in _LIBRARY_FOLDERS)
    return in_library_folder or module_name.partition(".")[0] in sys.stdlib_module_names


@functools.lru_cache(maxsize=1024)
def _is_imported_by_project(package: str) -> bool:
    """By its source, since a worker has loaded only some of it."""
    if package in _ALWAYS_IMPORTABLE:
        return True
    # The deepest first: that is the project's package.
    for root in sorted(_trusted, key=lambda path: -len(path.parts)):
        for folder, subfolders, files in os.walk(root):
            subfolders[:] = [name for name in subfolders if _may_hold_source(Path(folder, name))]
            if any(name.endswith(".py") and _imports(Path(folder, name), package) for name in files):
                return True
    return False


def _may_hold_source(folder: Path) -> bool:
    return not folder.name.startswith(".") and folder.name != "node_modules" and not _holds_libraries(folder)


def _imports(file: Path, package: str) -> bool:
    with suppress(OSError, SyntaxError, ValueError):
        source = file.read_bytes()
        for node in ast.walk(ast.parse(source)) if package.encode() in source else ():
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names = [node.module]
            if any(name.partition(".")[0] == package for name in names):
                return True
    return False


def _holds_libraries(folder: Path) -> bool:
    return folder.name in _LIBRARY_FOLDERS or os.path.exists(folder / "pyvenv.cfg")


def _is_project_file(path: Path) -> bool:
    for folder in (path, *path.parents):
        if folder in _trusted:
            return True
        if _holds_libraries(folder):
            return False
    return False
