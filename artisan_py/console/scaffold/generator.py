"""Writes one new module into the project, and reads the project only as text, so its code may be broken."""

import ast
import re
from difflib import get_close_matches
from pathlib import Path

import artisan_py
from artisan_py.console.environment import current_project
from artisan_py.console.output import terminal
from artisan_py.console.scaffold.names import Name, pascal_case
from artisan_py.console.scaffold.source_files import SourceClass, source_classes
from artisan_py.console.scaffold.stubs import render
from artisan_py.errors import ArtisanError

_NEITHER_EVENTS_NOR_MODELS = {"commands", "jobs", "listeners", "observers", "providers"}


class ClassNotFoundError(ArtisanError):
    """The project has no such event or model."""


class Generator:
    def __init__(self, label: str, folder: str, typed_name: str | None) -> None:
        if typed_name is None and not (typed_name := terminal.ask(f"What should the {label.lower()} be named?")):
            raise ArtisanError(f"Missing argument 'NAME': what the {label.lower()} is called, such as NoteArchived.")
        self.label = label
        self.project = current_project()
        base = self.project.package_path / folder
        self.name = Name.parse(
            typed_name, within=[self.project.relative(base), f"{self.project.package}/{folder}", f"app/{folder}"]
        )
        self.path = base.joinpath(*self.name.folders, f"{self.name.snake}.py")

    def create(self, stub: str, force: bool, **variables: object) -> None:
        shown = self.project.relative(self.path)
        names = {"class_name": self.name.class_name, "snake_name": self.name.snake, "package": self.project.package}
        code = render(self.project, stub, {**names, **variables})
        self._refuse_name_clash(code)
        try:
            self.check_place(force)
            self._create_packages()
            self.path.write_text(code, encoding="utf-8", newline="\n")
        except OSError as error:
            culprit = self.project.relative(error.filename or self.path)
            raise ArtisanError(f"{self.label} [{shown}] cannot be written: {error.strerror} ({culprit}).") from error
        terminal.info(f"{self.label} [{shown}] created successfully.")

    def check_place(self, force: bool) -> None:
        self._refuse_shadowing()
        if self.path.exists() and not force:
            shown = self.project.relative(self.path)
            raise ArtisanError(f"{self.label} [{shown}] already exists. Pass --force to overwrite it.")

    def find_class(self, kind: str, typed: str, advice: str) -> SourceClass:
        """The class that `--event` or `--model` names: from its usual folder, else the package, else our own."""
        *qualifiers, wanted = _comparable_parts(typed.strip().removesuffix(".py"))
        # Laravel's `\App\Events\Paid` and `Illuminate\Queue\Events\JobFailed` name no module of ours.
        if "\\" in typed:
            qualifiers = [] if "illuminate" in qualifiers else [one for one in qualifiers if one not in ("", "app")]
        unreadable: list[str] = []
        usual = list(source_classes(self.project, f"{kind}s", unreadable))
        matches = _matching(usual, qualifiers, wanted)
        if not matches:
            elsewhere = source_classes(self.project, "", [])
            candidates = [
                found for found in elsewhere if _NEITHER_EVENTS_NOR_MODELS.isdisjoint(found.module.split("."))
            ]
            matches = _matching(candidates, qualifiers, wanted)
        if not matches and kind == "event":
            # Read as text, since importing them would load SQLAlchemy.
            public = Path(artisan_py.__file__).with_suffix(".pyi").read_text()
            built_in = [SourceClass("artisan_py", name) for name in re.findall(r"lifecycle import (\w+)", public)]
            matches = _matching(built_in, qualifiers, wanted)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ArtisanError(f"The {kind} [{typed}] is ambiguous. Name one of: {', '.join(map(str, matches))}.")
        nearest = get_close_matches(pascal_case(typed.rpartition("\\")[2]), {found.name for found in usual})
        suggestion = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
        raise ClassNotFoundError("\n".join([f"The {kind} [{typed}] was not found.{suggestion} {advice}", *unreadable]))

    def _refuse_name_clash(self, code: str) -> None:
        taken: set[str] = set()
        for node in ast.parse(code).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                taken.update(alias.asname or alias.name for alias in node.names)
            elif isinstance(node, ast.Assign):
                taken.update(target.id for target in node.targets if isinstance(target, ast.Name))
            elif isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef) and node.name in taken:
                raise ArtisanError(f"The name [{node.name}] is already used in the generated code. Add a word to it.")

    def _packages(self) -> list[Path]:
        return [folder for folder in reversed(self.path.parents) if self.project.import_root in folder.parents]

    def _refuse_shadowing(self) -> None:
        relative = self.project.relative
        for folder in self._packages():
            module = folder.with_suffix(".py")
            if module.is_file() and not (folder / "__init__.py").is_file():
                raise ArtisanError(
                    f"[{relative(module)}] exists, and a folder [{relative(folder)}] would shadow it. "
                    f"Add your code to that file, or move it to [{relative(folder)}/__init__.py] and run this again."
                )
        twin = self.path.with_suffix("")
        if any(twin.rglob("*.py")):
            raise ArtisanError(
                f"The package [{relative(twin)}] exists, and Python cannot also import a module of that name. "
                "Choose another name."
            )

    def _create_packages(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        for folder in self._packages():
            # Above the project's own package, a folder may be a namespace on purpose.
            if folder.is_relative_to(self.project.package_path) and not (folder / "__init__.py").exists():
                (folder / "__init__.py").touch()


def _comparable_parts(name: str) -> list[str]:
    separators = str.maketrans("/\\:", "...", "-_ ")
    return name.translate(separators).casefold().split(".")


def _matching(classes: list[SourceClass], qualifiers: list[str], wanted: str) -> list[SourceClass]:
    named = [found for found in classes if _comparable_parts(found.name) == [wanted]]
    exact = [found for found in named if _comparable_parts(found.module) == qualifiers]
    return exact or [found for found in named if set(qualifiers) <= set(_comparable_parts(found.module))]
