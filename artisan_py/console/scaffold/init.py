"""Works out a project's `[tool.artisan]`, and adds it to pyproject.toml."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

from artisan_py.console.scaffold import existing_app
from artisan_py.errors import ConfigurationError


def project_root() -> Path:
    """The project around the current folder if it has been set up, or else the one to set up."""
    if named := os.environ.get("ARTISAN_PROJECT", "").strip():
        if not os.path.isdir(named):
            raise ConfigurationError(f"The project {named} is not a folder.")
        return Path(named).resolve()
    here = Path.cwd()
    nearest = next((folder for folder in (here, *here.parents) if (folder / "pyproject.toml").is_file()), None)
    return nearest if nearest and is_set_up(nearest) else existing_app.find_root(here)


def is_set_up(root: Path) -> bool:
    file = root / "pyproject.toml"
    return b"artisan" in _content(file) and "artisan" in _parse(_content(file), file).get("tool", {})


def propose(root: Path, package: str | None, sessions: str | None, flask: str | None) -> dict[str, str]:
    file = root / "pyproject.toml"
    name = str(_parse(_content(file), file).get("project", {}).get("name", ""))
    folder = _named_package(root, package) if package else existing_app.find_package(root, name)
    import_root = folder.parent
    while import_root != root and import_root.name != "src" and (import_root / "__init__.py").is_file():
        import_root = import_root.parent
    sources = existing_app.Sources(folder, import_root, root)
    env_file = existing_app.find_env_file(root, import_root)
    table = {
        "package": folder.relative_to(root).as_posix(),
        "env_file": Path(os.path.relpath(env_file, root)).as_posix() if env_file and env_file.parent != root else None,
        "sessions": sessions or sources.sessions(),
        "flask": flask or sources.flask(),
    }
    return {key: value for key, value in table.items() if value}


def append_table(root: Path, table: dict[str, str]) -> None:
    file = root / "pyproject.toml"
    before = _content(file)
    newline = "\r\n" if b"\r\n" in before else "\n"
    gap = [] if not before.strip() else [""] if before.endswith(b"\n") else ["", ""]
    pairs = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items()]
    addition = newline.join([*gap, "[tool.artisan]", *pairs, ""]).encode()
    _parse(before + addition, file)
    try:
        with file.open("ab") as stream:
            stream.write(addition)
    except OSError as error:
        raise ConfigurationError(f"{file} cannot be written: {error.strerror}.") from None


def _named_package(root: Path, given: str) -> Path:
    path = Path(given.strip().replace("\\", "/"))
    names = path.name.split(".")
    folder = Path(os.path.normpath(root / path.parent)).joinpath(*names)
    if not all(name.isidentifier() for name in names) or root not in folder.parents:
        raise ConfigurationError('--package takes a package inside the project, such as "app" or "src/shop".')
    if folder.with_suffix(".py").exists():
        raise ConfigurationError(f"A package [{given}] would hide the module {folder.name}.py. Choose another name.")
    under_src = root / "src" / folder.relative_to(root)
    return under_src if not folder.is_dir() and under_src.is_dir() else folder


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""


def _parse(content: bytes, file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise ConfigurationError(f"[tool.artisan] cannot be added to {file}: {error}") from None
