import html
import importlib
import re
import shutil
import tempfile

import pytest
from playwright.sync_api import sync_playwright
from starlette.testclient import TestClient

from artisan_py.dashboard.application import Recent, Source
from artisan_py.dashboard.site import build
from tests.support.postgres import unavailable

_DISABLED = "gpu quic background-networking component-update sync"

JOBS = """
    import asyncio
    import os
    import time
    from dataclasses import dataclass
    from pathlib import Path

    from sqlalchemy import text
    from sqlalchemy.ext.asyncio import AsyncSession

    from artisan_py import DB, Job, RateLimited, ShouldBeEncrypted, Steps, WithoutOverlapping


    @dataclass
    class Note(Job):
        text: str = ""

        def handle(self):
            pass


    @dataclass
    class Secret(Note, ShouldBeEncrypted):
        pass


    @dataclass
    class Broken(Job):
        message: str = "out of paper"
        kind: str = "ValueError"

        def handle(self):
            if not Path(__file__).with_name("mended").exists():
                raise {"ValueError": ValueError, "OSError": OSError}[self.kind](self.message)


    class Retried(Broken):
        tries = 2
        backoff = 600


    class Slow(Job):
        timeout = 0.5

        def handle(self):
            time.sleep(60)


    class Crashing(Job):
        def handle(self):
            time.sleep(0.2)
            os._exit(1)


    class Hesitant(Job):
        tries = 3

        def handle(self):
            if self.attempts() == 1:
                raise ValueError("not yet")
            self.release(600)


    @dataclass
    class Reporting(Job):
        done: str
        total: str

        def handle(self):
            self.progress(*(int(text) if text.isdigit() else float(text) for text in (self.done, self.total)))


    class Limited(Note):
        def middleware(self):
            return [RateLimited("mail")]


    @dataclass
    class Gathering(Job):
        levels: int

        def handle(self, steps: Steps):
            steps.gather("parts", [Gathering(self.levels - 1) if self.levels else Retried(), Retried()])


    class Writing(Job):
        timeout = 600

        def handle(self):
            DB.session().execute(text("INSERT INTO writes VALUES ('job')"))
            while not Path(__file__).with_name("go").exists():
                time.sleep(0.01)


    class WritingAsync(Writing):
        async def handle(self, session: AsyncSession):
            await session.execute(text("INSERT INTO writes VALUES ('job')"))
            await asyncio.sleep(600)


    @dataclass
    class Import(Job):
        def middleware(self):
            return [WithoutOverlapping("catalog").shared()]

        def handle(self):
            self.progress(3, 4, "Reading prices")
            while not Path(__file__).with_name("go").exists():
                time.sleep(0.01)
"""


class Visitor(TestClient):
    def read(self, path, status=200, **query):
        """The text of a page's main part."""
        response = self.get(path, params=query or None)
        assert response.status_code == status, response.text
        return self.text_of(response.text.partition("<main")[2].partition(">")[2])

    def press(self, action, **fields):
        """Send a button's form, and return the text of the page that follows."""
        self.get("/batches")
        response = self.post(f"/actions/{action}", data={"token": self.cookies["artisan_csrf"], **fields})
        assert response.status_code == 200, response.text
        return self.text_of(response.text)

    def ask(self, action, **fields):
        """Press a button that asks first. Gives the question, and a function that answers yes."""
        page = self.get(f"/confirm/{action}", params=fields).text.partition("<main")[2].partition(">")[2]
        form = {name: html.unescape(value) for name, value in re.findall(r'name="(\w+)" value="([^"]*)"', page)}
        return self.text_of(page), lambda: self.press(action, **form)

    @staticmethod
    def text_of(markup):
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        unavailable("Chromium is not installed.")
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{flag}" for flag in _DISABLED.split())]
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        yield browser
        browser.close()


@pytest.fixture
def jobs(project, app):
    project.write("app/jobs/samples.py", JOBS)
    importlib.invalidate_caches()
    return importlib.import_module("app.jobs.samples")


@pytest.fixture
def visitor(app):
    source = Source()
    # However busy the machine is, a page waits for its counts.
    source.counts = Recent(app.monitor.queues.count, patience=30)
    with Visitor(build(source), "http://localhost", client=("127.0.0.1", 1)) as client:
        client.event_hooks["request"].append(lambda request: source.counts.expire())
        yield client


@pytest.fixture
def sees_workers(project, monkeypatch):
    """On Postgres a worker keeps the lock that proves it alive in its temporary folder."""
    monkeypatch.setattr(tempfile, "tempdir", project.environment["TMPDIR"])
