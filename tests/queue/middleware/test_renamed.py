"""A class that is renamed with `aliases` keeps its keys, whichever release dispatches first."""

import importlib
import itertools
import sys

import pytest

from artisan_py import Queue
from artisan_py.payload import key_names

MODULE = """
    from dataclasses import dataclass
    from artisan_py import *

    @dataclass
    class Product:
        id: int
        aliases = {product_aliases}

    @dataclass
    class Unique(Job, ShouldBeUnique):
        product: Product
        aliases = {unique_aliases}

        def handle(self): pass

    class Keyed(Job):
        aliases = {keyed_aliases}

        def middleware(self):
            return [WithoutOverlapping(7).dont_release()]

        def handle(self): pass

    class Throttled(Job):
        aliases = {throttled_aliases}

        def middleware(self):
            return [ThrottlesExceptions(1).backoff(600)]

        def handle(self):
            raise ValueError
"""


@pytest.fixture
def releases(project, app):
    """Three modules, each of which took the classes over from the one before."""

    def release(name, *earlier):
        classes = ("Product", "Unique", "Keyed", "Throttled")
        aliases = {f"{cls.lower()}_aliases": tuple(f"app.{one}:{cls}" for one in earlier) for cls in classes}
        project.write(f"app/{name}.py", MODULE.format(**aliases))
        importlib.invalidate_caches()
        return importlib.import_module(f"app.{name}")

    yield release("first"), release("second", "first"), release("third", "first", "second")
    for name in ("first", "second", "third"):
        del sys.modules[f"app.{name}"]


def test_a_unique_job_is_the_twin_of_its_old_self(releases):
    for number, pair in enumerate(itertools.permutations(releases, 2)):
        assert [bool(one.Unique.dispatch(one.Product(number))) for one in pair] == [True, False]


def test_a_keyed_job_excludes_its_old_self(releases, work):
    for one, other in itertools.permutations(releases, 2):
        Queue.bulk([one.Keyed(), other.Keyed()])
        printed = work("--concurrency=2")
        assert (printed.count("DONE"), printed.count("SKIPPED")) == (1, 1)


@pytest.mark.only("sqlite")
def test_a_throttle_counts_for_the_old_self_too(releases, work):
    ids = [release.Throttled.dispatch() for release in releases]
    work()
    assert [Queue.find(job_id).attempts for job_id in ids] == [1, 0, 0]


def test_an_alias_may_be_written_with_dots():
    class Renamed:
        aliases = (" app.jobs.old.Outer.Inner", "app.jobs.old.send_mail", "app.Jobs:Old")

    assert key_names(Renamed)[:3] == ["app.jobs.old:Outer.Inner", "app.jobs.old:send_mail", "app.Jobs:Old"]
