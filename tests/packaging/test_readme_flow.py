"""What the README tells a newcomer to do, then one use of each dependency.

`.ci/versions` runs it against other interpreters, which it names in INSTALLED_PYTHON.
"""

import json
import os
import re
import shlex
import socket
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

from tests.support.projects import ProjectFolder

README = (Path(__file__).parents[2] / "README.md").read_text()
PYTHON = os.environ.get("INSTALLED_PYTHON", sys.executable)

TOUR = """
    import asyncio

    from sqlalchemy import text
    from sqlalchemy.ext.asyncio import AsyncSession

    from artisan_py import Job, Schedule, ShouldBeEncrypted
    from artisan_py.integrations.opentelemetry import ArtisanInstrumentor

    ArtisanInstrumentor().instrument()
    Schedule.call(print).daily()

    class Tour(Job, ShouldBeEncrypted):
        async def handle(self, session: AsyncSession):
            await session.execute(text("CREATE TABLE tour (stop integer)"))
            print("The tour gave", await asyncio.gather(session.scalar(text("SELECT count(*) FROM tour"))))
"""


def test_the_readmes_flow_and_the_dashboard_work(dialect, request, tmp_path):
    url = request.getfixturevalue("empty_postgres_url") if dialect == "postgres" else None
    project = ProjectFolder(tmp_path / "shop", url)
    request.addfinalizer(project.close)
    (project.root / "pyproject.toml").unlink()
    if "INSTALLED_PYTHON" in os.environ:
        # No checkout on its path, and the packages are compiled once.
        project.environment |= {"PYTHONPATH": None, "PYTHONDONTWRITEBYTECODE": None}

    def start(*arguments):
        return project.spawn([PYTHON, "-P", "-m", "artisan_py", *arguments])

    def finish(process, code=0):
        assert process.wait(60) == code, process.stdout + process.stderr
        return process.stdout + process.stderr

    for command in re.findall(r"^artisan-py (.*)", README, re.MULTILINE):
        finish(start(*shlex.split(command, comments=True)))
    finish(start("migrate"))
    for block in re.findall(r"```python\n(.*?)```", README, re.DOTALL):
        if named := re.match(r"# (app/\S+)", block):
            assert (project.root / named[1]).exists()
            project.write(named[1], block)
        else:
            finish(project.spawn([PYTHON, "-c", block]))
    assert "Sending the receipt for order 7" in finish(start("queue:work", "--stop-when-empty"))

    assert "Missing argument" in finish(start("queue:show"), code=1)
    assert "--concurrency" in finish(start("queue:work", "--help"))
    project.write("app/providers/tour.py", TOUR)
    finish(start("key:generate"))
    finish(
        start("tinker", "--execute", "from app.providers.tour import Tour; Tour.dispatch(); Tour().dispatch(delay=600)")
    )
    assert len(json.loads(finish(start("schedule:list", "--json")))) == 1
    listener = start("queue:listen")
    listener.wait_for_output("DONE")
    assert "The tour gave [0]" in listener.stdout

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    dashboard = start("queue:dashboard", f"--port={port}")

    def fetch(path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=30) as response:
            return response.read().decode()

    def is_listening():
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return True

    dashboard.wait_until(is_listening)
    pages = {"/": "default", "/jobs": "Tour", "/jobs/3": "Tour", "/events": "SendReceipt", "/metrics": "default"}
    for path, text in pages.items():
        assert text in fetch(path), path
    assert fetch(re.search(r'href="([^"]+\.css[^"]*)"', fetch("/"))[1])
