"""The tutorial, followed from top to bottom: each file is written and each command is run."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.projects import CLI

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
PROGRAMS = {"artisan-py": CLI, "python": [sys.executable], "pytest": [sys.executable, "-m", "pytest"]}
INSTALLING = ("python3 -m venv", "pip install")


def test_a_newcomer_sees_what_the_tutorial_says(tmp_path):
    printed = ""
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```$", PAGE.read_text(), re.MULTILINE | re.DOTALL):
        if language == "python":
            (tmp_path / code.split()[1]).write_text(code)
            continue
        for line in [line for line in code.splitlines() if not line.startswith(INSTALLING)]:
            program, *arguments = shlex.split(line)
            command = [*PROGRAMS.get(program, [program]), *arguments]
            done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
            printed += done.stdout
    seen = ["Placed order 1", r"\[1\] OK", "RETRY", "FAIL", "FileNotFoundError", "DONE", "ordering tea", "1 passed"]
    assert re.search(".*".join(seen), printed, re.DOTALL), printed
