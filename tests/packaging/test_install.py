"""The package works when it is installed, far from its checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import artisan_py

ROOT = Path(__file__).parents[2]
SOURCES = ("pyproject.toml", "README.md", "LICENSE", ".gitignore", "artisan_py", "templates")


def run(*command, cwd):
    # No checkout on its path, and the packages are compiled once.
    left_out = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    environment = {name: value for name, value in os.environ.items() if name not in left_out}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def copy_sources(target):
    target.mkdir()
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, target / name)
    return target


def as_wheel(sources):
    run(sys.executable, "-m", "build", "--no-isolation", cwd=sources)
    return next((sources / "dist").glob("*.whl"))


def as_git_url(sources):
    run("git", "init", cwd=sources)
    run("git", "add", ".", cwd=sources)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "Test", cwd=sources)
    return f"git+{sources.as_uri()}"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_the_generators_and_a_worker_run_from_an_installed_package(tmp_path, package):
    sources = copy_sources(tmp_path / "sources")
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    run(sys.executable, "-m", "pip", "--python", "venv", "install", "--no-compile", package(sources), cwd=tmp_path)
    shutil.rmtree(sources)
    project = tmp_path / "project"
    project.mkdir()

    def artisan(*arguments):
        return run(tmp_path / "venv/bin/artisan-py", *arguments, cwd=project)

    assert "INFO  Event [app/events/note_archived.py] created successfully." in artisan("make:event", "NoteArchived")
    artisan("make:listener", "Remind", "--event=NoteArchived", "--queued")
    artisan("make:job", "Tidy")
    location = artisan(
        "tinker", "--execute", "import artisan_py as a; NoteArchived.dispatch(); Tidy.dispatch(); print(a.__path__[0])"
    )
    assert Path(location.strip()).is_relative_to(tmp_path / "venv")
    assert Path(location.strip(), "py.typed").exists()
    assert artisan("queue:work", "--stop-when-empty").count("DONE") == 2
    if package is as_wheel:
        check_that_type_checkers_see_every_public_name(tmp_path / "venv/bin/python", tmp_path / "typed")


def check_that_type_checkers_see_every_public_name(python, folder):
    folder.mkdir()
    (folder / "names.py").write_text(
        "import artisan_py\n"
        + "".join(f"artisan_py.{name}\n" for name in artisan_py.__all__)
        + "reveal_type(artisan_py.Limit.per_minute(1).allow)\n"
    )
    assert 'int"' in run(sys.executable, "-m", "mypy", "--strict", "--python-executable", python, ".", cwd=folder)
    assert 'is "int"' in run(sys.executable, "-m", "pyright", "--pythonpath", python, cwd=folder)
