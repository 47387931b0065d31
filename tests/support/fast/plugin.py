"""`--fast` leaves out every test that needs another process: a server, a worker, a browser or a type checker.

No test has to say so. One that is about to start a process is stopped there, and counts as skipped.
"""

import gc
import os
import shutil
import subprocess

import pytest

from tests.support.fast import built_once, compiled_once

STARTS = {subprocess.Popen: ["_execute_child"], os: ["fork", "forkpty", "posix_spawn", "system"]}
REASON = "It starts a process."


class Fast:
    testing = stopped = False

    def stop(self):
        if self.testing:
            self.stopped = True
            pytest.skip(REASON)

    def stopping(self, start):
        return lambda *arguments, **options: self.stop() or start(*arguments, **options)

    def pytest_collection_modifyitems(self, config, items):
        from playwright.sync_api import PlaywrightContextManager

        # With TEST_DATABASE_URL these would find their server running.
        slow = [item for item in items if needs_postgres(item)]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if not needs_postgres(item)]

        # Not an audit hook, which Python would call for each `id()` too.
        for owner, names in STARTS.items():
            for name in names:
                setattr(owner, name, self.stopping(getattr(owner, name)))
        # Stopped any later, Playwright would leave its event loop running in the tests that follow.
        PlaywrightContextManager.__enter__ = lambda _: self.stop()
        built_once.install()
        compiled_once.install()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self):
        self.testing, self.stopped = True, False
        built_once.repeat_random_names()
        try:
            return (yield)
        finally:
            self.testing = False
            gc.freeze()  # Or each full collection would go through all the statements that are kept.

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call):
        # The skip may have been raised in another thread, or caught by the code under test.
        if self.stopped and call.when != "teardown":
            call.excinfo = pytest.CallInfo.from_call(self.stop, call.when).excinfo

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item):
        """The tests' files are in memory, and would fill 700 MB. The folder stays, so that no other test gets it."""
        yield
        if folder := item.funcargs.get("tmp_path"):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(exist_ok=True)


def needs_postgres(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return parameters.get("dialect") == "postgres" or "postgres_server_url" in item.fixturenames
