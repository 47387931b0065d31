"""The project's source files, found and read without importing them, or imported one by one."""

import ast
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from artisan_py.project import Project


@dataclass(frozen=True)
class SourceClass:
    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


def source_files(project: Project, folder: str = "") -> dict[str, Path]:
    """The files of a folder of the package, or of the one module that stands for it, by module name."""
    base = project.package_path / folder
    paths = sorted(base.rglob("*.py"))
    if folder and not (base / "__init__.py").is_file() and base.with_suffix(".py").is_file():
        paths = [base.with_suffix(".py")]
    files = {}
    for path in paths:
        parts = path.relative_to(project.package_path).with_suffix("").parts
        if all(part.replace("-", "_").isidentifier() for part in parts) and parts[-1] != "__main__":
            files[".".join((project.package, *parts)).removesuffix(".__init__")] = path
    if not folder:
        # An application in one file has its models outside the package.
        for module in (str(project.config.get(name, "")).partition(":")[0] for name in ("flask", "sessions")):
            if module and (path := project.import_root.joinpath(*module.split(".")).with_suffix(".py")).is_file():
                files.setdefault(module, path)
    return files


def source_classes(project: Project, folder: str, unreadable: list[str]) -> Iterator[SourceClass]:
    """The top-level classes of a folder. Files that do not parse are described in `unreadable`."""
    for module, path in source_files(project, folder).items():
        if "-" in module:
            continue  # No import statement can name it.
        try:
            tree = ast.parse(path.read_bytes(), str(path))
        except (SyntaxError, ValueError, OSError) as error:
            unreadable.append(_describe_failure(project, path, error))
        else:
            yield from (SourceClass(module, node.name) for node in tree.body if isinstance(node, ast.ClassDef))


def modules_that_load(project: Project, folder: str, complain: Callable[[str], object]) -> Iterator[ModuleType]:
    project.make_importable()
    for name, path in source_files(project, folder).items():
        try:
            module = import_module(name)
        except (Exception, SystemExit) as error:
            complain(_describe_failure(project, path, error))
        else:
            yield module


def _describe_failure(project: Project, path: Path, error: BaseException) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    where = f" at line {lines[-1]}" if lines else ""
    return f"[{project.relative(path)}] cannot be loaded{where}: {type(error).__name__}: {error}"
