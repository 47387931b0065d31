"""`--fast` leaves out every test that needs another process: a server, a worker, a browser or a type checker.

No test has to say so. One that is about to start a process is stopped there, and counts as skipped.
"""

import sys

import pytest

from tests.support import compiled_once

STARTS = frozenset({"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system", "pty.spawn"})
REASON = "It starts a process."


class Fast:
    def __init__(self):
        from playwright.sync_api import PlaywrightContextManager

        self.testing = self.stopped = False
        sys.addaudithook(lambda event, _: event in STARTS and self.stop())
        # Stopped any later, Playwright would leave its event loop running in the tests that follow.
        PlaywrightContextManager.__enter__ = lambda _: self.stop()
        compiled_once.install()

    def stop(self):
        if self.testing:
            self.stopped = True
            pytest.skip(REASON)

    def pytest_collection_modifyitems(self, config, items):
        # With TEST_DATABASE_URL these would find their server running.
        slow = [item for item in items if needs_postgres(item)]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if not needs_postgres(item)]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self):
        self.testing, self.stopped = True, False
        try:
            return (yield)
        finally:
            self.testing = False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item, call):
        report = yield
        # The skip may have been raised in another thread, or caught by the code under test.
        if self.stopped and call.when != "teardown":
            report.outcome, report.longrepr = "skipped", (str(item.path), 0, REASON)
        return report


def needs_postgres(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return parameters.get("dialect") == "postgres" or "postgres_server_url" in item.fixturenames
