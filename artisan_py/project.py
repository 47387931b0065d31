"""A user's project: where its root is, and the modules and classes in its folders."""

import importlib
import importlib.util
import os
import sys
import tomllib
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from artisan_py.errors import ConfigurationError, DiscoveryError

FOLDERS = ("events", "listeners", "jobs", "providers", "models", "commands", "observers")
_NAME_THE_ROOT = "Set ARTISAN_PROJECT to the project's root folder."


@dataclass(frozen=True)
class Project:
    root: Path
    package: str
    package_path: Path
    config: Mapping[str, Any] = field(repr=False, hash=False)

    @classmethod
    def find(cls, path: Path | str | None = None, *, fall_back_to_cwd: bool = True) -> "Project":
        """The project that is named, else the one whose code is running, else the one around the current folder."""
        if named := path or os.environ.get("ARTISAN_PROJECT", "").strip():
            root = Path(named).expanduser().resolve()
            if not root.is_dir():
                raise ConfigurationError(f"{'The project' if path else 'ARTISAN_PROJECT'} {root} is not a folder.")
            return _project_at(root, _read_config(root))

        here = _project_around(Path.cwd())
        # Imported code outranks the current folder: its jobs can be worked only from its own root.
        candidates = _imported_projects()
        if here and (here in candidates or (fall_back_to_cwd and not candidates)):
            return here
        if not candidates:
            candidates = _importable_projects()
            if here and here not in candidates:
                candidates = [here, *(other for other in candidates if other.package == here.package)]
            elif here:
                return here
        if len(candidates) > 1:
            roots = " or ".join(str(project.root) for project in candidates)
            raise ConfigurationError(f"This program could belong to {roots}. {_NAME_THE_ROOT}")
        if candidates:
            return candidates[0]
        if fall_back_to_cwd:
            return _project_at(Path.cwd(), None)
        raise ConfigurationError(
            f"No project was found in or above {Path.cwd()}. "
            f"Add a [tool.artisan] table to your pyproject.toml (artisan-py init writes one). Or: {_NAME_THE_ROOT}"
        )

    @property
    def import_root(self) -> Path:
        """The folder from which the package is imported."""
        return self.package_path.parents[self.package.count(".")]

    def make_importable(self) -> None:
        for folder in (self.root, self.import_root):
            if str(folder) not in sys.path:
                sys.path.insert(0, str(folder))
        importlib.invalidate_caches()

    def import_package(self) -> None:
        """Run the package's `__init__.py`, where an application may set up its logging and its event loop."""
        if (file := self.package_path / "__init__.py").is_file():
            self._import(file)

    def modules(self, folder: str) -> list[ModuleType]:
        """Import everything in one of the package's folders, or the single module of that name."""
        location = self.package_path / folder
        files = sorted(_source_files(location))
        single = location.with_suffix(".py")
        if single.is_file():
            if files:
                raise DiscoveryError(
                    f"Both {self.relative(single)} and {self.relative(location)}/ exist, "
                    "and Python can import only one of them. Keep one."
                )
            files = [single]
        if files:
            self.make_importable()
        return [self._import(file) for file in sorted(files, key=self._module_path)]

    def classes(self, folder: str) -> list[type]:
        """The classes that a folder's modules define, leaving out those that they only import."""
        found = (
            value
            for module in self.modules(folder)
            for value in list(vars(module).values())
            if issubclass(type(value), type) and value.__module__ == module.__name__
        )
        return list(dict.fromkeys(found))

    def load(self, reference: str, setting: str) -> object:
        """The object that a setting names as "module:attribute"."""
        module_name, _, attribute = (part.strip() for part in reference.partition(":"))
        if not all(name.isidentifier() for name in f"{module_name}.{attribute}".split(".")):
            raise ConfigurationError(f'The setting {setting} must look like "package.module:name".')
        self.make_importable()
        problem = f'The setting {setting} = "{reference}" cannot be loaded'
        try:
            module = importlib.import_module(module_name)
        except (Exception, SystemExit) as error:
            raise ConfigurationError(f"{problem}: {self._explain(error)}") from error
        try:
            return reduce(getattr, attribute.split("."), module)
        except AttributeError as error:
            raise ConfigurationError(f"{problem}: {error}.") from error

    def relative(self, path: Path | str) -> str:
        """A path as messages show it."""
        path = Path(path)
        return path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else str(path)

    def _module_path(self, file: Path) -> tuple[str, ...]:
        target = file.parent if file.stem == "__init__" else file.with_suffix("")
        return target.relative_to(self.import_root).parts

    def _import(self, file: Path) -> ModuleType:
        name = ".".join(self._module_path(file))
        try:
            module = importlib.import_module(name)
        except (Exception, SystemExit) as error:
            self._check_not_shadowed()
            raise DiscoveryError(f"{self.relative(file)} cannot be imported: {self._explain(error)}") from error
        if not module.__file__ or Path(module.__file__).resolve() != file.resolve():
            raise DiscoveryError(f"{self.relative(file)} cannot be imported: the name {name} is taken by {module!r}.")
        return module

    def _check_not_shadowed(self) -> None:
        package = sys.modules.get(self.package)
        if package and not _is_imported(self):
            raise DiscoveryError(
                f"{self.relative(self.package_path)}/ cannot be imported: the name {self.package} is taken by "
                f"{package!r}. Rename one of them, or set package in [tool.artisan]."
            )

    def _explain(self, error: BaseException) -> str:
        """The cause, and the last of the project's own lines that led to it."""
        places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and error.filename:
            places.append((error.filename, error.lineno))
            cause = f"{type(error).__name__}: {error.msg}"
        for file, line in reversed(places):
            if Path(file).is_relative_to(self.root) and not _is_installed(file):
                return f"{cause} ({self.relative(file)}, line {line})"
        return cause


def is_being_imported(module: object) -> bool:
    return bool(getattr(getattr(module, "__spec__", None), "_initializing", False))


def _source_files(folder: Path) -> Iterator[Path]:
    for entry in folder.iterdir() if folder.is_dir() else ():
        name = entry.name.removesuffix(".py")
        # Editors and file managers leave ".#job.py", "job.orig.py" and "job copy.py" behind.
        if name in ("__pycache__", "__main__") or not name.replace("_", "a").replace("-", "a").isalnum():
            continue
        if entry.is_dir():
            yield from _source_files(entry)
        elif entry.suffix == ".py" and entry.is_file():
            yield entry


def _read_config(root: Path) -> Mapping[str, Any] | None:
    file = root / "pyproject.toml"
    if not os.path.isfile(file):
        return None
    try:
        content = file.read_bytes()
        # Somebody else's broken file, further up, is no reason to stop.
        if b"artisan" not in content.replace(b"\0", b"").lower():
            return None
        tools = tomllib.loads(content.decode("utf-8-sig")).get("tool", {})
    except UnicodeDecodeError:
        raise ConfigurationError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise ConfigurationError(f"{file} cannot be read: {error}") from error
    if not isinstance(tools, dict) or not isinstance(tools.get("artisan", {}), dict):
        raise ConfigurationError(f"In {file}, [tool.artisan] must be a table.")
    for name in tools:
        if name != "artisan" and name.lower() in ("artisan", "artisan-py", "artisan_py"):
            raise ConfigurationError(f"In {file}, write [tool.artisan] instead of [tool.{name}].")
    return tools.get("artisan")


def _project_at(root: Path, config: Mapping[str, Any] | None) -> Project:
    config = config or {}
    written = config.get("package", "app")
    location = Path(written.strip().replace("\\", "/") if isinstance(written, str) else "")
    names = location.name.split(".")
    if not all(name.isidentifier() for name in names):
        raise ConfigurationError(
            f'package in {root / "pyproject.toml"} must look like "app" or "src/shop", not {written!r}.'
        )
    base = Path(os.path.normpath(root / location.parent))
    if base == root and not root.joinpath(*names).is_dir() and root.joinpath("src", *names).is_dir():
        base = root / "src"
    # In "src/shop/queueing" the import name starts at the outermost package.
    while root in base.parents and base.name != "src" and (base / "__init__.py").is_file():
        base, names = base.parent, [base.name, *names]
    return Project(root, ".".join(names), base.joinpath(*names), config)


def _project_around(start: Path) -> Project | None:
    nearest = None
    for folder in (start, *start.parents)[:-1]:
        config = _read_config(folder)
        project = _project_at(folder, config)
        # Seen from src/, src/app looks like a project of its own, but it belongs to the one above.
        if nearest and nearest.package_path != project.package_path:
            continue
        if config is not None:
            return project
        places = (project.package_path / name for name in FOLDERS)
        if any(os.path.isdir(place) or os.path.isfile(f"{place}.py") for place in places):
            nearest = project
    return nearest


def _is_installed(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path


def _is_imported(project: Project) -> bool:
    folders = getattr(sys.modules.get(project.package), "__path__", ())
    return any(Path(folder).resolve() == project.package_path.resolve() for folder in folders)


def _projects_around(folders: list[str]) -> list[Project]:
    found = (_project_around(Path(folder).resolve()) for folder in folders if not _is_installed(folder))
    return list({project.root: project for project in found if project}.values())


def _imported_projects() -> list[Project]:
    folders = [
        folder
        for name, module in sys.modules.copy().items()
        if "." not in name and name not in sys.stdlib_module_names and type(module) is ModuleType
        for folder in vars(module).get("__path__", ())
    ]
    return [project for project in _projects_around(folders) if _is_imported(project)]


def _importable_projects() -> list[Project]:
    folders = list(sys.path)
    # Some editable installs use an import hook, and leave no trace in sys.path.
    if "app" not in sys.modules and (spec := importlib.util.find_spec("app")):
        folders += [os.path.dirname(folder) for folder in spec.submodule_search_locations or ()]
    reachable = {Path(folder).resolve() for folder in folders}
    return [project for project in _projects_around(folders) if project.import_root in reachable]
