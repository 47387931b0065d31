"""pytest loads this module for every run, so it imports nothing of ours until a test asks for the fixture."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from artisan_py.testing import IsolatedQueue


def pytest_runtest_teardown() -> None:
    """A fake that one test forgot to enter must not fail the next."""
    if fakes := sys.modules.get("artisan_py.testing.fakes.fake"):
        for fake in list(fakes.unentered):
            fake.withdraw()


@pytest.fixture
def artisan_engine() -> Any:
    """Override it to give `artisan_queue` the test's own engine, connection or Flask application."""
    return None


@pytest.fixture
def artisan_queue(artisan_engine: Any) -> Iterator["IsolatedQueue"]:
    """An empty queue and cache for this test, with `work()`, `work_one()` and `travel()`."""
    from artisan_py.testing import isolated_queue

    with isolated_queue(artisan_engine) as queue:
        yield queue


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """A fixture that was set up after `artisan_queue` may have begun the transaction that wraps the test."""
    if enter := getattr(getattr(item, "funcargs", {}).get("artisan_queue"), "enter_outer_transaction", None):
        enter()
