"""The Python examples in the README and the docs run, and pass both type checkers.

A block whose first line is a comment with a path is a file of the page's project. The others run in order, in one
process, with that project booted. Files named test_*.py then run under pytest.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.projects import ProjectFolder

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(python|toml)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PATH_COMMENT = re.compile(r"# ([\w./-]+\.(?:py|toml))\b")
ALL_PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES = [page for page in ALL_PAGES if "```python" in page.read_text()]


def project_of(page, folder):
    project = ProjectFolder(folder / page.stem, None)
    script = []
    for language, code in BLOCK.findall(page.read_text()):
        if path := PATH_COMMENT.match(code):
            project.write(path[1], code)
        elif language == "python":
            script.append(code)
    project.write("examples.py", "\n".join(script))
    return project


def check(folder, *command):
    result = subprocess.run([sys.executable, "-m", *command], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, f"{folder}\n{result.stdout}{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    project = project_of(page, tmp_path)
    project.python("""
        import runpy
        from artisan_py import Application

        app = Application().boot()
        for folder in ("events", "jobs", "models", "commands"):
            app.project.modules(folder)
        runpy.run_path("examples.py", run_name="__main__")
    """)
    if any(project.root.rglob("test_*.py")):
        project.python("import pytest, sys; sys.exit(pytest.main(['-q']))")


@pytest.mark.timeout(300)
def test_the_examples_pass_mypy(tmp_path, mypy_cache):
    for page in PAGES:
        options = ("--explicit-package-bases", "--allow-redefinition", f"--cache-dir={mypy_cache}")
        check(project_of(page, tmp_path).root, "mypy", *options, ".")


@pytest.mark.timeout(300)
def test_the_examples_pass_pyright(tmp_path):
    roots = [{"root": project_of(page, tmp_path).root.name} for page in PAGES]
    (tmp_path / "pyrightconfig.json").write_text(json.dumps({"executionEnvironments": roots}))
    check(tmp_path, "pyright", "--pythonpath", sys.executable)


def test_the_tests_that_the_guarantees_name_exist():
    named = re.findall(r"`(test_\w+)`", (ROOT / "docs/guarantees.md").read_text())
    defined = {name for file in ROOT.glob("tests/**/*.py") for name in re.findall(r"def (test_\w+)", file.read_text())}
    assert named
    assert set(named) - defined == set()


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]
