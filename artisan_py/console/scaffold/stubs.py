"""The generators' Jinja templates. A file of the same name in the project's `stubs/` wins."""

import ast
from pathlib import Path

import artisan_py
from artisan_py.errors import ArtisanError
from artisan_py.project import Project


def built_in_stubs() -> Path:
    """Inside the package when installed from a wheel, and beside it in a checkout."""
    package = Path(artisan_py.__file__).parent
    return package / "templates" if (package / "templates").is_dir() else package.parent / "templates"


def render(project: Project, stub: str, variables: dict[str, object]) -> str:
    """Valid Python, or an error that names the stub."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    file_name = f"{stub}.py.jinja"
    environment = Environment(
        loader=FileSystemLoader([project.root / "stubs", built_in_stubs()], encoding="utf-8-sig"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    advice = "Mend it, or delete it to use the built-in one."
    try:
        code = environment.get_template(file_name).render(variables).strip("\n") + "\n"
    except Exception as error:
        where = f" at line {error.lineno}" if hasattr(error, "lineno") else ""
        cause = "it is not UTF-8 text" if isinstance(error, UnicodeDecodeError) else str(error).rstrip(".")
        raise ArtisanError(f"The stub [stubs/{file_name}] is broken{where}: {cause}. {advice}") from error
    try:
        ast.parse(code)
    except (SyntaxError, ValueError) as error:
        raise ArtisanError(f"The stub [stubs/{file_name}] does not give valid Python: {error}. {advice}") from error
    return code
