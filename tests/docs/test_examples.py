"""The Python examples in the README and the docs run, and pass both type checkers.

A block whose first line is a comment with a path is a file of the page's project. The others run in order, in one
process, with that project booted. Files named test_*.py then run under pytest.
"""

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


@pytest.fixture(params=PAGES, ids=lambda page: page.name)
def examples(request, tmp_path):
    project = ProjectFolder(tmp_path / "project", None)
    script = []
    for language, code in BLOCK.findall(request.param.read_text()):
        if path := PATH_COMMENT.match(code):
            project.write(path[1], code)
        elif language == "python":
            script.append(code)
    project.write("examples.py", "\n".join(script))
    return project


def test_the_examples_run(examples):
    examples.python("""
        import runpy
        from artisan_py import Application

        app = Application().boot()
        for folder in ("events", "jobs", "models", "commands"):
            app.project.modules(folder)
        runpy.run_path("examples.py", run_name="__main__")
    """)
    if any(examples.root.rglob("test_*.py")):
        examples.python("import pytest, sys; sys.exit(pytest.main(['-q']))")


def test_the_examples_pass_mypy_and_pyright(examples, tmp_path_factory):
    cache = tmp_path_factory.getbasetemp() / "mypy"
    for checker in (
        ["mypy", "--explicit-package-bases", "--allow-redefinition", f"--cache-dir={cache}", "."],
        ["pyright", "--pythonpath", sys.executable],
    ):
        result = subprocess.run([sys.executable, "-m", *checker], cwd=examples.root, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]
