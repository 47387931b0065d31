"""What `init` can tell about an existing application by reading its files. None of them is imported."""

import ast
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from artisan_py.errors import ConfigurationError

_HOMES = ("", "src", "backend", "backend/src")
_NOT_APPLICATION = {
    *("test", "tests", "testing", "conftest", "migrations", "alembic", "docs", "examples", "scripts", "setup"),
    *("build", "dist", "venv", "env", "node_modules", "frontend", "instance", "__pycache__", "__main__"),
}
# The first kind that is found wins, because it carries the options of those after it.
_SESSION_KINDS = (
    ("scoped_session", "async_scoped_session"),
    ("sessionmaker", "async_sessionmaker"),
    ("create_engine", "create_async_engine"),
)


@dataclass(frozen=True)
class _Module:
    name: str
    tree: ast.Module


def find_root(start: Path) -> Path:
    while (start / "__init__.py").is_file() and not (start / "pyproject.toml").is_file():
        start = start.parent
    backend = start / "backend"
    has_own = any(package.parent in (start, start / "src") for package in _packages(start))
    return backend if (backend / "pyproject.toml").is_file() and not has_own else start


def find_package(root: Path, project_name: str) -> Path:
    """The application's package, or else a folder for ours whose name hides nothing."""
    packages = _packages(root)
    likely = ("app", project_name.lower().replace("-", "_"), root.name.lower().replace("-", "_"))
    for name in likely:
        for package in packages:
            if package.name == name:
                return package
    if len(packages) > 1:
        packages = [package for package in packages if _holds_application(package)] or packages
    if packages:
        return root / _only([package.relative_to(root).as_posix() for package in packages], "packages", "--package")
    home = next((root / home for home in _HOMES if any((root / home).glob("*.py"))), root)
    names = ("app", "background", "artisan_app")
    return next(home / name for name in names if not (home / f"{name}.py").exists() and not (home / name).is_file())


def uses_django(root: Path) -> bool:
    scripts = [*(root / home / "manage.py" for home in _HOMES), *root.glob("*/manage.py")]
    return any(os.access(file, os.R_OK) and b"DJANGO_SETTINGS_MODULE" in file.read_bytes() for file in scripts)


def find_env_file(root: Path, import_root: Path) -> Path | None:
    folders = [root, import_root]
    # A folder of unrelated projects may have a .env too.
    if not (root / ".git").exists() and (root.name == "backend" or (root.parent / ".git").exists()):
        folders.append(root.parent)
    return next((folder / ".env" for folder in folders if (folder / ".env").is_file()), None)


class Sources:
    def __init__(self, package: Path, import_root: Path, root: Path) -> None:
        loose = [
            (file, folder) for folder in dict.fromkeys([import_root, root]) for file in sorted(folder.glob("*.py"))
        ]
        files = [*((file, import_root) for file in _files(package)), *loose]
        self._modules = [module for file, folder in files if (module := _read(file, folder))]

    def flask(self) -> str | None:
        factories = [
            (module, function)
            for module in self._modules
            for function in module.tree.body
            if isinstance(function, ast.FunctionDef) and "Flask" in map(_called, ast.walk(function))
        ]
        made = self._assigned(*(function.name for _, function in factories))
        ranked = (
            # Arguments to the factory choose a configuration, which a worker must share.
            [name for name, call in made if call.args or call.keywords],
            [f"{module.name}:{function.name}" for module, function in factories if _needs_no_arguments(function)],
            [name for name, _ in [*made, *self._assigned("Flask")]],
        )
        return next((_only(names, "Flask applications", "--flask") for names in ranked if names), None)

    def sessions(self) -> str | None:
        if "SQLAlchemy" in (_called(node) for module in self._modules for node in ast.walk(module.tree)):
            return None
        ranked = ([name for name, _ in self._assigned(*kinds)] for kinds in _SESSION_KINDS)
        return next((_only(names, "sources of sessions", "--sessions") for names in ranked if names), None)

    def _assigned(self, *functions: str) -> list[tuple[str, ast.Call]]:
        """The modules' variables that hold the result of one of these functions."""
        found = []
        for module in self._modules:
            for node in _top_level(module.tree):
                if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Call):
                    target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                    if isinstance(target, ast.Name) and _called(node.value) in functions:
                        found.append((f"{module.name}:{target.id}", node.value))
        return found


def _packages(root: Path) -> list[Path]:
    folders = [folder for home in _HOMES if (root / home).is_dir() for folder in sorted((root / home).iterdir())]
    found = [
        folder
        for folder in folders
        if _could_be_code(folder.name)
        and folder.name != "src"
        and (os.path.isfile(folder / "__init__.py") or (folder.name == "app" and any(_files(folder))))
    ]
    return [folder for folder in found if folder.parent not in found]


def _holds_application(package: Path) -> bool:
    modules = (_read(file, package.parent) for file in _files(package))
    called = {_called(node) for module in modules if module for node in ast.walk(module.tree)}
    return not called.isdisjoint({"Flask", "FastAPI", "create_engine", "create_async_engine"})


def _could_be_code(name: str) -> bool:
    return name.isidentifier() and name not in _NOT_APPLICATION and not name.startswith("test_")


def _files(package: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(package):
        folders[:] = sorted(filter(_could_be_code, folders))
        yield from (Path(folder, name) for name in sorted(names) if name.endswith(".py"))


def _read(file: Path, import_root: Path) -> _Module | None:
    if not _could_be_code(file.stem):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, OSError):
        return None
    return _Module(".".join(file.relative_to(import_root).with_suffix("").parts).removesuffix(".__init__"), tree)


def _top_level(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        is_script_part = isinstance(child, ast.If) and "__name__" in ast.unparse(child.test)
        if isinstance(child, ast.If | ast.Try) and not is_script_part:
            yield from _top_level(child)


def _called(node: ast.AST) -> str | None:
    if not isinstance(node, ast.Call):
        return None
    function = node.func.value if isinstance(node.func, ast.Subscript) else node.func
    return getattr(function, "id", None) or getattr(function, "attr", None)


def _needs_no_arguments(function: ast.FunctionDef) -> bool:
    arguments = function.args
    return len(arguments.posonlyargs + arguments.args) == len(arguments.defaults) and all(arguments.kw_defaults)


def _only(names: list[str], what: str, option: str) -> str:
    distinct = list(dict.fromkeys(names))
    if len(distinct) > 1:
        raise ConfigurationError(
            f"There are several {what}: {', '.join(distinct)}. Name the one to use, as in `{option} {distinct[0]}`."
        )
    return distinct[0]
